"""A step that leaves tensors in attributes is fused, unless it reads them again."""

import copy

import pytest
import tenter
from support import Gated, assert_same, loop, sequence


class Keeping(Gated):
    """Leaves tensors in its attributes."""

    def __init__(self, read):
        super().__init__()
        self.read, self.last, self.before = read, None, None

    def forward(self, x, h):
        y, following = super().forward(x, self.read(self, h))
        self.last, self.before = following, h * 2
        return y, following


def compare_with_loop(read, fusion, steps=6, reverse=False, batch_first=False):
    cell, (x, h) = Keeping(read), sequence(steps)
    reference, axis = copy.deepcopy(cell), int(batch_first)
    rnn = tenter.Recurrent(
        cell, fusion=fusion, reverse=reverse, batch_first=batch_first
    )
    assert rnn.explain(x.transpose(0, axis), h).fused == (fusion == "required")
    assert cell.last is None
    y, last = rnn(x.transpose(0, axis), h)
    assert cell.last is last
    expected = loop(lambda h, x: reference(x, h), h, x, reverse)
    assert_same(
        ((last, y.transpose(0, axis)), cell.last, cell.before),
        (expected, reference.last, reference.before),
        [x, h],
    )


@pytest.mark.parametrize(
    "options", [{}, {"steps": 3}, {"reverse": True, "batch_first": True}]
)
@pytest.mark.parametrize(
    "read",
    [
        lambda cell, h: h,
        lambda cell, h: h * (1 if cell.before is None else 2),
        lambda cell, h: h if cell.last is None else h + cell.last,
        lambda cell, h: h * (2 if cell.last is h else 3),
    ],
)
def test_tensors_that_are_only_left_in_attributes_are_fused(read, options):
    compare_with_loop(read, "required", **options)


@pytest.mark.parametrize(
    "read",
    [
        lambda cell, h: h if cell.before is None else h + cell.before,
        lambda cell, h: h if cell.before is None else h + cell.before.sum().item(),
        lambda cell, h: h + cell.before if getattr(cell.before, "is_cpu", False) else h,
    ],
)
def test_one_that_is_read_again_runs_stepwise(read):
    with pytest.warns(tenter.StepwiseWarning):
        compare_with_loop(read, "auto")

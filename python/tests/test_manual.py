"""Holds the manual to the code."""

import re
from pathlib import Path

import pytest
import tenter
import torch
from support import assert_same, loop
from torch.nn import functional

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)```", page.read_text(), re.DOTALL | re.MULTILINE
    )


def run(page):
    names = {"__name__": "manual"}
    exec("\n".join(blocks(page, "python")), names)  # noqa: S102
    return names


@pytest.mark.parametrize(
    "page", [each for each in PAGES if blocks(each, "python")], ids=lambda p: p.name
)
def test_its_python_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.set_default_dtype(torch.float32)
    run(page)


def test_each_cpp_function_is_called():
    callers = ("tests/manual/pages_test.cpp", "tests/cells/streams_page_test.cpp")
    tests = "".join((ROOT / each).read_text() for each in callers)
    for page in PAGES[1:]:
        code = "".join(blocks(page, "cpp"))
        for name in re.findall(r"^\w[\w:<>]* (\w+)\(", code, re.MULTILINE):
            mentions = re.findall(rf"\b{name}\(", code + tests)
            assert len(mentions) > 1, f"no test calls {name}() of {page.name}"


def test_the_cell_of_the_architecture_is_printed_as_it_is():
    page = ROOT / "docs/architecture.md"
    plan = run(page)["plan"]
    graph, forward, backward = blocks(page, "text")
    assert (plan.graph, plan.code) == (graph, forward + backward)


def documented_operations():
    page = (ROOT / "docs/fusion.md").read_text()
    table = re.search(r"\| Kind \| Operations \|\n(\|.*\n)+", page)[0]
    return sorted(set(re.findall(r"`(\w+)`", table)))


def test_the_table_of_what_fuses_has_each_operation():
    table = (ROOT / "cells/ir/ops.def").read_text()
    names = re.findall(r'^TENTER_OP\(\w+, \d, [^,]+, "(\w+)"', table, re.MULTILINE)
    assert len(names) > 40
    assert set(names) - set(documented_operations()) == set()


# How to call an operation f, if not as f(a). a and b are [3, 4, 4], between 0 and 1, i has indices
# of that shape, and w is a weight of [4, 4].
CALLS = {
    "view reshape expand": lambda f, a, b, i, w: f(a, (3, 4, 4)),
    "flatten squeeze unsqueeze sum mean var std prod amax amin argmax argmin any all logsumexp "
    "softmax log_softmax cumsum cumprod": lambda f, a, b, i, w: f(a, 1),
    "transpose movedim select roll norm": lambda f, a, b, i, w: f(a, 2, 1),
    "narrow diagonal": lambda f, a, b, i, w: f(a, 1, 2, 1),
    "unfold": lambda f, a, b, i, w: a.unfold(1, 2, 2),
    "chunk split": lambda f, a, b, i, w: f(a, 2, 1)[1],
    "unbind max min": lambda f, a, b, i, w: f(a, 1)[0],
    "permute": lambda f, a, b, i, w: f(a, (0, 2, 1)),
    "repeat": lambda f, a, b, i, w: f(a, 1, 2, 1),
    "cat stack": lambda f, a, b, i, w: f([a, b], 1),
    "flip pad": lambda f, a, b, i, w: f(a, (1, 2)),
    "linear matmul mm": lambda f, a, b, i, w: f(a[:, 0], w),
    "mv": lambda f, a, b, i, w: f(a[:, 0], w[0]),
    "addmm": lambda f, a, b, i, w: f(b[:, 0], a[:, 0], w),
    "einsum": lambda f, a, b, i, w: f("bij,bkj->bik", a, b),
    "bilinear": lambda f, a, b, i, w: f(a, b, w[None]),
    "layer_norm rms_norm": lambda f, a, b, i, w: f(a, (4,)),
    "group_norm": lambda f, a, b, i, w: f(a, 2),
    "one_hot": lambda f, a, b, i, w: f(i, 4),
    "batch_norm": lambda f, a, b, i, w: f(a, w[0].detach(), w[1].detach()),
    "embedding": lambda f, a, b, i, w: f(i, w),
    "gather": lambda f, a, b, i, w: f(a, 1, i),
    "index_select": lambda f, a, b, i, w: f(w, 0, i[:, 0, 0]),
    "scatter_add": lambda f, a, b, i, w: f(a, 1, i, b),
    "scatter": lambda f, a, b, i, w: f(a, 1, i, 0.5),
    "bmm cosine_similarity add sub mul div pow remainder fmod hypot copysign logaddexp xlogy "
    "atan2 minimum maximum eq ne lt le gt ge": lambda f, a, b, i, w: f(a, b),
    "scaled_dot_product_attention addcmul addcdiv lerp": lambda f, a, b, i, w: f(
        a, b, b
    ),
    "acosh": lambda f, a, b, i, w: f(a + 1),
    "clamp": lambda f, a, b, i, w: f(a, 0.2, 0.7),
    "where": lambda f, a, b, i, w: f(i > 1, a, b),
    "masked_fill": lambda f, a, b, i, w: f(a, i > 1, 2),
    "complex polar": lambda f, a, b, i, w: f(a, b).imag,
    "real imag conj angle": lambda f, a, b, i, w: f(torch.complex(a, b)).real,
    "multinomial": lambda f, a, b, i, w: f(a[:, 0], 1),
    "normal": lambda f, a, b, i, w: f(a, b),
    "rand randn": lambda f, a, b, i, w: a * f(a.shape),
    "randint": lambda f, a, b, i, w: a * f(4, a.shape),
    "exponential_": lambda f, a, b, i, w: f(torch.empty_like(a)),
}
RANDOM = r"dropout|bernoulli|multinomial|gumbel_softmax|normal|rand.*|exponential_"


@pytest.mark.parametrize("name", documented_operations())
def test_each_operation_in_that_table_fuses(name):
    homes = functional, torch, torch.Tensor, torch.ops.aten
    function = next(getattr(home, name) for home in homes if hasattr(home, name))
    calls = (call for names, call in CALLS.items() if name in names.split())
    call = next(calls, lambda f, a, b, i, w: f(a))
    a, b = torch.rand(2, 2, 3, 4, 4, requires_grad=True)
    inputs = a, b, torch.randint(4, a.shape)
    w = torch.rand(4, 4, requires_grad=True)
    first = torch.ones(3, requires_grad=True)

    def step(state, x):
        return 2 * state, call(function, *x, w)

    fused = tenter.scan(step, first, inputs, fusion="required")
    if not re.fullmatch(RANDOM, name):
        assert_same(fused, loop(step, first, inputs), (a, b, w))

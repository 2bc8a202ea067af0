"""Steps that a recording would get wrong, and that therefore run stepwise."""

import pytest
import tenter
import torch
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore::tenter.StepwiseWarning")


def test_a_tensor_hook_behind_a_look_at_the_history_runs():
    def step(h, x):
        z = h + x
        if z.grad_fn is not None:
            z.register_hook(torch.zeros_like)
        return z, z

    x = torch.ones(4, 2, 3, requires_grad=True)
    assert "`grad_fn`" in tenter.explain(step, torch.zeros(2, 3), x).reason
    tenter.scan(step, torch.zeros(2, 3), x)[1].sum().backward()
    assert not x.grad.any()


@pytest.mark.parametrize("seeds", [False, True])
def test_a_forked_generator_repeats_its_draw_and_stays_as_it_was(seeds):
    def step(h, x):
        with torch.random.fork_rng(devices=[]):
            if seeds:
                torch.manual_seed(5)
            return h, torch.randn_like(h)

    before = torch.get_rng_state()
    y = tenter.scan(step, torch.zeros(2, 3), torch.ones(4, 2, 3))[1]
    assert y[0].equal(y[3])
    assert torch.get_rng_state().equal(before)


def test_a_traced_hook_that_removes_itself_runs_once_on_real_data():
    point = nn.Identity()

    def once(module, args, output):
        handle.remove()
        return output * 2

    handle = point.register_forward_hook(tenter.traced(once))
    y = tenter.scan(lambda h, x: (h, point(x)), torch.zeros(2, 3), torch.ones(4, 2, 3))[
        1
    ]
    assert y[:, 0, 0].tolist() == [2, 1, 1, 1]


def test_a_distribution_may_fill_its_cache():
    choice = torch.distributions.Categorical(logits=torch.zeros(4))
    h, x = torch.zeros(2, 4), torch.ones(3, 2, 4)

    def step(h, x):
        return h, x * choice.probs

    assert tenter.scan(step, h, x)[1].equal(x / 4)
    assert tenter.explain(step, h, x).fused

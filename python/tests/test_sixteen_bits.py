"""On the CPU, bfloat16, float16 and autocast are fused, and computed in float32."""

import copy

import pytest
import tenter
import torch
from support import Clip, gradients, loop, tensors_in
from torch import nn

pytestmark = pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])


def assert_rounded(actual, exact, dtype, roundings):
    unit = torch.finfo(dtype).eps / 2
    for ours, theirs in zip(tensors_in(actual), tensors_in(exact), strict=True):
        assert (ours - theirs).abs().max() <= roundings * unit * theirs.abs().max()


def dtypes(nest):
    return [each.dtype for each in tensors_in(nest)]


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_a_layer_trains(dtype, autocast, kind):
    ours = getattr(tenter.nn, kind)(3, 8).to(dtype)
    exact = copy.deepcopy(ours).double()
    x, lengths = torch.randn(9, 2, 3).to(dtype), torch.tensor([9, 4])
    expected = exact(x.double(), lengths=lengths)
    if autocast:
        ours, x = ours.float(), x.float()
    with torch.autocast("cpu", dtype, enabled=autocast):
        ours.fusion = "off"
        stepwise = ours(x, lengths=lengths)
        ours.fusion = "required"
        actual = ours(x, lengths=lengths)
        assert "is computed in float32" in ours.explain(x).code
    assert dtypes(actual) == dtypes(stepwise)
    assert_rounded(actual, expected, dtype, 1.05)
    # The gradient that comes in is rounded too.
    assert_rounded(
        gradients(actual, ours.parameters()),
        gradients(expected, exact.parameters()),
        dtype,
        3,
    )


@pytest.mark.parametrize("kind", ["LSTM", "GRU", "RNN"])
def test_autocast_gives_the_dtypes_of_the_stock_layer_without_onednn(
    dtype, kind, monkeypatch
):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    ours, stock = (getattr(home, kind)(3, 8).float() for home in (tenter.nn, nn))
    x, ours.fusion = torch.randn(9, 2, 3).float(), "required"
    with torch.autocast("cpu", dtype):
        for given in x, x.to(dtype):
            assert dtypes(ours(given)) == dtypes(stock(given))


def test_input_beside_a_float32_state(dtype):
    mix = nn.Linear(4, 4).float()

    def step(h, x):
        h = Clip.apply(mix(h).tanh()) + x
        return h, h.to(x.dtype)

    h = torch.randn(2, 4).float().requires_grad_()
    x = torch.randn(9, 2, 4).to(dtype).requires_grad_()
    actual, expected = tenter.scan(step, h, x, fusion="required"), loop(step, h, x)
    sources = [h, x, *mix.parameters()]
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(gradients(actual, sources), gradients(expected, sources))

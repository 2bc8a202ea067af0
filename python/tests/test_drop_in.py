import copy
import pickle

import pytest
import tenter
import torch
from support import assert_close, assert_same
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.utils.checkpoint import checkpoint

LAYERS = [
    ("LSTM", {}),
    ("LSTM", {"proj_size": 3, "num_layers": 2, "bidirectional": True}),
    ("GRU", {"num_layers": 2, "bias": False, "batch_first": True}),
    ("GRU", {"bidirectional": True}),
    ("RNN", {"num_layers": 3}),
    ("RNN", {"nonlinearity": "relu", "bidirectional": True, "batch_first": True}),
]
pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections")


def pair(kind, **options):
    layers = []
    for namespace in tenter.nn, nn:
        torch.manual_seed(1)
        layers.append(getattr(namespace, kind)(2, 4, **options))
    layers[0].fusion = "required"
    return layers


def state_like(hx):
    if isinstance(hx, tuple):
        return tuple(map(state_like, hx))
    return torch.randn_like(hx).requires_grad_()


@pytest.mark.parametrize("kind, options", LAYERS)
@pytest.mark.parametrize("shape", [(5, 3, 2), (5, 2)])
def test_equals_the_stock_layer(device, kind, options, shape):
    (ours, stock), x = pair(kind, **options), torch.randn(shape, requires_grad=True)
    assert list(ours.state_dict()) == list(stock.state_dict())
    assert_close(ours.state_dict(), stock.state_dict())
    assert ours.explain(x).fused
    assert_same(ours(x), stock(x), [x, *ours.parameters()], [x, *stock.parameters()])
    hx = state_like(stock(x)[1])
    assert_same(ours(x, hx), stock(x, hx), hx if kind == "LSTM" else [hx])


@pytest.mark.parametrize("kind, options", LAYERS)
def test_packed_sequences_and_lengths(device, kind, options):
    (ours, stock), x = pair(kind, **options), torch.randn(5, 5, 2, requires_grad=True)
    lengths = torch.tensor([2, 5, 1, 4, 2], device="cpu")
    hx = state_like(stock(x)[1])

    def through_packing(layer):
        packed = pack_padded_sequence(
            x, lengths, layer.batch_first, enforce_sorted=False
        )
        y, last = layer(packed, hx)
        return pad_packed_sequence(y, layer.batch_first)[0], last

    assert_same(through_packing(ours), through_packing(stock), [x])
    assert_same(ours(x, hx, lengths=lengths), through_packing(stock), [x])


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_the_directions_of_one_row_share_a_node_and_two_threads(kind):
    threads = torch.get_num_threads()
    ours = getattr(tenter.nn, kind)(2, 64, bidirectional=True)
    ours.fusion = "required"
    stock = getattr(nn, kind)(2, 64, bidirectional=True)
    stock.load_state_dict(ours.state_dict())
    x = torch.randn(50, 1, 2, requires_grad=True)
    try:
        torch.set_num_threads(2)
        (one, _), (other, _) = ours(x)[0].grad_fn.next_functions
        assert one is other
        sources = [x, *ours.parameters()]
        assert_same(ours(x), stock(x), sources, [x, *stock.parameters()])
        again = checkpoint(ours, x, use_reentrant=False)
        assert_same(again, ours(x), sources)
    finally:
        torch.set_num_threads(threads)


def test_resets(device):
    (ours, stock), x = pair("GRU", num_layers=2, batch_first=True), torch.randn(3, 5, 2)
    fresh = torch.randn(2, 1, 4, requires_grad=True)
    resets = (torch.arange(5) == 2).expand(3, 5)
    later, last = stock(x[:, 2:], fresh.expand(2, 3, 4).contiguous())
    expected = torch.cat([stock(x[:, :2])[0], later], 1), last
    assert_same(ours(x, resets=resets, reset_to=fresh), expected, [fresh])


def test_dropout_lies_between_the_layers():
    (ours, stock), x = pair("GRU", num_layers=2, dropout=1.0), torch.randn(5, 3, 2)
    assert_close(ours(x), stock(x))
    assert_close(ours.eval()(x), stock.eval()(x))


def test_a_parametrized_weight():
    (ours, stock), x = pair("LSTM"), torch.randn(5, 3, 2)
    for layer in ours, stock:
        nn.utils.parametrizations.weight_norm(layer, "weight_hh_l0")
    assert_same(ours(x), stock(x), ours.parameters(), list(stock.parameters()))


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))]
)
def test_copies(duplicate):
    (ours, stock), x = pair("LSTM"), torch.randn(5, 3, 2)
    other = duplicate(ours)
    nn.init.zeros_(ours.weight_hh_l0)
    assert type(other) is tenter.nn.LSTM and other.fusion == "required"
    assert_close(other(x), stock(x))


def test_explain_names_the_layer():
    gru, x = tenter.nn.GRU(2, 4).to("meta"), torch.randn(5, 3, 2, device="meta")
    assert gru.explain(x).reason.startswith('in "l0", ')


def test_bad_arguments():
    lstm, x, h = tenter.nn.LSTM(2, 4), torch.randn(5, 3, 2), torch.zeros(1, 3, 4)
    with pytest.raises(ValueError, match="2 or 3 axes"):
        lstm(x[None])
    with pytest.raises(RuntimeError, match="expected 2 features"):
        lstm(x[..., :1])
    with pytest.raises(TypeError, match=r"a pair of tensors \(h, c\)"):
        lstm(x, h)
    with pytest.raises(RuntimeError, match=r"Expected hidden size \(1, 3, 4\)"):
        lstm(x, (h, h[:, :2]))
    with pytest.raises(ValueError, match="the weights' dtype"):
        lstm(x.float())
    with pytest.raises(ValueError, match="an axis of 1 layers"):
        lstm(x, resets=torch.ones(5, 3), reset_to=(h[0, 0], h[0, 0]))

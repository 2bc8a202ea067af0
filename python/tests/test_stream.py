import numpy
import pytest
import tenter
import torch
from support import Gated, assert_close, sequence
from torch import nn


@pytest.mark.parametrize("as_block", [torch.clone, torch.Tensor.numpy])
@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize(
    "make",
    [
        lambda **options: tenter.Recurrent(nn.LSTMCell(2, 4), **options),
        lambda **options: tenter.nn.LSTM(2, 4, num_layers=2, proj_size=3, **options),
        lambda **options: tenter.nn.GRU(2, 4, **options),
    ],
)
def test_any_split_gives_the_result_of_one_call(as_block, batch_first, make):
    layer, axis = make(batch_first=batch_first), int(batch_first)
    x = torch.randn(20, 3, 2).transpose(0, axis)
    y, last = layer(x)
    stream = layer.stream(batch=3, max_steps=4)
    nn.init.zeros_(next(layer.parameters()))  # The stream has a snapshot.
    for _ in range(2):
        blocks = [as_block(block) for block in x.split([1, 0, 13, 6], axis)]
        outputs = [stream.process(block) for block in blocks]
        assert type(outputs[0]) is type(blocks[0])
        assert_close(torch.cat([torch.as_tensor(each) for each in outputs], axis), y)
        assert_close(stream.state(), last)
        stream.reset()


def test_states_and_outputs_that_the_caller_gives():
    rnn, (x, h) = tenter.Recurrent(Gated(4, 4).float()), sequence(features=4)
    x, h = x.detach().float(), h.float()
    stream = rnn.stream(h, features=4)
    block = x.numpy().copy()
    assert stream.process(block, out=block) is block
    torch.testing.assert_close(torch.from_numpy(block), rnn(x, h)[0])
    stream.reset(2 * h)
    backwards = x.numpy()[::-1]
    out = stream.process(backwards, torch.empty(5, 3, 4, dtype=torch.float32))
    torch.testing.assert_close(out, rnn(x.flip(0), 2 * h)[0])


def test_a_reset_makes_no_tensor_and_a_refused_one_changes_nothing():
    lstm, x = tenter.nn.LSTM(2, 4, num_layers=2), torch.randn(5, 3, 2)
    stream = lstm.stream(batch=3)
    state = torch.randn(4, 3, 2).permute(2, 1, 0), torch.randn(2, 1, 4).expand(2, 3, 4)
    with torch.profiler.profile(profile_memory=True) as profile:
        stream.reset(state)
    assert not any(event.cpu_memory_usage for event in profile.events())
    with pytest.raises(ValueError, match="tensor 1"):
        stream.reset((-state[0], state[1][:1]))
    assert_close(stream.process(x), lstm(x, state)[0])
    stream.reset(tuple(each.float() for each in state))
    assert_close(stream.state()[0], state[0].float().double())


@pytest.mark.parametrize(
    "make",
    [
        lambda: tenter.Recurrent(nn.GRUCell(2, 4), reverse=True),
        lambda: tenter.nn.GRU(2, 4, num_layers=2, bidirectional=True),
    ],
)
def test_each_block_as_a_whole_sequence(make):
    layer, x = make(), torch.randn(7, 3, 2)
    stream = layer.stream(batch=3, max_steps=6, whole_sequences=True)
    for first in None, torch.randn_like(stream.state()):
        stream.reset(first)
        for block in x.split([6, 1]):
            assert_close((stream.process(block), stream.state()), layer(block, first))
    with pytest.raises(ValueError, match="at most 6 steps"):
        stream.process(x)


def test_a_delay_line():
    class Dilated(nn.Linear):
        def forward(self, x, line):
            window = torch.cat([line, x[..., None]], -1)
            return super().forward(window[..., ::10].flatten(1)), window[..., 1:]

    rnn, x, line = (
        tenter.Recurrent(Dilated(6, 4)),
        torch.randn(70, 3, 2),
        torch.randn(3, 2, 20),
    )
    stream = rnn.stream(torch.zeros_like(line), features=2, max_steps=16)
    stream.process(x)
    stream.reset(line)
    y = torch.cat([stream.process(block) for block in x.split([1, 60, 9])])
    assert_close((y, stream.state()), rnn(x, line))


def test_it_skips_no_hook():
    rnn, (x, h) = tenter.Recurrent(Gated()), sequence()
    for module in rnn, rnn.cell.gate:
        hook = module.register_forward_hook(lambda *_: None)
        with hook, pytest.raises(RuntimeError, match="hooks"):
            rnn.stream(h, features=2)
    traced = rnn.cell.gate.register_forward_hook(tenter.traced(lambda m, a, y: y * 2))
    stream = rnn.stream(h, features=2)
    for add in (
        rnn.register_forward_hook,
        rnn.cell.candidate.register_forward_pre_hook,
        nn.modules.module.register_module_forward_hook,
    ):
        with add(lambda *_: None), pytest.raises(RuntimeError, match="have changed"):
            stream.process(x)
    assert_close(stream.process(x), rnn(x, h)[0])
    traced.remove()
    with pytest.raises(RuntimeError, match="have changed"):
        stream.process(x)


def test_bad_arguments():
    class Sorting(Gated):
        def forward(self, x, h):
            return super().forward(x, h.sort(1).values)

    (x, h), stream = sequence(), tenter.nn.GRU(2, 4).stream(batch=3)
    with pytest.raises(ValueError, match=r"shape \[steps, 3, 2\]"):
        stream.process(x[:, :2])
    with pytest.raises(TypeError, match="float64 on the CPU"):
        stream.process(numpy.zeros((1, 3, 2), numpy.float32))
    with pytest.raises(TypeError, match="got a list"):
        stream.process([1])
    with pytest.raises(ValueError, match="to begin with"):
        stream.process(x, torch.empty(4, 3, 4))
    with pytest.raises(ValueError, match=r"shape \[1, 3, 4\]"):
        stream.reset(h)
    with pytest.raises(ValueError, match="cannot see the future"):
        tenter.nn.GRU(2, 4, bidirectional=True).stream()
    with pytest.raises(RuntimeError, match=r"Call eval\(\)"):
        tenter.nn.GRU(2, 4, num_layers=2, dropout=0.5).stream()
    with pytest.raises(ValueError, match="positive"):
        tenter.nn.GRU(2, 4).stream(max_steps=0)
    with pytest.raises(ValueError, match="features=8"):
        tenter.Recurrent(Gated()).stream(h)
    with pytest.raises(RuntimeError, match="only a fused cell.*sort"):
        tenter.Recurrent(Sorting()).stream(h, features=2)

"""Cells that others wrote, as they come from PyPI."""

import copy

import ncps.torch
import ncps.wirings
import pytest
import snntorch
import tenter
import torch
from spikingjelly.activation_based import surrogate
from support import assert_same, cell_loop, loop, sequence


@pytest.mark.parametrize("mode", ["default", "pure", "no_gate"])
def test_ncps_cfc(device, mode):
    cell, (x, h) = ncps.torch.CfCCell(2, 4, mode, backbone_units=8), sequence()
    fused = tenter.Recurrent(cell, fusion="required")(x, h, constants=(0.5,))
    assert_same(fused, cell_loop(cell, x, h, 0.5), [x, h, *cell.parameters()])


def test_ncps_ltc(device):
    wiring = ncps.wirings.AutoNCP(8, 2)
    cell = ncps.torch.LTCCell(wiring, 2, implicit_param_constraints=True)
    cell, (x, h) = cell.to(device, torch.float64), sequence(hidden=8)
    trained = [each for each in cell.parameters() if each.requires_grad]
    fused = tenter.Recurrent(cell, fusion="required")(x, h)
    assert_same(fused, cell_loop(cell, x, h), [x, h, *trained])


SURROGATES = [
    "PiecewiseQuadratic",
    "PiecewiseExp",
    "Sigmoid",
    "SoftSign",
    "SuperSpike",
    "ATan",
    "NonzeroSignLogAbs",
    "Erf",
    "PiecewiseLeakyReLU",
    "SquarewaveFourierSeries",
    "S2NN",
    "QPseudoSpike",
    "LeakyKReLU",
    "FakeNumericalGradient",
    "LogTailedReLU",
    "Rect",
    "DeterministicPass",
]


@pytest.mark.parametrize("name", SURROGATES)
def test_spikingjelly_surrogates(device, name):
    fire, (x, v) = getattr(surrogate, name)(), sequence(features=4)

    def step(v, x):
        v = 0.9 * v + x
        spike = fire(v - 1)
        return v * (1 - spike), spike

    if name == "LogTailedReLU":  # Its backward indexes by a mask.
        with pytest.warns(tenter.StepwiseWarning, match="surrogate.py"):
            actual = tenter.scan(step, v, x)
    else:
        actual = tenter.scan(step, v, x, fusion="required")
    assert_same(actual, loop(step, v, x), [x, v])


@pytest.mark.parametrize("reset", ["subtract", "zero"])
def test_snntorch_leaky(device, reset):
    cell = snntorch.Leaky(0.9, learn_beta=True, reset_mechanism=reset)
    reference, (x, v) = copy.deepcopy(cell), sequence(features=4)
    actual = tenter.Recurrent(cell, fusion="required")(x, v), cell.mem, cell.reset
    expected = cell_loop(reference, x, v), reference.mem, reference.reset
    assert_same(actual, expected, [x, v, cell.beta], [x, v, reference.beta])

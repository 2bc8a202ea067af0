import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

EXAMPLE = Path(__file__).parents[2] / "examples" / "distributed" / "train.py"
TORCHRUN = [
    "-m",
    "torch.distributed.run",
    "--nproc-per-node=2",
    "--local-addr=127.0.0.1",
    "--rdzv-backend=c10d",
    "--rdzv-endpoint=127.0.0.1:0",
]


def train(folder, launcher, *flags):
    """The example sets fusion="required", so it fails if it is not fused."""
    out = folder / "weights.pt"
    subprocess.run(
        [sys.executable, *launcher, EXAMPLE, "--batches=10", f"--out={out}", *flags],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
        check=True,
    )
    return torch.load(out)


@pytest.fixture(scope="module")
def of_one_process(tmp_path_factory):
    return train(tmp_path_factory.mktemp("alone"), [])


@pytest.mark.parametrize("engine", ["ddp", "fsdp"])
def test_two_processes_reach_the_weights_of_one(engine, of_one_process, tmp_path):
    weights = train(tmp_path, TORCHRUN, f"--engine={engine}")
    torch.testing.assert_close(weights, of_one_process)
    assert weights["rnn.cell.unused"].eq(1).all()

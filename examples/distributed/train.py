"""Trains a fused cell of its own on ragged sequences, in one process or in many.

    python train.py
    torchrun --standalone --nproc-per-node 2 train.py --engine ddp    # or fsdp

All three reach the same weights. For several machines, give torchrun its usual flags.
"""

import argparse
import os
from pathlib import Path

import tenter
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_model_state_dict,
)
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

STEPS, BATCH, HIDDEN = 30, 16, 32


class Star(nn.Module):
    def __init__(self, features: int, hidden: int) -> None:
        super().__init__()
        self.x_z = nn.Linear(features, hidden)
        self.x_k = nn.Linear(features, hidden)
        self.h_k = nn.Linear(hidden, hidden)
        self.unused = nn.Parameter(torch.ones(hidden))

    def forward(self, x: Tensor, h: Tensor) -> tuple[Tensor, Tensor]:
        k = torch.sigmoid(self.x_k(x) + self.h_k(h))
        h = torch.tanh(k * h + (1 - k) * torch.tanh(self.x_z(x)))
        return h, h


class MeanOfSequence(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.rnn = tenter.Recurrent(Star(1, HIDDEN), fusion="required")
        self.head = nn.Linear(HIDDEN, 1)

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        _, last = self.rnn(x, x.new_zeros(x.shape[1], HIDDEN), lengths=lengths)
        answer: Tensor = self.head(last)
        return answer


def make_batch() -> tuple[Tensor, Tensor, Tensor]:
    x = torch.randn(STEPS, BATCH, 1) + torch.randn(BATCH, 1)
    lengths = torch.randint(1, STEPS + 1, (BATCH,))
    running = torch.arange(STEPS).unsqueeze(1) < lengths
    return x, lengths, (x * running.unsqueeze(2)).sum(0) / lengths.unsqueeze(1)


def spread(model: MeanOfSequence, engine: str) -> nn.Module:
    if engine == "ddp":
        return nn.parallel.DistributedDataParallel(model, find_unused_parameters=True)
    # Shard the Recurrent, and nothing inside it: FSDP works by hooks, and a hook inside the cell
    # has to run at each step.
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    fully_shard(model.rnn, mesh=mesh)
    fully_shard(model, mesh=mesh)
    return model


def main() -> None:
    parser = argparse.ArgumentParser(
        description="Trains a fused cell in many processes."
    )
    parser.add_argument("--engine", choices=["ddp", "fsdp"], default="ddp")
    parser.add_argument("--batches", type=int, default=200)
    parser.add_argument("--out", type=Path, help="a file for the weights")
    arguments = parser.parse_args()

    torch.manual_seed(0)  # Each process makes the same batches, and takes its own rows.
    alone = MeanOfSequence()
    model: nn.Module = alone
    rank, processes = 0, 1
    if "RANK" in os.environ:
        dist.init_process_group("gloo")
        rank, processes = dist.get_rank(), dist.get_world_size()
        model = spread(alone, arguments.engine)

    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    rows = slice(rank, None, processes)
    for index in range(arguments.batches):
        x, lengths, target = make_batch()
        errors = model(x[:, rows], lengths[rows]) - target[rows]
        loss = errors.square().sum() * processes / BATCH  # Both engines take the mean.
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if rank == 0 and index % 50 == 0:
            print(f"batch {index:3}  loss {loss.item():.4f}")

    whole = StateDictOptions(full_state_dict=True)
    weights = get_model_state_dict(model, options=whole)
    if rank == 0 and arguments.out:
        torch.save(weights, arguments.out)
    if dist.is_initialized():
        dist.barrier()
        dist.destroy_process_group()


if __name__ == "__main__":
    main()

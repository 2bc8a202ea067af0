"""Writes a model's weights, and its encoder compiled by AOTInductor, into a folder."""

import argparse
from pathlib import Path

import torch
from torch import nn
from torch._inductor import aoti_compile_and_package


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder: Path = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)

    torch.manual_seed(0)
    encoder = nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.Linear(32, 8), nn.Tanh())
    model = nn.ModuleDict({"encoder": encoder, "head": nn.Linear(8, 2)}).eval()
    torch.save(model.state_dict(), folder / "model.pt")

    with torch.no_grad():
        any_batch = ({0: torch.export.Dim("batch")},)
        program = torch.export.export(
            encoder, (torch.randn(4, 16),), dynamic_shapes=any_batch
        )
        aoti_compile_and_package(program, package_path=str(folder / "encoder.pt2"))


if __name__ == "__main__":
    main()

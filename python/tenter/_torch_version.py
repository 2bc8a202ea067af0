"""Refuses a torch that the extension was not built for. LibTorch keeps no ABI between releases."""

import torch

from ._build import TORCH

if torch.__version__.split(".")[:2] != TORCH.split("."):
    raise ImportError(
        f"This tenter was built for torch {TORCH}, but torch {torch.__version__} is installed, "
        f"so install torch=={TORCH}.* or build tenter again with pip install --no-build-isolation."
    )

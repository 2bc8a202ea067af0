"""Runs a recurrent step, written in plain PyTorch, as one fused kernel.

`scan` takes a function and `Recurrent` takes a module. Both give the values and gradients of a
plain loop. What cannot be fused runs step by step, and `explain` says why.
"""

from . import _torch_version  # noqa: F401  It must come before the extension loads.

# isort: split
from . import nn
from ._build import VERSION as __version__
from ._capture import Capture
from ._hooks import traced
from ._options import Fusion, Schedule
from ._plan import Plan
from ._recurrent import Recurrent
from ._scan import explain, running_rows, scan
from ._stream import Stream
from ._wording import StepwiseWarning

__all__ = [
    "Capture",
    "Fusion",
    "Plan",
    "Recurrent",
    "Schedule",
    "StepwiseWarning",
    "Stream",
    "__version__",
    "explain",
    "nn",
    "running_rows",
    "scan",
    "traced",
]

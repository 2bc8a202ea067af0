"""Messages: the C++ library's in Python's terms, and the user's place in the source."""

import os
import sys
import warnings
from types import FrameType

import torch

_LIBRARIES = tuple(
    os.path.dirname(file) + os.sep for file in (__file__, torch.__file__)
)

_TERMS = {
    "{.fusion = tenter::Fusion::kOff}": 'fusion="off"',
    "Fusion::kOff": 'fusion="off"',
    "Fusion::kAuto": 'fusion="auto"',
    "Fusion::kRequired": 'fusion="required"',
    "Schedule::kAuto": 'schedule="auto"',
    "{.steps = n}": "steps=n",
    "to(torch::kLong)": "long()",
    "clone(MemoryFormat::Contiguous)": "clone(memory_format=torch.contiguous_format)",
    "Destroy that": "Close that",
    "NoGradGuard": "no_grad()",
    "autograd::": "autograd.",
}


class StepwiseWarning(UserWarning):
    """A call has taken a slower path than it could, for the reason in the message."""


def reword(text: str) -> str:
    for term, python in _TERMS.items():
        text = text.replace(term, python)
    return text


def reword_error(error: Exception) -> None:
    text = error.args[0] if len(error.args) == 1 else None
    if isinstance(text, str) and text.startswith("tenter: "):
        error.args = (reword(text),)


def is_users(frame: FrameType) -> bool:
    return not frame.f_code.co_filename.startswith(_LIBRARIES)


def place(file: str, line: int | None) -> str:
    return f" ({file}:{line})"


def warn(text: str) -> None:
    """At the user's line, so that Python's filters show it once for each."""
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and not is_users(frame):
        frame, level = frame.f_back, level + 1
    category = StepwiseWarning if text.startswith("tenter: ") else UserWarning
    warnings.warn(reword(text), category, stacklevel=level)

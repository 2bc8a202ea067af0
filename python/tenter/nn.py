"""LSTM, GRU and RNN that replace torch.nn's by a change of namespace.

They are subclasses of the stock layers, with the same arguments, parameters and state dicts.
"""

from torch import nn

from ._drop_in import DropIn

__all__ = ["GRU", "LSTM", "RNN"]


class LSTM(DropIn, nn.LSTM):
    """torch.nn.LSTM, fused."""


class GRU(DropIn, nn.GRU):
    """torch.nn.GRU, fused."""


class RNN(DropIn, nn.RNN):
    """torch.nn.RNN, fused."""

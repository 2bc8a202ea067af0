import os

import pytest
import torch
from tenter import _turns

no_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """./run gpu shares the tests out among processes, as it does GoogleTest's."""
    index = int(os.environ.get("GTEST_SHARD_INDEX", "0"))
    items[:] = items[index :: int(os.environ.get("GTEST_TOTAL_SHARDS", "1"))]


@pytest.fixture(
    params=["cpu", pytest.param("cuda", marks=[pytest.mark.on_gpu, no_gpu])]
)
def device(request):
    torch.set_default_device(None if request.param == "cpu" else request.param)
    yield request.param
    torch.set_default_device(None)


@pytest.fixture(autouse=True)
def seeded_float64():
    """In float64, rounding cannot hide a fault."""
    torch.manual_seed(0)
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)
    assert not torch.nn.modules.module._global_forward_pre_hooks
    assert not _turns.turns

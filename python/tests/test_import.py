import re
import subprocess
import sys


def test_another_torch_is_named_and_a_call_loads_no_compiler():
    script = """
import sys, torch
version, torch.__version__ = torch.__version__, "2.1.0"
try:
    import tenter
except ImportError as error:
    print(error, "tenter._core" in sys.modules)
torch.__version__ = version
import tenter
tenter.Recurrent(torch.nn.GRUCell(1, 1), fusion="required")(torch.ones(2, 1, 1))
print("torch._dynamo" in sys.modules)
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert re.fullmatch(
        r".*built for torch 2\.\d+, but torch 2\.1\.0 .* False\nFalse\n", output
    )

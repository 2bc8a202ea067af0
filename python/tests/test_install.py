"""Each way to install the package, as a user would. They need a network and take half an hour."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TRAIN = ROOT / "examples" / "distributed" / "train.py"
ENVIRONMENT = {
    name: value for name, value in os.environ.items() if name != "PYTHONPATH"
}
SYSTEM = {
    name: value
    for name, value in ENVIRONMENT.items()
    if not name.startswith(("CXX", "CMAKE"))
}
SYSTEM["PATH"] = "/usr/bin:/bin"


def run(*command, env=ENVIRONMENT, succeeds=True):
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture
def python(tmp_path):
    """Of a new venv that sees this one's torch."""
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    packages = next(tmp_path.glob("venv/lib/python*/site-packages"))
    (packages / "outer.pth").write_text(sysconfig.get_path("purelib"))
    python = tmp_path / "venv" / "bin" / "python"
    run(python, "-m", "pip", "install", "scikit-build-core")
    return python


# The second shows only that git has every file, so it saves the optimizer's time.
UNOPTIMIZED = "--config-settings=cmake.define.CMAKE_CXX_FLAGS_RELEASE=-DNDEBUG"


@pytest.mark.parametrize(
    "source", [[ROOT], [UNOPTIMIZED, f"git+file://{ROOT}"]], ids=["checkout", "git"]
)
def test_pip_builds_against_the_torch_that_is_there(python, source):
    run(python, "-m", "pip", "install", "--no-build-isolation", *source)
    assert "loss" in run(python, TRAIN, "--batches=3")


def test_a_missing_library_is_named(python):
    without = "--config-settings=cmake.define.CMAKE_DISABLE_FIND_PACKAGE_hwy=ON"
    output = run(
        python,
        "-m",
        "pip",
        "install",
        "--no-build-isolation",
        without,
        ROOT,
        succeeds=False,
    )
    assert "libhwy-dev" in output and "libabsl-dev" not in output


def test_the_wheel_needs_only_torch(tmp_path):
    run(ROOT / "run", "wheel", tmp_path, env=SYSTEM)
    run("python3", "-m", "venv", tmp_path / "venv", env=SYSTEM)
    python = tmp_path / "venv" / "bin" / "python"
    requirements = (ROOT / "python" / "wheel-requirements.txt").read_text().split()
    torch = next(each for each in requirements if each.startswith("torch=="))
    run(python, "-m", "pip", "install", torch, *tmp_path.glob("*.whl"), env=SYSTEM)
    assert "loss" in run(python, TRAIN, "--batches=3", env=SYSTEM)
    loaded = run(
        python, "-c", "import tenter; print(open('/proc/self/maps').read())", env=SYSTEM
    )
    ours = [
        line for line in loaded.splitlines() if "libabsl" in line or "libhwy" in line
    ]
    assert ours and all("tenter.libs" in line for line in ours)

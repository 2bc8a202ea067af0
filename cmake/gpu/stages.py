"""What ./run gpu does. A stage is a list of rounds, and the jobs of a round run side by side."""

import os
import shutil
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import judges
from jobs import Job, Judge

ROOT = Path(__file__).resolve().parents[2]
PACK = ROOT / ".pack"
BUILD = ROOT / "build" / "gpu"
# The grid schedule comes last, and apart: if its barrier is wrong, it hangs.
SCHEDULE_ROUNDS = [["per_step", "resident"], ["grid"]]
PRECISIONS = ["defaults", "float16", "float32", "tf32", "bfloat16"]
SHARDS = 16
ONE_THREAD = {"OMP_NUM_THREADS": "1"}
PYTHON = {
    "PYTHONPATH": f"{BUILD / 'python'}:{PACK / 'python'}",
    # torch would load the system's first, which may be too old for the packed abseil.
    "LD_PRELOAD": str(PACK / "lib" / "libstdc++.so.6"),
}


@dataclass
class Round:
    share: int  # Of the time that is left, in proportion to the rounds that are left.
    jobs: list[Job]
    reported: bool = True


def build(targets: list[str]) -> list[Round]:
    # Nothing is compiled for the architecture. Without one, LibTorch's CMake looks for a GPU.
    script = """
      torch=$("$1" -c 'import torch; print(torch.utils.cmake_prefix_path)')
      cmake -S "$2" --preset gpu "-DCMAKE_PREFIX_PATH=$3;$torch" -DTORCH_CUDA_ARCH_LIST=9.0 \\
        "-DCMAKE_CXX_FLAGS=-L$3/lib" "-DCMAKE_BUILD_RPATH=$3/lib" "-DPython_EXECUTABLE=$1"
      cmake --build "$4" --parallel "$5" --target "${@:6}" -- -k 0
    """
    cores = os.environ.get(
        "CMAKE_BUILD_PARALLEL_LEVEL", str(len(os.sched_getaffinity(0)))
    )
    arguments = [sys.executable, str(ROOT), str(PACK), str(BUILD), cores, *targets]
    command = ["bash", "-ec", script, "build", *arguments]
    return [Round(450, [Job("build", command, judges.by_exit_code)])]


def example() -> list[Round]:
    text = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    command = [str(path) for path in [BUILD / "examples" / "char_model", *text]]
    return [Round(40, [Job("character model", command, judges.character_model)])]


def benchmark(name: str, pattern: str, judge: Judge = judges.benchmark) -> Job:
    command = [
        str(BUILD / "bench" / "tenter_bench"),
        f"--benchmark_filter=^gpu/{pattern}",
        "--rerun_seconds=3",
    ]
    return Job(name, command, judge)


def compile_ahead(share: int, patterns: list[str]) -> Round:
    """Fills the kernel cache on all cores. The times of these runs mean nothing."""
    return Round(
        share, [benchmark("compiling", pattern) for pattern in patterns], reported=False
    )


def ratios() -> list[Round]:
    cases = ["lstm/stream", "lstm/mid", "gru/mid", "lstm/fastrnns", "gru/large"]
    patterns = [
        f"{case}/{precision}/" for case in cases for precision in PRECISIONS[:2]
    ]
    timed = benchmark("ratios to cuDNN", f"({'|'.join(patterns)})")
    return [compile_ahead(25, patterns), Round(40, [timed])]


def bench() -> list[Round]:
    layers = [f"(lstm|gru)/[a-z]+/{precision}/" for precision in PRECISIONS]
    others = "(own_gru|resnet18)/"
    cells = "(star|layer_norm_lstm|scan)/"
    own = [f"{cells}.*/{precision}/" for precision in PRECISIONS[1:]]
    apart = [
        pattern.replace("(lstm|gru)", kind)
        for pattern in layers
        for kind in ("lstm", "gru")
    ]
    return [
        compile_ahead(60, [*apart, others, *own]),
        *(
            Round(45, [benchmark(name, each, judges.benchmark_with_means)])
            for name, each in zip(PRECISIONS, layers)
        ),
        Round(20, [benchmark("own GRU and ResNet", others)]),
        Round(90, [benchmark("against the loop", cells)]),
    ]


def gtest(pattern: str) -> list[str]:
    program = str(BUILD / "tests" / "tenter_tests")
    return [program, f"--gtest_filter={pattern}", "--gtest_output=json:tests.json"]


def sharded(job: Job, count: int = SHARDS) -> list[Job]:
    total = job.environment | {"GTEST_TOTAL_SHARDS": str(count)}
    return [
        replace(job, environment=total | {"GTEST_SHARD_INDEX": str(index)})
        for index in range(count)
    ]


def test() -> list[Round]:
    def jobs(schedule: str, count: int) -> list[Job]:
        command = gtest(f"*/Gpu_{schedule}")
        return sharded(
            Job(f"tests, {schedule}", command, judges.tests, ONE_THREAD), count
        )

    rounds = [
        Round(55, [job for s in each for job in jobs(s, SHARDS // len(each))])
        for each in SCHEDULE_ROUNDS
    ]
    rounds[0].jobs.append(
        Job("tests, CUDA graphs", gtest("CudaGraphsOnGpu.*"), judges.tests)
    )
    return rounds


def python() -> list[Round]:
    tests = ROOT / "python" / "tests"
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", str(tests)]
    options = ["-m", "on_gpu", "--junit-xml=tests.xml"]
    job = Job("Python", command + options, judges.python_tests, PYTHON | ONE_THREAD)
    return [Round(55, sharded(job))]


def jax() -> list[Round]:
    command = [sys.executable, str(ROOT / "python" / "bench" / "gpu.py")]
    return [Round(60, [Job("against JAX", command, judges.against_jax, PYTHON)])]


def cpu() -> list[Round]:
    pattern = "KnownCell/*:Math.*:Operations.*:Products.*:RandomCells.*"
    job = Job("CPU kernels", gtest(pattern), judges.tests, {"OMP_NUM_THREADS": "2"})
    return [Round(25, sharded(job, SHARDS // 2))]


def sanitize() -> list[Round]:
    def job(tool: str, schedule: str) -> Job:
        flags = [
            "--tool",
            tool,
            "--kernel-name",
            "kns=tenter_",
            "--error-exitcode",
            "1",
        ]
        command = gtest(f"*.EveryLaunchPath/Gpu_{schedule}")
        if shutil.which("nvidia-smi"):  # Without a driver, it crashes on any program.
            command = ["compute-sanitizer", *flags, *command]
        # LibTorch's cache would hide an overrun into the next tensor. Without tenter's, the
        # first-use checks run again, and they reach the most launch paths.
        uncached = {
            "PYTORCH_NO_CUDA_MEMORY_CACHING": "1",
            "XDG_CACHE_HOME": "",
            "HOME": "",
        }
        return Job(f"{tool}, {schedule}", command, judges.tests, uncached | ONE_THREAD)

    tools = ["memcheck", "racecheck", "synccheck"]
    return [
        Round(45, [job(tool, s) for s in each for tool in tools])
        for each in SCHEDULE_ROUNDS
    ]


def plan(names: list[str]) -> list[tuple[str, Round]]:
    """The named stages, after a build of what they need."""
    stages = {
        "example": (example, "char_model"),
        "ratios": (ratios, "tenter_bench"),
        "test": (test, "tenter_tests"),
        "python": (python, "tenter_python"),
        "cpu": (cpu, "tenter_tests"),
        "sanitize": (sanitize, "tenter_tests"),
        "bench": (bench, "tenter_bench"),
        "jax": (jax, "tenter_python"),
    }
    named = [name for name in stages if name in names]
    targets = sorted({stages[name][1] for name in named or stages})
    rounds = [(name, each) for name in named for each in stages[name][0]()]
    return [("build", each) for each in build(targets)] + rounds

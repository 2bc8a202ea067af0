"""Runs commands side by side, each in a process group of its own and under a time limit."""

import os
import signal
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

Status = Literal["passed", "skipped", "FAILED", "TIMED OUT"]


@dataclass
class Ended:
    exit_code: int
    output: str
    folder: Path  # Where it ran, with the files that it wrote.


Judge = Callable[[Ended], tuple[Status, str]]


@dataclass
class Job:
    name: str  # Jobs of one name share a line of the report.
    command: list[str]
    judge: Judge
    environment: dict[str, str] = field(default_factory=dict)


@dataclass
class Outcome:
    job: Job
    status: Status
    detail: str
    seconds: float
    ended: Ended


def run_job(job: Job, folder: Path, limit: float) -> Outcome:
    folder.mkdir(parents=True)
    log = folder / "output"
    start = time.monotonic()
    with log.open("wb") as output:
        try:
            process = subprocess.Popen(
                job.command,
                cwd=folder,
                env=os.environ | job.environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except OSError as error:
            return Outcome(job, "FAILED", str(error), 0, Ended(-1, str(error), folder))
    try:
        exit_code = process.wait(limit)
    except subprocess.TimeoutExpired:
        exit_code = None
    # It is not waited for again: a process with a hung kernel may never end.
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    ended = Ended(
        -1 if exit_code is None else exit_code, log.read_text(errors="replace"), folder
    )
    seconds = time.monotonic() - start
    if exit_code is None:
        return Outcome(job, "TIMED OUT", f"stopped after {limit:.0f} s", seconds, ended)
    return Outcome(job, *job.judge(ended), seconds, ended)


def run_together(jobs: list[Job], folder: Path, limit: float) -> list[Outcome]:
    with ThreadPoolExecutor(len(jobs)) as pool:
        started = [
            pool.submit(run_job, job, folder / str(i), limit)
            for i, job in enumerate(jobs)
        ]
        return [each.result() for each in started]

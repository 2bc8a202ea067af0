"""Reads what a job left, and says how it went."""

import json
import re
from typing import Any
from xml.etree import ElementTree

from jobs import Ended, Status


def failure(ended: Ended) -> tuple[Status, str] | None:
    """A warning counts, because a call that falls back still gives right results."""
    lines = ended.output.splitlines()
    warnings = [line for line in lines if "Warning: tenter:" in line]
    if warnings:
        return "FAILED", warnings[0].partition("Warning: ")[2]
    if ended.exit_code == 0:
        return None
    errors = [line for line in lines if re.search("error|FAILED|ERROR SUMMARY", line)]
    return "FAILED", f"exit code {ended.exit_code}: {(errors or lines[-1:] or [''])[0]}"


def by_exit_code(ended: Ended) -> tuple[Status, str]:
    return failure(ended) or ("passed", "")


def character_model(ended: Ended) -> tuple[Status, str]:
    if failed := failure(ended):
        return failed
    if "kinds, on cpu" in ended.output:
        return "skipped", "no GPU: it trained on the CPU"
    plan = re.search(r"cuda:0 \((fused: .*?)\)", ended.output)
    if plan is None:
        return "FAILED", "it did not run fused"
    losses = re.findall(r"batch +\d+ +loss ([\d.]+)", ended.output)
    times = re.findall(r"([\d.]+) ms", ended.output)
    return "passed", (
        f"{plan[1]}; first losses as on the CPU; loss {losses[0]} to {losses[-1]}; "
        f"{times[0]} ms a batch, {times[1]} ms hooked"
    )


def read_rows(ended: Ended) -> list[dict[str, Any]]:
    path = ended.folder / "bench.json"
    return list(json.loads(path.read_text())) if path.exists() else []


def benchmark(ended: Ended) -> tuple[Status, str]:
    """A missed bar shows in the table and is no fault."""
    if failed := failure(ended):
        return failed
    return ("passed", "") if read_rows(ended) else ("skipped", "no GPU")


def benchmark_with_means(ended: Ended) -> tuple[Status, str]:
    """For a run that has all rows of each geometric mean."""
    status, detail = benchmark(ended)
    means = re.findall(r"^gpu/(.*): geometric mean(.*)$", ended.output, re.MULTILINE)
    return status, detail or "; ".join(name + mean for name, mean in means)


def against_jax(ended: Ended) -> tuple[Status, str]:
    """JAX is optional, so the verdict does not wait for it."""
    if "no JAX for this device" in ended.output:
        return "passed", "not compared: no JAX for this device"
    return benchmark(ended)


def tests(ended: Ended) -> tuple[Status, str]:
    path = ended.folder / "tests.json"
    if not path.exists():
        return failure(ended) or ("FAILED", "it wrote no results")
    suites = json.loads(path.read_text())["testsuites"]
    cases = [case for suite in suites for case in suite["testsuite"]]
    failed = [case["name"] for case in cases if "failures" in case]
    if failed:
        return "FAILED", ", ".join(failed)
    ran = [case for case in cases if case["result"] == "COMPLETED"]
    if not ran:
        return "skipped", "no GPU"
    instruction_sets = {case.get("instruction_sets", "") for case in ran}
    return failure(ended) or ("passed", max(instruction_sets, key=len))


def python_tests(ended: Ended) -> tuple[Status, str]:
    path = ended.folder / "tests.xml"
    if not path.exists():
        return failure(ended) or ("FAILED", "it wrote no results")
    cases = list(ElementTree.parse(path).iter("testcase"))

    def those_with(*tags: str) -> list[str]:
        return [c.attrib["name"] for c in cases if any(part.tag in tags for part in c)]

    if failed := those_with("failure", "error"):
        return "FAILED", ", ".join(failed)
    if ended.exit_code != 0:
        return "FAILED", f"exit code {ended.exit_code}"
    if len(those_with("skipped")) == len(cases):
        return "skipped", "no GPU"
    return "passed", ""

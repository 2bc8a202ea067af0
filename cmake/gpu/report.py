"""The one page that says how a run went."""

import subprocess
from itertools import groupby

import judges
from jobs import Outcome, Status

WORST_FIRST: list[Status] = ["FAILED", "TIMED OUT", "passed", "skipped"]
MAX_DETAIL = 300


def describe_gpu() -> str:
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        return (
            subprocess.check_output(query, text=True, timeout=20)
            .strip()
            .replace("\n", "; ")
        )
    except (OSError, subprocess.SubprocessError):
        return "no GPU that nvidia-smi knows"


def has_failed(outcomes: list[Outcome]) -> bool:
    return any(outcome.status in WORST_FIRST[:2] for outcome in outcomes)


def merged(outcomes: list[Outcome]) -> list[Outcome]:
    """For each name, the job that went worst, and of those the one with the most to say."""
    return [
        min(
            jobs,
            key=lambda each: (
                WORST_FIRST.index(each.status),
                -len(each.detail),
                -each.seconds,
            ),
        )
        for _, jobs in groupby(outcomes, lambda each: each.job.name)
    ]


def verdict(lines: list[Outcome], finished: bool) -> str:
    if has_failed(lines):
        return "FAILED. The log of each stage lies beside this page"
    if not finished:
        return "UNFINISHED"
    if any(line.status == "skipped" for line in lines):
        return "NOT SHOWN. Nothing failed, but what needs a GPU was skipped"
    return "PASSED"


def page(gpu: str, outcomes: list[Outcome], seconds: float, finished: bool) -> str:
    lines = merged(outcomes)
    text = [
        f"# tenter on {gpu}",
        "",
        f"{verdict(lines, finished)} ({seconds:.0f} s).",
        "",
    ]
    text += ["| Job | Result | Seconds | |", "| --- | --- | --- | --- |"]
    for line in lines:
        detail = line.detail[:MAX_DETAIL].replace("|", "/")
        text.append(
            f"| {line.job.name} | {line.status} | {line.seconds:.0f} | {detail} |"
        )
    rows = [row for outcome in outcomes for row in judges.read_rows(outcome.ended)]
    if rows:
        text += [
            "",
            "| Median | tenter, ms | Peer, ms | Peer | Ratio | |",
            "| --- " * 6 + "|",
        ]
    for row in rows:
        text.append(
            f"| {row['title'].removeprefix('gpu/')} | {row['tenter'] / 1e6:.3f} "
            f"| {row['peer'] / 1e6:.3f} | {row['peer_name']} | {row['speedup']:.2f}x "
            f"| {'' if row['meets_bar'] else 'under its bar'} |"
        )
    return "\n".join(text) + "\n"

"""The README's chart: speed-ups as bars on a logarithmic axis, inference beside training."""

import math

ROW_HEIGHT, TOP, PER_DOUBLING = 22, 36, 44
# Where 1x is.
ORIGINS = {"inference": 200, "train": 510}
HEADINGS = {"inference": "Inference", "train": "Training"}


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f"<text x='{x:.0f}' y='{y:.0f}' {style}>{words}</text>"


def to_svg(speedups: dict[tuple[str, str], tuple[float, str]]) -> str:
    """Takes the ratio and the best peer's name for each case and mode."""
    cases = list(dict.fromkeys(case for case, _ in speedups))
    tops = {case: TOP + row * ROW_HEIGHT for row, case in enumerate(cases)}
    bottom = TOP + len(cases) * ROW_HEIGHT
    parts = [text(10, y + 12, case) for case, y in tops.items()]
    for (case, mode), (ratio, peer) in speedups.items():
        length = PER_DOUBLING * math.log2(ratio)
        left, right = sorted([ORIGINS[mode], ORIGINS[mode] + length])
        colour = "#c8553d" if ratio < 1 else "#2f6690"
        label = f"{ratio:.1f}x <tspan fill='#666'>{peer}</tspan>"
        parts += [
            f"<path d='M{left:.1f} {tops[case]}H{right:.1f}v16H{left:.1f}' fill='{colour}'/>",
            text(right + 5, tops[case] + 12, label),
        ]
    for mode, x in ORIGINS.items():
        heading = f"{HEADINGS[mode]}, against the fastest peer"
        parts += [
            text(x, 22, heading, "font-weight='bold'"),
            f"<path d='M{x} {TOP - 4}V{bottom}' stroke='#333'/>",
        ]
    return (
        f"<svg xmlns='http://www.w3.org/2000/svg' width='840' height='{bottom + 10}' "
        "font-family='sans-serif' font-size='13'>\n"
        "<rect width='100%' height='100%' fill='white'/>\n"
        + "\n".join(parts)
        + "\n</svg>\n"
    )

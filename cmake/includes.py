"""Checks that each folder of the library includes only itself and those before it."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# Folders of one entry do not see each other.
ORDER = [
    ["hooks"],
    ["dispatch"],
    ["module"],
    ["cells/ir"],
    ["cells/passes"],
    ["cells/loops"],
    ["cells/cpu", "cells/cuda"],
    ["cells/record"],
    ["cells/runtime"],
    ["cells/layers", "cells/include"],
]
RANK = {folder: rank for rank, folders in enumerate(ORDER) for folder in folders}
MODULES = {"hooks", "dispatch", "module"}

# Public headers that are plain data, and so belong lower than the layers.
PLAIN_HEADERS = {
    "cells/include/tenter/schedule.h": "cells/ir",
    "cells/include/tenter/fusion.h": "cells/ir",
    "cells/include/tenter/scan.h": "cells/record",
    "cells/include/tenter/running_rows.h": "cells/record",
}


def folder_of(path: str) -> str | None:
    if path in PLAIN_HEADERS:
        return PLAIN_HEADERS[path]
    folder = next((folder for folder in RANK if path.startswith(folder + "/")), None)
    return "cells/layers" if folder == "cells/include" else folder


def may_include(own: str, other: str) -> bool:
    if other in MODULES and own not in MODULES:
        return own == "cells/layers"
    return own == other or RANK[other] < RANK[own]


def faults() -> list[str]:
    files = [
        file
        for top in [*MODULES, "cells"]
        for file in sorted((ROOT / top).rglob("*"))
        if file.suffix in {".h", ".cpp", ".def"}
    ]
    paths = [file.relative_to(ROOT).as_posix() for file in files]
    public = {path.split("/include/")[1]: path for path in paths if "/include/" in path}
    found = []
    for file, path in zip(files, paths, strict=True):
        own = folder_of(path)
        if own is None:
            found.append(f"{path}: is in no folder that cmake/includes.py knows")
            continue
        for name in re.findall(
            r'^#\s*include [<"](.+?)[>"]', file.read_text(), re.MULTILINE
        ):
            other = (
                None if name == "tenter/export.h" else folder_of(public.get(name, name))
            )
            if other is not None and not may_include(own, other):
                found.append(
                    f"{path}: {own} may not include {name}, which belongs to {other}"
                )
    return found


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or None)

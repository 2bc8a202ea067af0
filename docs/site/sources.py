"""Lays out what Doxygen and Sphinx read, in the folder that it is given.

The pages keep their places, so the same links work on the site and in the repository. The headers
have plain comments, and their copies get Doxygen's.
"""

import re
import shutil
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]
LIBRARY = ("cells", "module", "hooks", "dispatch")

# What the reference leaves out of a header.
NOT_INTERFACE = (
    r"^namespace detail \{.*?^\}  // namespace detail",
    # What is defined outside that namespace, as detail::Name.
    r"(^//[^\n]*\n)*^\w[^\n(]*(?<!public) detail::\w+[ (][^\n]*\{\n.*?^\};?\n",
    r"^ private:\n.*?(?=^\};|^ protected:|^ public:)",
    r"(^  //[^\n]*\n)*^  using \w+ = detail::[^;]*;",
    r"static_assert\(.*?\);\n",
    r" *// (NOLINT|namespace|clang-format)[^\n]*",
)


def toctree(caption: str, pages: list[str]) -> str:
    entries = "\n".join(pages)
    return f"\n```{{toctree}}\n:caption: {caption}\n:hidden:\n\n{entries}\n```\n"


def escaped(match: re.Match[str]) -> str:
    """Outside a code span, C++ would be taken for HTML or emphasis."""
    return match[0] if match[0].startswith("`") else "\\" + match[0]


def as_markdown(comment: str) -> str:
    """In a header's opening comment, indented lines are code or equations."""
    text = re.sub(r"^// ?", "", comment, flags=re.MULTILINE)
    parts = re.split(r"((?:^  .*\n(?:\n(?=  ))?)+)", text, flags=re.MULTILINE)
    for i in range(0, len(parts), 2):
        parts[i] = re.sub(r"`[^`]*`|[<*_\[]", escaped, parts[i])
    for i in range(1, len(parts), 2):
        language = "text" if "' = " in parts[i] else "cpp"
        parts[i] = f"```{language}\n{textwrap.dedent(parts[i])}```\n"
    return "".join(parts)


def for_doxygen(code: str, include: Path) -> str:
    code = re.sub(r"#include <(.*\.def)>", lambda m: (include / m[1]).read_text(), code)
    for pattern in NOT_INTERFACE:
        code = re.sub(pattern, "", code, flags=re.MULTILINE | re.DOTALL)
    code = re.sub(r"^( *)//(?= |$)", r"\1///", code, flags=re.MULTILINE)
    return re.sub(r"(?<=\S)  +// ", "  ///< ", code)


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def write_cpp_reference(out: Path) -> None:
    index = "# C++ reference\n\nEach public header has a page. `<tenter/tenter.h>` includes most of them.\n"
    index += "\n| Header | Purpose |\n| --- | --- |\n"
    pages = []
    for include in (ROOT / folder / "include" for folder in LIBRARY):
        for header in sorted(include.rglob("*.h")):
            name = header.relative_to(include)
            if "detail" in name.parts or name.name == "export.h":
                continue
            opening, code = header.read_text().split("#pragma once\n")
            write(out / "include" / name, for_doxygen(code, include))
            page = f"cpp/{name.with_suffix('')}"
            text = as_markdown(opening)
            members = (
                f"```{{doxygenfile}} {name.name}\n```\n" if "namespace" in code else ""
            )
            write(out / f"source/{page}.md", f"# {name}\n\n{text}\n{members}")
            purpose = " ".join(re.split(r"(?<!\bal)\.\s", text)[0].split())
            index += f"| [{name}]({page}.md) | {purpose} |\n"
            pages.append(page)
    write(out / "source/cpp.md", index + toctree("Headers", sorted(pages)))


def main(out: Path) -> None:
    source = out / "source"
    shutil.copytree(ROOT / "docs", source / "docs")
    shutil.copytree(ROOT / "examples", source / "examples")
    for page in ("CHANGELOG.md", "CONTRIBUTING.md", "docs/site/python.rst"):
        shutil.copy(ROOT / page, source)
    shutil.rmtree(source / "docs/site")
    write_cpp_reference(out)

    readme = (ROOT / "README.md").read_text()
    manual = re.findall(r"^\| \[.*?\]\((docs/.*?)\.md\)", readme, re.MULTILINE)
    write(
        source / "index.md",
        readme
        + toctree("Manual", manual)
        + toctree("Reference", ["cpp", "python"])
        + toctree("Project", ["CHANGELOG", "CONTRIBUTING"]),
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))

"""Checks that the C++ core's folders include each other in one direction only.

Takes the path of a `cpp` folder as an optional argument.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# A folder of cpp/src may include itself, the public headers and the folders of earlier lines.
LAYERS = [
    ["base/simd"],
    ["base"],
    ["data", "qp", "loss"],
    ["kernel", "rates"],
    ["linear/passes"],
    ["linear/rows"],
    ["search"],
    ["linear", "linear/remote", "boosting"],
    ["svm", "nystroem", "linear/sparse"],
    ["api"],
]
PUBLIC = "fairmargin"
RANKS = {PUBLIC: -1} | {folder: rank for rank, layer in enumerate(LAYERS) for folder in layer}

# Literals are matched too, since one may hold what looks like the start of a comment.
COMMENT_OR_LITERAL = re.compile(r"""(//[^\n]*|/\*.*?\*/)|"(?:\\.|[^"\\\n])*"|'\\?.'""", re.DOTALL)
DIRECTIVE = re.compile(r"^\s*(?:#|%:)\s*(?:include|import)(.*)", re.MULTILINE)


def includes(file: Path) -> list[str]:
    """Returns what follows each #include, as the preprocessor would see it."""
    text = file.read_text(encoding="utf-8-sig").replace("\\\n", "")
    text = COMMENT_OR_LITERAL.sub(lambda match: " " if match[1] else match[0], text)
    return [operand.strip() for operand in DIRECTIVE.findall(text)]


def fault_of(operand: str, folder: str, headers: set[str]) -> str | None:
    if not re.fullmatch(r'"[^"]+"|<[^>]+>', operand):
        return "is not a plain path"
    path = operand[1:-1]
    if {"", ".", ".."} & set(re.split(r"[/\\]", path)):
        return "is a relative or absolute path"
    if operand.startswith("<"):
        return "needs quotes" if path in headers else None
    if path not in headers:
        return "is not a path from cpp/src or cpp/include"
    target = path.rpartition("/")[0]
    if target == folder or RANKS.get(target, len(LAYERS)) < RANKS[folder]:
        return None
    return "is private" if folder == PUBLIC else f"is not in a layer before {folder}/"


def faults(cpp: Path) -> Iterator[str]:
    files = {}
    for root in (cpp / "include", cpp / "src"):
        for file in sorted(root.rglob("*")):
            folder = file.parent.relative_to(root).as_posix()
            if file.is_symlink():
                yield f"{file}: is a link"
            elif not file.is_file():
                continue
            elif folder not in RANKS or (folder == PUBLIC) != (root.name == "include"):
                yield f"{file}: its folder is not in LAYERS"
            else:
                files[file] = folder
    for folder in sorted(RANKS.keys() - files.values()):
        yield f"{folder}/ is in LAYERS, but has no files"
    headers = {f"{folder}/{file.name}" for file, folder in files.items()}
    for file, folder in files.items():
        for operand in includes(file):
            if fault := fault_of(operand, folder, headers):
                yield f"{file}: #include {operand} {fault}"


if __name__ == "__main__":
    default = Path(__file__).resolve().parents[1] / "cpp"
    if found := list(faults(Path(sys.argv[1]) if sys.argv[1:] else default)):
        sys.exit("\n".join(found))
    print(f"The includes respect {len(LAYERS)} layers")

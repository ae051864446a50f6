"""Run the manual's Python and C++ blocks.

A page's Python blocks run in order and share their names, in a process and an empty folder of
their own. Each C++ block is a whole program. A block with "GPU" in its title runs only with --gpu,
and one with "downloads", which reads files that the user fetched, never. The syntax of both is
always checked.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

# Imported before the forks, so that all pages share the cost.
from sklearn.exceptions import ConvergenceWarning

from fairmargin import FairnessWarning
from pages import Block, blocks, manual


def run_python(page: Path, block: Block, names: dict[str, object], gpu: bool) -> None:
    # The blank lines make a traceback point into the page.
    code = compile("\n" * block.line + block.code, page, "exec")
    if "downloads" not in block.marks and (gpu or "GPU" not in block.marks):
        exec(code, names)


def run_cpp(page: Path, block: Block, prefix: Path) -> None:
    Path("block.cpp").write_text(f'#line {block.line + 1} "{page}"\n{block.code}', encoding="utf-8")
    [library] = prefix.glob("lib*/**/libfairmargin_core.a")
    flags = ["-std=c++20", "-pthread", f"-I{prefix / 'include'}"]
    subprocess.run(["c++", *flags, "block.cpp", library, "-o", "block"], check=True)
    subprocess.run(["./block"], check=True)


def run_page(page: Path, folder: str, gpu: bool, prefix: Path | None) -> None:
    os.chdir(folder)
    os.environ.pop("FAIRMARGIN_DATA", None)
    os.environ["MPLBACKEND"] = "agg"
    sys.stdout = open(os.devnull, "w", encoding="utf-8")  # noqa: SIM115
    for category in (FairnessWarning, ConvergenceWarning):
        warnings.simplefilter("error", category)
    names: dict[str, object] = {"__name__": "__main__"}
    for block in blocks(page):
        if block.language == "python":
            run_python(page, block, names, gpu)
        elif block.language == "cpp" and prefix:
            run_cpp(page, block, prefix)


def passes(page: Path, gpu: bool, prefix: Path | None) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        context = multiprocessing.get_context("fork")
        process = context.Process(target=run_page, args=(page, folder, gpu, prefix))
        process.start()
        process.join()
    return process.exitcode == 0


def cpu_seconds_of_children() -> float:
    times = os.times()
    return times.children_user + times.children_system


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="*", type=Path, default=manual(), help="by default, all")
    parser.add_argument("--gpu", action="store_true", help="also run the blocks that need a GPU")
    parser.add_argument("--prefix", type=Path, help="the installed C++ library, for C++ blocks")
    options = parser.parse_args()
    prefix = options.prefix and options.prefix.resolve()

    languages = {"python", "cpp"} if prefix else {"python"}
    failed = []
    for page in options.pages:
        if any(block.language in languages for block in blocks(page)):
            start = cpu_seconds_of_children()
            if not passes(page.resolve(), options.gpu, prefix):
                failed.append(page.name)
            print(f"{page.name:20}{cpu_seconds_of_children() - start:5.1f} CPU s", flush=True)
    if failed:
        sys.exit(f"A block failed in: {', '.join(failed)}")


if __name__ == "__main__":
    main()

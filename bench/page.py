"""Regenerates the tables of the benchmark pages. Run it on an idle machine: it takes two hours.

Each table stands between two comments, of which the first holds the command that prints it.
"""

from __future__ import annotations

import argparse
import re
import shlex
import subprocess
import sys
from pathlib import Path

PAGES = sorted((Path(__file__).resolve().parents[1] / "docs").glob("benchmarks*.md"))
BLOCK = re.compile(
    r"^<!-- (bench\.\w+\.(\w+)[^\n]*) -->\n.*?^<!-- end -->$", re.MULTILINE | re.DOTALL
)


def measure(command: str) -> str:
    """Return a block with fresh figures."""
    line = [sys.executable, "-m", *shlex.split(command)]
    printed = subprocess.run(line, stdout=subprocess.PIPE, text=True, check=True).stdout
    return f"<!-- {command} -->\n{printed.strip()}\n\n<!-- end -->"


def main() -> None:
    blocks = [(path, *block) for path in PAGES for block in BLOCK.findall(path.read_text("utf-8"))]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=sorted({name for *_, name in blocks}))
    only = parser.parse_args().only
    for path, command, name in blocks:
        if only and name not in only:
            continue
        print(command, flush=True)
        fresh, page = measure(command), path.read_text(encoding="utf-8")
        old = next(block[0] for block in BLOCK.finditer(page) if block[1] == command)
        path.write_text(page.replace(old, fresh), encoding="utf-8")


if __name__ == "__main__":
    main()

"""Turns a CasADi function into machine code, kept in the user's cache folder."""

from __future__ import annotations

import hashlib
import logging
import os
import platform
import re
import shlex
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import casadi as ca

_FLAGS = ("-O2", "-fno-math-errno", "-fno-semantic-interposition", "-fPIC", "-shared")
_PRELUDE = """\
#include <math.h>
static inline double least(double a, double b) { return a < b || b != b ? a : b; }
static inline double most(double a, double b) { return a > b || b != b ? a : b; }
#define fmin least
#define fmax most
"""
"""The same results as the library's own, whose every call spills all the registers."""

_log = logging.getLogger(__name__)


def cache_folder() -> Path:
    """Return where compiled functions are kept. Deleting it only costs a rebuild."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ferro_learn"


def compile_function(function: ca.Function) -> ca.Function | None:
    """Return `function` as compiled C; or None, with a warning, if it cannot be built."""
    return load_library(name) if (name := build_library(function)) else None


def load_library(name: str) -> ca.Function:
    """Open what `build_library` named. It takes under a millisecond, and stays in the cache."""
    if not (match := re.fullmatch(r"(\w+)-[0-9a-f]+", name)):
        raise ValueError(f"{name!r} is no library's name")
    return ca.external(match[1], str(cache_folder() / f"{name}.so"))


def build_library(function: ca.Function, *, warn: bool = True) -> str | None:
    """Compile `function`, and return its name in the cache; or None, with a warning."""
    generator = ca.CodeGenerator("generated.c")
    generator.add(function)
    source, instructions = _PRELUDE + generator.dump(), _instruction_sets()
    # The cache folder may travel to another processor, so the key names this one.
    flags = (*_FLAGS, "-march=native") if instructions else _FLAGS
    key = _digest(f"{source}{flags}{platform.machine()}{instructions}".encode())[:20]
    library = cache_folder() / f"{function.name()}-{key}.so"
    try:
        if not _is_intact(library):
            _build(source, flags, library)
        load_library(library.stem)  # A folder may forbid running what is in it.
        return library.stem
    except (OSError, RuntimeError, subprocess.CalledProcessError) as error:
        _log.log(
            logging.WARNING if warn else logging.DEBUG,
            "The solver could not be compiled (%s), so it runs interpreted, at 50 Hz at most. "
            "Install a C compiler, or name one in CC, and make sure that %s is writable.",
            error,
            library.parent,
        )
        return None


def _instruction_sets() -> str:
    """Return what this processor can run, on x86 Linux; else nothing."""
    with suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        return next((line for line in lines if line.startswith("flags") and "sse2" in line), "")
    return ""


def _is_intact(library: Path) -> bool:
    """Check a cached library, because loading one that a power cut truncated kills the process."""
    try:
        return library.with_suffix(".sha256").read_bytes() == _digest(library.read_bytes()).encode()
    except OSError:
        return False


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _build(source: str, flags: tuple[str, ...], library: Path) -> None:
    library.parent.mkdir(parents=True, exist_ok=True)
    compiler = shlex.split(os.environ.get("CC") or "cc")
    # Built aside and then renamed, so that processes which start together do not collide.
    with tempfile.TemporaryDirectory(dir=library.parent) as folder:
        code, built = Path(folder, "generated.c"), Path(folder, "generated.so")
        code.write_text(source)
        command = [*compiler, *flags, str(code), "-o", str(built), "-lm"]
        subprocess.run(command, check=True, capture_output=True)
        library.with_suffix(".sha256").write_text(_digest(built.read_bytes()))
        built.replace(library)

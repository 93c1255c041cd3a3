"""Finds the files that are installed beside the code: `config/` and `launch/`."""

from __future__ import annotations

from pathlib import Path


def share_folder() -> Path:
    """The folder that holds `config/` and `launch/`, under pip, colcon or in a checkout.

    The ament index cannot answer this, as a plain pip install has none.
    """
    package = Path(__file__).absolute().parents[1]
    if (package.parent / "package.xml").is_file():
        return package.parent
    for prefix in package.parents:
        share = prefix / "share" / package.name
        if (share / "config").is_dir():
            return share
    raise FileNotFoundError(f"no share/{package.name} above {package}; install the package again")

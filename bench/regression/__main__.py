"""Record what the product decides and fits, or compare this tree with a recording.

    python -m bench.regression record [--tree OTHER_CHECKOUT]
    python -m bench.regression compare [--only sim/skid optiodom]

`compare` lists each value that differs beyond its interval, and then exits with status 1.
"""

from __future__ import annotations

import argparse
import json
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from bench.cache import CACHE, REPOSITORY
from bench.product import Product
from bench.regression.cases import measure

VERDICTS = AGREES, WITHIN, DIFFERS = "agree", "differ within their interval", "differ"


def verdict(name: str, old: list[Any] | None, new: list[Any] | None) -> str:
    """Judge one value, given with its interval. None is a value that was not found."""
    if "share of" in name:  # A state that never occurs has a share of zero.
        old, new = old or [0.0, 0.0], new or [0.0, 0.0]
    if old is None or new is None:
        return DIFFERS
    if isinstance(old[0], str) or old[1] is None:
        return AGREES if old[0] == new[0] else DIFFERS if old[1] is None else WITHIN
    gap = abs(new[0] - old[0])
    return (
        AGREES if gap <= 1e-6 * abs(old[0]) else WITHIN if gap <= max(old[1], new[1]) else DIFFERS
    )


def spell(value: list[Any] | None) -> str:
    if value is None:
        return "none"
    return f"{value[0]:.4g} ± {value[1]:.2g}" if value[1] else repr(value[0])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("action", choices=("record", "compare"))
    parser.add_argument("--name", default="baseline", help="of the recording")
    parser.add_argument("--tree", type=Path, default=REPOSITORY, help="the checkout to measure")
    parser.add_argument("--only", nargs="+", default=[], help="parts of the cases' names")
    args = parser.parse_args()
    file = CACHE / "regression" / f"{args.name}.json"
    recorded = json.loads(file.read_text()) if file.exists() else {}
    if args.action == "compare" and not recorded:
        parser.error(f"{file} does not exist. Record it first.")
    total: Counter[str] = Counter()
    for case, values, seconds in measure(Product(args.tree), args.only):
        if args.action == "record":
            recorded[case] = {"values": values, "seconds": seconds}
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(json.dumps(recorded, indent=1))
            print(f"{case}: {len(values)} values, {seconds:.1f} s", flush=True)
            continue
        then = recorded.get(case, {"values": {}, "seconds": 0.0})
        old = then["values"]
        verdicts = {name: verdict(name, old.get(name), values.get(name)) for name in old | values}
        total += (counts := Counter(verdicts.values()))
        tally = ", ".join(f"{counts[each]} {each}" for each in VERDICTS if counts[each])
        print(f"{case}: {tally}; {seconds:.1f} s against {then['seconds']:.1f}", flush=True)
        for name in (name for name, each in verdicts.items() if each == DIFFERS):
            print(f"    {name}: {spell(old.get(name))} -> {spell(values.get(name))}")
    print(", ".join(f"{total[each]} {each}" for each in VERDICTS) if total else f"Wrote {file}.")
    sys.exit(bool(total[DIFFERS]))


if __name__ == "__main__":
    main()

"""Measure Baton against its targets, and print a Markdown table."""

import sys
from argparse import ArgumentParser
from collections.abc import Callable, Iterator

from benchmarks import (
    chain,
    fan_out,
    install,
    language,
    origin,
    output,
    reading,
    startup,
    stats,
    waking,
    workspaces,
)
from benchmarks.lab import Lab, LabOptions, NotDoneError, open_lab
from benchmarks.table import HEAD, Row

CASES: dict[str, Callable[[Lab], Iterator[Row]]] = {
    "startup": startup.one_step,
    "chain": chain.further_steps,
    "long-chain": chain.growth,
    "checkout": workspaces.checkout_step,
    "new": workspaces.new_step,
    "origin": origin.growth,
    "install": install.from_warm_cache,
    "flood": output.flood,
    "masking": output.masking,
    "check": language.check,
    "reading": reading.growth,
    "waking": waking.idle,
    "stats": stats.remote,
    "engine": fan_out.engine_alone,
    "merge": fan_out.merge,
    "items": fan_out.through_ci,
}


def main() -> int:
    parser = ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("cases", metavar="CASE", nargs="*", help=f"of {', '.join(CASES)}")
    parser.add_argument("--cpu", action="store_true", help="compare CPU time, on a busy machine")
    parser.add_argument("--toy", action="store_true", help="tiny sizes, to see that it all works")
    parser.add_argument("--once", action="store_true", help="one round of each, for a first look")
    options = parser.parse_args()
    if unknown := [name for name in options.cases if name not in CASES]:
        parser.error(f"there is no case {unknown[0]!r}; choose from {', '.join(CASES)}")

    status = 0
    with open_lab(LabOptions(options.toy, options.cpu, options.once)) as lab:
        print(lab.describe(), HEAD, sep="\n\n", flush=True)
        for name in options.cases or CASES:
            try:
                with lab.cleared_afterwards():
                    for row in CASES[name](lab):
                        print(row.markdown(name), flush=True)
            except NotDoneError as error:
                print(f"{name} could not be measured: {error}", file=sys.stderr)
                status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())

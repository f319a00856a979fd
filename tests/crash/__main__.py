"""Run crash trials by seed, and print statistics. See docs/reference/crashes.md."""

import sys
from argparse import ArgumentParser
from collections import Counter
from contextlib import suppress
from pathlib import Path

from tests.crash import machine
from tests.crash.features import draw_features
from tests.crash.trial import Outcome, reference, trial, workers


def main() -> int:
    parser = ArgumentParser("python -m tests.crash", description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument(
        "last", type=int, nargs="?", help="if omitted, run the first seed and print its log"
    )
    parser.add_argument("--times", type=int, default=1, help="for each seed, to catch a race")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--stories", type=Path, help="a folder for the logs of failed trials")
    options = parser.parse_args()
    last = options.first if options.last is None else options.last
    seeds = [seed for seed in range(options.first, last + 1) for _ in range(options.times)]
    machine.set_apart()
    for setup in {draw_features(seed).setup for seed in seeds}:  # once, before the workers fork
        with suppress(AssertionError):  # the trials of that setup report the failure
            reference(setup)
    outcomes = []
    with workers(min(options.workers, len(seeds))) as pool:
        for outcome in pool.map(trial, seeds):
            outcomes.append(outcome)
            if len(seeds) == 1:
                print(outcome.transcript)
            print_outcome(outcome, options.stories)
    print_statistics(outcomes)
    return any(outcome.problems for outcome in outcomes)


def print_outcome(outcome: Outcome, stories: Path | None) -> None:
    faults = "; ".join(f"{s.what} at {s.turn} {s.label}, {s.then}" for s in outcome.strikes)
    verdict = "FAILED" if outcome.problems else "ok"
    print(f"{outcome.seed} {verdict} {', '.join(outcome.features)}: {faults}", flush=True)
    for problem in outcome.problems[:3]:
        print(f"    {problem}", flush=True)
    if outcome.problems and stories:
        stories.mkdir(parents=True, exist_ok=True)
        transcript = "\n".join([outcome.transcript, *outcome.problems])
        (stories / f"{outcome.seed}.txt").write_text(transcript)


def print_statistics(outcomes: list[Outcome]) -> None:
    strikes = [strike for outcome in outcomes for strike in outcome.strikes]
    failed = [outcome.seed for outcome in outcomes if outcome.problems]
    print(f"\n{len(outcomes) - len(failed)} of {len(outcomes)} trials passed. Failed: {failed}")
    print(f"{len(strikes)} faults; {sum(each.repeated for each in outcomes)} steps started again")
    print(f"{sum(each.seconds for each in outcomes) / len(outcomes):.1f} CPU seconds a trial")
    distributions = {
        "Trials by feature": (name for outcome in outcomes for name in outcome.features),
        "Faults in a trial": (len(outcome.strikes) for outcome in outcomes),
        "Fault": (strike.what for strike in strikes),
        "Driver": (strike.turn for strike in strikes),
        "Tenth of the run": (int(strike.progress * 10) + 1 for strike in strikes),
        "Kind of point": (strike.kind for strike in strikes),
        "Point": (f"{strike.kind} {strike.label}" for strike in strikes),
        "Then": (strike.then for strike in strikes),
    }
    for title, values in distributions.items():
        counts = sorted(Counter(values).items())
        print(f"{title}: {'; '.join(f'{value}: {count}' for value, count in counts)}")


if __name__ == "__main__":
    sys.exit(main())

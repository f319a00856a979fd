"""Run the simulation of waiting runs by seed. See docs/reference/crashes.md."""

import sys
from argparse import ArgumentParser
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.living.trial import TIERS, Verdict, trial
from tests.rigs import environment


def main() -> int:
    parser = ArgumentParser("python -m tests.living", description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument(
        "last", type=int, nargs="?", help="if omitted, run the first seed and print its log"
    )
    parser.add_argument("--tier", choices=TIERS, default="fast")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--stories", type=Path, help="a folder for the logs of failed trials")
    options = parser.parse_args()
    seeds = range(options.first, (options.first if options.last is None else options.last) + 1)
    if not seeds or options.workers < 1:
        parser.error("give the lower seed first, and at least one worker")
    verdicts = []
    with TemporaryDirectory() as scratch:
        path = environment.search_path(Path(scratch, "path"))
        with (
            environment.only(environment.clean_environment(Path(scratch), path)),
            ProcessPoolExecutor(min(options.workers, len(seeds)), get_context("fork")) as pool,
        ):
            for verdict in pool.map(partial(trial, tier=options.tier), seeds):
                if options.last is None:
                    print(verdict.transcript)
                print_verdict(verdict, options.stories)
                verdicts.append(verdict._replace(transcript=""))
    print_totals(verdicts)
    return any(verdict.problems for verdict in verdicts)


def print_verdict(verdict: Verdict, stories: Path | None) -> None:
    counts, word = verdict.counts, "FAILED" if verdict.problems else "ok"
    summary = f"{counts['jobs']} jobs, {counts['kill']} killed"
    print(f"{verdict.seed} {word} {', '.join(verdict.features)}: {summary}", flush=True)
    for problem in verdict.problems[:3]:
        print(f"    {problem}", flush=True)
    if verdict.problems and stories:
        stories.mkdir(parents=True, exist_ok=True)
        story = "\n".join([verdict.transcript, *verdict.problems])
        (stories / f"{verdict.seed}.txt").write_text(story)


def print_totals(verdicts: list[Verdict]) -> None:
    failed = [verdict.seed for verdict in verdicts if verdict.problems]
    print(f"\n{len(verdicts) - len(failed)} of {len(verdicts)} trials passed. Failed: {failed}")
    print(f"{sum(each.seconds for each in verdicts) / len(verdicts):.1f} CPU seconds a trial")
    print(f"The longest had {max(each.counts['jobs'] for each in verdicts)} jobs")
    totals = {
        "Trials by feature": Counter(name for each in verdicts for name in each.features),
        "In all": sum((each.counts for each in verdicts), Counter()),
    }
    for title, counts in totals.items():
        print(f"{title}: {'; '.join(f'{name}: {n}' for name, n in sorted(counts.items()))}")


if __name__ == "__main__":
    sys.exit(main())

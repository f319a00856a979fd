"""`baton conformance`."""

from argparse import Namespace
from collections import Counter
from pathlib import Path
from textwrap import indent

from runner.cli.console import Console
from runner.conformance.run_scenario import anchored, put_through
from runner.conformance.scenarios import SCENARIOS
from runner.errors import Exit


async def main(options: Namespace, console: Console) -> int:
    command = anchored(options.driver, Path.cwd())
    results = []
    for scenario in SCENARIOS:
        verdict = await put_through(scenario, command, console.env)
        notes = [console.masker.text(note) for note in verdict.notes]
        results.append(verdict._replace(notes=notes))
        if not console.as_json:
            heading = f"{verdict.result:9}{scenario.name}: {scenario.shows}"
            console.show("\n".join([heading, *(indent(note, " " * 11) for note in notes)]))
    counts = Counter(verdict.result for verdict in results)
    if console.as_json:
        scenarios = [verdict._asdict() for verdict in results]
        console.data({"passed": not counts["failed"], "scenarios": scenarios})
    else:
        console.show(", ".join(f"{count} {result}" for result, count in counts.items()) + ".")
    return Exit.FAILED if counts["failed"] else Exit.OK

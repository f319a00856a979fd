"""`baton conformance`: test an outside driver against every scenario."""

from argparse import Namespace
from collections import Counter
from pathlib import Path
from textwrap import indent

from runner.cli.console import Console
from runner.conformance.run_scenario import run_scenario, with_absolute_paths
from runner.conformance.scenarios import SCENARIOS
from runner.errors import Exit


async def main(options: Namespace, console: Console) -> int:
    command = with_absolute_paths(options.driver, Path.cwd())
    results = []
    for scenario in SCENARIOS:
        verdict = await run_scenario(scenario, command, console.env)
        notes = [console.masker.text(note) for note in verdict.notes]
        results.append(verdict._replace(notes=notes))
        if not console.as_json:
            heading = f"{verdict.result:9}{scenario.name}: {scenario.shows}"
            console.show("\n".join([heading, *(indent(note, " " * 11) for note in notes)]))
    counts = Counter(verdict.result for verdict in results)
    data = {"passed": not counts["failed"], "scenarios": [each._asdict() for each in results]}
    console.result(data, ", ".join(f"{count} {result}" for result, count in counts.items()) + ".")
    return Exit.FAILED if counts["failed"] else Exit.OK

"""`baton test`: play the project's cases as dry runs, or write a case from a real run."""

from argparse import Namespace
from pathlib import Path

from runner.cases.report import report_data, report_text
from runner.cases.suite import choose, read_suite, run_suite
from runner.cli.common import load_secrets, open_project
from runner.cli.console import Console
from runner.errors import BatonError, Code, Exit
from runner.project.project import Project


async def main(options: Namespace, console: Console) -> int:
    if options.source and (options.names or options.cases):
        message = "--from tests only the case that it writes, so it takes no NAME, FILE or --case."
        raise BatonError(Code.INVALID_USAGE, message)
    project = await open_project(options, console)
    written, notes = None, list[str]()
    if options.source:
        written, notes = await _write_case(project, options.source, console)
    else:
        load_secrets(project, console)
    pulled = project.pull()
    names = [str(project.root / written)] if written else options.names
    files = choose(project, pulled, read_suite(project, pulled), names)
    is_all = not (names or options.cases)
    suite = run_suite(files, options.cases, list(pulled.workflows) if is_all else ())
    report = report_data(
        suite._replace(unreached={}) if written else suite, console.masker.for_logs
    )
    if options.junit:
        from runner.cases.junit import junit_xml

        Path(options.junit).parent.mkdir(parents=True, exist_ok=True)
        Path(options.junit).write_bytes(junit_xml(report))
    if written:
        report |= {"written": written, "notes": console.masker.json(notes)}
    console.result(report, lambda: "\n".join([*report.get("notes", ()), report_text(report)]))
    return Exit.FAILED if suite.has_failed else Exit.OK


async def _write_case(project: Project, name: str, console: Console) -> tuple[str, list[str]]:
    from runner.cases.from_run import case_from_run, save_case
    from runner.language.pinned import changed_files
    from runner.project.open_run import open_run
    from runner.project.runs import Purpose

    async with open_run(project, name, Purpose.READ) as found:
        load_secrets(project, console, found.run)
        text, notes = case_from_run(found.store.lines(), console.masker)
        path = project.files.shown(save_case(project, found.run, text))
        if changed := changed_files(found.run.definitions, project.files):
            notes.append(f"Changed since that run: {', '.join(changed)}.")
    first = f"Wrote {path}. It holds the run's inputs and outputs, so read it before you commit it."
    return path, [first, *notes]

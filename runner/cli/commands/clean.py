"""`baton clean`."""

from argparse import Namespace

from runner.cli.common import learn_secrets, open_project
from runner.cli.console import Console
from runner.errors import Exit
from runner.project.clean import CleanOptions, clean


async def main(options: Namespace, console: Console) -> int:
    project = await open_project(options, console)
    if options.remote:  # a forge's token may be used
        learn_secrets(project, console)
    asked = CleanOptions(*(getattr(options, name) for name in CleanOptions._fields))
    removed, kept = await clean(project, asked)
    kept = {name: console.masker.text(why) for name, why in kept.items()}
    if console.as_json:
        rows = [{"name": name, "reason": why} for name, why in kept.items()]
        console.data({"removed": removed, "kept": rows})
        return Exit.OK
    remove, keep = ("Would remove", "Would keep") if asked.dry_run else ("Removed", "Kept")
    lines = [f"{remove} {name}" for name in removed]
    lines += [f"{keep} {name}: {why}" for name, why in kept.items()]
    if kept and not options.force:
        more = ", failed runs and unmerged branches" if options.remote else ""
        lines.append(f"With --force it also removes work that is not on origin{more}.")
    console.show("\n".join(lines) or "There is nothing to remove.")
    return Exit.OK

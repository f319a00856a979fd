"""`baton clean`: remove the worktrees, branches and run refs of finished runs."""

from argparse import Namespace

from runner.cli.common import load_secrets, open_project
from runner.cli.console import Console
from runner.project.clean import CleanOptions, clean


async def main(options: Namespace, console: Console) -> None:
    project = await open_project(options, console)
    if options.remote:  # a forge's token may be used
        load_secrets(project, console)
    clean_options = CleanOptions(*(getattr(options, name) for name in CleanOptions._fields))
    removed, kept = await clean(project, clean_options)
    kept = {name: console.masker.text(why) for name, why in kept.items()}
    remove, keep = ("Would remove", "Would keep") if clean_options.dry_run else ("Removed", "Kept")
    lines = [f"{remove} {name}" for name in removed]
    lines += [f"{keep} {name}: {why}" for name, why in kept.items()]
    if kept and not options.force:
        more = ", failed runs and unmerged branches" if options.remote else ""
        lines.append(f"With --force it also removes work that is not on origin{more}.")
    rows = [{"name": name, "reason": why} for name, why in kept.items()]
    text = "\n".join(lines) or "There is nothing to remove."
    console.result({"removed": removed, "kept": rows}, text)

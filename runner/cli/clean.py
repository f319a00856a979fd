"""`baton clean`."""

from argparse import Namespace

from runner.cli.common import open_project
from runner.cli.console import Console
from runner.driver.cleaning import clean
from runner.errors import Exit


async def main(options: Namespace, console: Console) -> int:
    project = await open_project(options, console)
    removed, kept = await clean(project, options.run, force=options.force, remote=options.remote)
    kept = {name: console.masker.text(why) for name, why in kept.items()}
    if console.as_json:
        rows = [{"name": name, "reason": why} for name, why in kept.items()]
        console.data({"removed": removed, "kept": rows})
        return Exit.OK
    lines = [f"Removed {name}" for name in removed]
    lines += [f"Kept {name}: {why}" for name, why in kept.items()]
    if kept and not options.force:
        lines.append("`baton clean --force` also removes work that is on no branch of origin's.")
    console.show("\n".join(lines) or "There is nothing to remove.")
    return Exit.OK

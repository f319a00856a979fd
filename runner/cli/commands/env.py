"""`baton env`."""

import logging
import sys
from argparse import Namespace
from getpass import getpass

from runner.cli.common import learn_secrets, open_project
from runner.cli.console import Console
from runner.errors import BatonError, Code, Exit
from runner.language.config import read_secrets, read_variables
from runner.project.project import Project
from runner.secrets.detection import detect_secrets
from runner.views.table import table

logger = logging.getLogger(__name__)


async def main(options: Namespace, console: Console) -> int:
    if (options.key is None) != (options.action == "list"):
        raise BatonError(Code.INVALID_USAGE, "Use `env set KEY`, `env unset KEY` or `env list`.")
    project = await open_project(options, console)
    if options.action == "list":
        _list(project, console)
        return Exit.OK
    if options.action == "set":
        value = _read_value()
        project.keyring.set(options.key, value)
        changed, said = True, f"Stored {options.key} in the keyring, for this repository."
        guessed = any(
            not each.logs_only for each in detect_secrets(options.key, value, project.root)
        )
        if not (guessed or options.key in read_secrets(project.files)):
            logger.warning(
                f"{options.key} is not masked until you declare it in "
                f"{project.folder_name}/env/secrets.yaml, except perhaps in logs."
            )
    else:
        changed = project.keyring.unset(options.key)
        said = f"Removed {options.key}." if changed else f"The keyring has no {options.key}."
    if console.as_json:
        console.data({"key": options.key, "changed": changed})
    else:
        console.show(console.masker.text(said))
    return Exit.OK


def _read_value() -> str:
    try:
        if sys.stdin.isatty():
            return getpass("Value (hidden): ")
        return sys.stdin.buffer.read().decode("utf-8-sig").removesuffix("\n").removesuffix("\r")
    except EOFError:
        return ""
    except UnicodeError:
        message = "The value is not UTF-8 text. Store a binary key in base64."
        raise BatonError(Code.INVALID_USAGE, message) from None


def _list(project: Project, console: Console) -> None:
    secrets = learn_secrets(project, console)
    for warning in secrets.warnings:
        logger.warning(warning)
    names = sorted({*secrets.declared, *project.keyring.names(), *read_variables(project.files)})
    if console.as_json:
        rows = [
            {"key": k, "declared": k in secrets.declared, "source": secrets.source(k)}
            for k in names
        ]
        console.data({"keys": rows})
    elif names:
        cells = [
            (k, "yes" * (k in secrets.declared), secrets.source(k) or "not set") for k in names
        ]
        console.show("\n".join(table(("KEY", "SECRET", "SOURCE"), cells)))
    else:
        console.show(f"No keys. Declare them in {project.folder_name}/env/secrets.yaml.")

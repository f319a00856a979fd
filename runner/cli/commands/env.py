"""`baton env`: set, unset or list the repository's secrets in the system keyring."""

import logging
import sys
from argparse import Namespace
from getpass import getpass

from runner.cli.common import load_secrets, open_project
from runner.cli.console import Console
from runner.errors import BatonError, Code
from runner.language.config import read_secrets, read_variables
from runner.project.project import Project
from runner.secrets.detection import detect_secrets
from runner.views.table import table

logger = logging.getLogger(__name__)


async def main(options: Namespace, console: Console) -> None:
    if (options.key is None) != (options.action == "list"):
        raise BatonError(Code.INVALID_USAGE, "Use `env set KEY`, `env unset KEY` or `env list`.")
    project = await open_project(options, console)
    if options.action == "list":
        _list(project, console)
        return
    if options.action == "set":
        value = _read_value()
        project.keyring.set(options.key, value)
        changed, message = True, f"Stored {options.key} in the keyring, for this repository."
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
        message = f"Removed {options.key}." if changed else f"The keyring has no {options.key}."
    console.result({"key": options.key, "changed": changed}, console.masker.text(message))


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
    secrets = load_secrets(project, console)
    for warning in secrets.warnings:
        logger.warning(warning)
    names = sorted({*secrets.declared, *project.keyring.names(), *read_variables(project.files)})
    rows = [
        {"key": n, "declared": n in secrets.declared, "source": secrets.source(n)} for n in names
    ]
    cells = [(n, "yes" * (n in secrets.declared), secrets.source(n) or "not set") for n in names]
    empty = f"No secrets. Declare them in {project.folder_name}/env/secrets.yaml."
    text = "\n".join(table(("KEY", "SECRET", "SOURCE"), cells)) if names else empty
    console.result({"keys": rows}, text)

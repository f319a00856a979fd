"""Define every command and its arguments. A command's module is imported only when it runs."""

from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NoReturn

from providers.registry import PROVIDERS, forge_names
from runner import __version__
from runner.ci.input_types import duration, positive
from runner.cli.ci_options import add_group, from_environment
from runner.errors import BatonError, Code

PROTOCOL_COMMANDS = frozenset({"start", "next", "report", "respond"})  # these always print JSON

_Add = Callable[[ArgumentParser], object]


class _ArgumentParser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise BatonError(Code.INVALID_USAGE, f"{message}. See `{self.prog} --help`.")


def _argument(*names: str, **settings: Any) -> _Add:
    return lambda parser: parser.add_argument(*names, **settings)


_json = _argument("--json", action="store_true", help="print the result as one JSON object")
_version = _argument("--version", action="version", version=f"baton {__version__}")
_name = _argument("name", metavar="NAME", help="a workflow in .baton/workflows, or its alias")
_run = _argument("run", metavar="RUN", help="a run's id, a unique prefix of it, or `last`")
_name_or_run = _argument("name", metavar="NAME|RUN", help="a workflow, or a run")
_step = _argument("step", metavar="STEP", nargs="?", help="a step's path")
_RETRY_HELP = (
    "a step that stopped, is leased or is parked at a quota; an answered gate; a step that lost "
    "its built files or wrote to the run folder; or, once `finally` has run, a command that a "
    "stopped step depends on, unless it is `once`. By default, all that failed the run"
)
_step_to_retry = _argument("step", metavar="STEP", nargs="?", help=_RETRY_HELP)
_from = _argument("--from", dest="source", metavar="DIR", help="a downloaded handoff")
_PAYLOAD_HELP = "the JSON payload, or - to read it from standard input"
_payload = _argument("--json", dest="payload", metavar="PAYLOAD", required=True, help=_PAYLOAD_HELP)
_DRIVER_HELP = "after `--`: the driver, which gets a run's id as its last argument"
_driver = _argument("driver", metavar="COMMAND", nargs="+", help=_DRIVER_HELP)
_post = _argument(
    "--post", action="store_true", help="send posts to the forge, not just print them"
)
_watch = _argument(
    "--watch", action="store_true", help="when the run parks, stay and go on as soon as it can"
)
_CONFIRMED_HELP = "from a coding agent: the user agrees to run a workflow that has `invoke: ask`"
_confirmed = _argument("--confirmed", action="store_true", help=_CONFIRMED_HELP)
_DIRTY_HELP = "start from your uncommitted edits, as a commit on top of HEAD that is never pushed"
_dirty = _argument("--dirty", action="store_true", help=_DIRTY_HELP)
_starting = partial(add_group, group="starting")
_driving = partial(add_group, group="driving")


def _job(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", nargs="?", help="the workflow to resume or start")
    add_group(parser, "this job")
    parser.set_defaults(push=True)


def _pipelines(parser: ArgumentParser) -> None:
    add = parser.add_argument
    parser.set_defaults(forges=[])
    for kind, provider in PROVIDERS.items():
        text = f"write pipelines for {provider.name}"
        add(f"--{kind}", dest="forges", action="append_const", const=kind, help=text)
    add("--source", metavar="URL#REF", help="where Baton is hosted; saved in config.yaml")


def _add(parser: ArgumentParser) -> None:
    name = "a recipe, or GIT-URL#REF/PATH; with none, list the recipes"
    parser.add_argument("name", metavar="NAME", nargs="?", help=name)
    update = "merge in what has changed in workflows from other repositories"
    parser.add_argument("--update", action="store_true", help=update)


def _sync(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--check", action="store_true", help="write nothing, and fail if a file is stale")
    add("--webhook", action="store_true", help="also create the webhook, if the forge needs one")


def _dry_run(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("dry run").add_argument
    add("--dry-run", action="store_true", help="show the plan; run and store nothing")
    assume = "a step's outputs, its failure or a gate's answer; repeatable"
    add("--assume", metavar="PATH=JSON|failed", action="append", default=[], help=assume)
    pipeline = f"show which job of this {forge_names()} file takes which step; repeatable"
    add("--pipeline", metavar="FILE", action="append", default=[], help=pipeline)


def _test(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "names",
        metavar="NAME|FILE",
        nargs="*",
        help="a workflow or a file of cases; by default, all",
    )
    case = "only the cases with this in their name; repeatable"
    add("--case", dest="cases", metavar="TEXT", action="append", default=[], help=case)
    add("--junit", metavar="FILE", help="also write a JUnit XML report")
    add("--from", dest="source", metavar="RUN", help="write a case from this run, and test it")


def _event(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("event").add_argument
    event = "read `event` from an issue or pull request, or from a YAML or JSON file"
    add("--event", metavar="NUMBER|@FILE", help=event)
    text = "with --event, act as if a comment had this text after its command"
    add("--event-text", metavar="TEXT", help=text)


def _rerun(parser: ArgumentParser) -> None:
    add = parser.add_argument
    steps: dict[str, Any] = {"metavar": "STEP", "action": "append", "default": []}
    add(
        "--from", dest="start_from", help="also run this step and what follows; repeatable", **steps
    )
    add("--repeat", help="repeat this `once` step, post or delivery; repeatable", **steps)
    add("--dry-run", action="store_true", help="only say what would be kept")


def _respond(parser: ArgumentParser) -> None:
    parser.add_argument("step", metavar="STEP", help="the gate's path")
    parser.add_argument("choice", metavar="CHOICE", help="`yes`, `no`, or one of its options")
    parser.add_argument("--note", metavar="TEXT", help="later steps read it as steps.ID.note")
    parser.add_argument("--pass", dest="number", metavar="N", type=positive, help="only this pass")


def _apply(parser: ArgumentParser) -> None:
    protected = "also take changes to hooks, CI files and agents' configuration"
    parser.add_argument("--allow-protected", action="store_true", help=protected)
    parser.add_argument("--dry-run", action="store_true", help="only say what would be applied")


def _skill(parser: ArgumentParser) -> None:
    check = "write nothing, and fail if a skill is stale"
    parser.add_argument("--check", action="store_true", help=check)


def _turn(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("action", metavar="ACTION", help="`start`, `next`, `done`, `fail` or `answer`")
    add("name", metavar="NAME|RUN", help="the workflow to start, or the run")
    add("id", metavar="ID", nargs="?", help="the task or question, as its turn names it")
    add("--result", metavar="TEXT", help="the task's answer, why it failed, or the user's choice")
    add("--result-file", metavar="FILE", help="read the result from a file, or from - for stdin")
    add("--note", metavar="TEXT", help="with `answer`: the user's note")
    wait = "the longest that the call waits for a turn (default 90s)"
    add("--wait", metavar="TIME", type=duration, default=90, help=wait)
    workers = "the most steps at once, tasks included"
    add("--max-parallel", dest="workers", metavar="N", type=positive, help=workers)


def _env(parser: ArgumentParser) -> None:
    parser.add_argument("action", choices=("set", "unset", "list"))
    parser.add_argument("key", metavar="KEY", nargs="?")


def _runs(parser: ArgumentParser) -> None:
    parser.add_argument("--remote", action="store_true", help="list the CI runs on origin instead")


def _stats(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("name", metavar="NAME", nargs="?", help="only the runs of this workflow")
    add("--remote", action="store_true", help="count CI's runs, from their records on origin")
    since = "only runs that ended within this time, as in 30d"
    add("--since", metavar="TIME", type=duration, help=since)
    by = "what each row is (default workflow)"
    add("--by", choices=("workflow", "step", "version", "model"), default="workflow", help=by)
    add("--page", action="store_true", help="print one HTML page, with charts and every grouping")


def _clean(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", nargs="?", help="by default, every finished run")
    force = "also remove unpushed work and, with --remote, failed runs and unmerged branches"
    parser.add_argument("--force", action="store_true", help=force)
    remote = "also remove merged or empty branches, and run refs, on origin"
    parser.add_argument("--remote", action="store_true", help=remote)
    age = "only runs that have not changed for this long, as in 30d"
    parser.add_argument("--older-than", metavar="TIME", type=duration, help=age)
    parser.add_argument("--dry-run", action="store_true", help="only list what would be removed")


COMMANDS: dict[str, tuple[str, tuple[_Add, ...]]] = {
    "init": ("Write first workflows, and their pipelines", (_pipelines, _json)),
    "add": ("Add a ready-made workflow, and its pipeline", (_add, _pipelines, _json)),
    "sync": ("Write the pipeline of each workflow that has `on`", (_pipelines, _sync, _json)),
    "skill": ("Write a coding agent's skill for each workflow that allows it", (_skill, _json)),
    "check": ("Check every workflow file", (_json,)),
    "test": ("Test workflows against their cases, running no step", (_test, _json)),
    "pull": ("Check, and save each workflow's last valid version", (_json,)),
    "run": (
        "Start a run and drive it here",
        (_name, _json, _post, _watch, _confirmed, _dirty, _starting, _event, _driving, _dry_run),
    ),
    "resume": ("Continue a run", (_run, _from, _json, _post, _watch, _confirmed, _driving)),
    "rerun": (
        "Run an edited workflow, keeping a run's unchanged steps",
        (_run, _rerun, _json, _post, _watch, _confirmed, _starting, _driving),
    ),
    "ci": ("Drive a run as one CI job", (_json, _confirmed, _starting, _driving, _job)),
    "runs": ("List this repository's runs", (_runs, _json)),
    "stats": ("Show what runs cost, and how they ended", (_stats, _json)),
    "status": ("Show a run's steps, branches and commit ranges", (_run, _json)),
    "logs": ("Print what a run's steps printed", (_run, _step, _json)),
    "diff": ("Print what a run's steps changed", (_run, _step, _json)),
    "apply": ("Merge a run's work into the current branch", (_run, _step, _apply, _json)),
    "graph": ("Print a workflow or a run as Mermaid", (_name_or_run, _json)),
    "page": ("Print a run as one HTML page", (_run, _json)),
    "respond": ("Answer a gate", (_run, _respond, _json)),
    "retry": ("Retry unsuccessful steps", (_run, _step_to_retry, _json, _confirmed)),
    "cancel": ("Stop a step, or the whole run", (_run, _step, _json)),
    "turn": (
        "Take a turn at a run, as a coding agent's session",
        (_turn, _json, _confirmed, _dirty, _starting, _event),
    ),
    "start": (
        "Create a run for an outside driver",
        (_name, _json, _confirmed, _dirty, _starting, _event),
    ),
    "next": ("Ask for a lease, as an outside driver", (_run, _payload)),
    "report": ("Report on a lease, as an outside driver", (_run, _payload)),
    "conformance": ("Check an outside driver", (_json, _driver)),
    "env": ("Set, unset or list secrets in the system keyring", (_env, _json)),
    "clean": ("Remove finished runs' worktrees and branches", (_clean, _json)),
    "schema": ("Print the JSON Schema of a workflow file", (_json,)),
    "doctor": ("Show what this machine can do", (_json,)),
}


def parse(arguments: list[str], env: Mapping[str, str]) -> Namespace:
    if arguments[:1] == ["help"]:
        arguments = [*arguments[1:2], "--help"]
    if arguments and arguments[0] in COMMANDS:
        name, rest = arguments[0], arguments[1:]
        return build_parser(name).parse_args(from_environment(env) + rest if name == "ci" else rest)
    parser = build_parser()
    if arguments and not arguments[0].startswith("-"):
        from difflib import get_close_matches

        near = " or ".join(get_close_matches(arguments[0], COMMANDS, 2))
        parser.error(f"There is no command {arguments[0]!r}{near and f'; did you mean {near}'}")
    options, rest = parser.parse_known_args(arguments)
    if command := next((word for word in rest if word in COMMANDS), None):
        parser.error(f"Options follow the command, as in `baton {command} {arguments[0]}`")
    if rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    return options


def build_parser(command: str = "") -> ArgumentParser:
    """Return the parser for `command`, or for plain `baton` if it is empty."""
    summary, adders = COMMANDS[command] if command else ("", (_version, _json))
    parser = _ArgumentParser(
        prog=f"baton {command}".strip(),
        usage=None if command else "baton [COMMAND] [OPTIONS]",
        description=f"{summary}." if command else _overview(),
        formatter_class=RawDescriptionHelpFormatter,
        allow_abbrev=False,  # or a later release's new option could break a script
    )
    parser.set_defaults(module=command or "plans")
    add_group(parser, "general")
    for add in adders:
        add(parser)
    return parser


def _overview() -> str:
    commands = "\n".join(f"  {name:<12} {text}" for name, (text, _) in COMMANDS.items())
    return (
        "Run a graph of shell commands and coding-agent prompts, here or in CI.\n"
        "With no command, check every workflow and show its plan. Options follow the command.\n\n"
        f"commands:\n{commands}\n\nTo begin: baton add"
    )

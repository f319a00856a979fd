"""Options that several commands share. Importing this must stay cheap: `--help` waits for it."""

from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction


def words(text: str) -> list[str]:
    return text.replace(",", " ").split()


def positive(text: str) -> int:
    if not (text.isdecimal() and len(text) < 10 and int(text)):
        raise ArgumentTypeError(f"expected a whole number from 1, not {text!r}")
    return int(text)


def duration(text: str) -> float:
    from runner.language.durations import parse_duration

    try:
        return parse_duration(text)
    except ValueError as error:
        raise ArgumentTypeError(str(error)) from None


def tool_names(text: str) -> dict[str, str]:
    pairs = [word.partition("=") for word in words(text)]
    if not all(name and tool for name, _, tool in pairs):
        raise ArgumentTypeError(f"expected NAME=TOOL, as in default=claude, not {text!r}")
    return {name: tool for name, _, tool in pairs}


def add_json(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON envelope")


def add_run(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run's id, a unique prefix of it, or `last`")


def add_optional_step(parser: ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("step", metavar="STEP", nargs="?", help="a step's path")


def add_starting(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("starting").add_argument
    add("--inputs", metavar="JSON|@FILE", help="the workflow's inputs, as JSON or YAML")
    add("--input", metavar="NAME=VALUE", action="append", default=[], help="one input; repeatable")
    add("--last-valid", action="store_true", help="use the kept copy of an invalid workflow")


def add_driving(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("driving").add_argument
    add("--max-parallel", metavar="N", type=positive, help="steps at once (default 4)")
    add("--tools", metavar="NAME=TOOL,…", type=tool_names, default={}, help="each agent's tool")
    add("--labels", metavar="A,B", type=words, default=[], help="what this machine offers")
    add("--only", metavar="GLOBS", type=words, help="take only steps whose paths match")
    add("--auto-approve", action="store_true", help="pass optional gates, and take defaults")
    add("--strict", action="store_true", help="hold a step whose limits cannot be enforced")
    unconfined = "run a step without the sandbox or network limit that cannot be had here"
    add("--best-effort", action="store_true", help=unconfined)
    add("--assets", metavar="DIR", help="more files to deliver into every worktree")
    add("--push", action=BooleanOptionalAction, help="push step branches to origin")

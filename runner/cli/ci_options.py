"""The options of `baton ci`, which the Action and the GitLab job give as BATON_INPUT_*."""

from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError
from collections import defaultdict
from collections.abc import Mapping
from string import Template

from runner.cli.options import duration, positive, words
from runner.errors import BatonError, Code

PREFIX = "BATON_INPUT_"
DEFAULT_SHARDS = 16

_VALUES = """
    inputs max-parallel tools labels only assets dir env state from run key max-duration respond
    note shard shards install artifact dotenv min-format
""".split()  # noqa: SIM905
_FLAGS = """
    last-valid auto-approve strict best-effort handoff park retry-failed scatter takeover
    allow-any-actor
""".split()  # noqa: SIM905
_ON_BY_DEFAULT = ("push", "setup", "checkpoint", "comment")


def add(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", nargs="?", help="the workflow to resume or start")
    option = parser.add_argument_group("this job").add_argument

    def flag(name: str, text: str) -> None:
        option(name, action="store_true", help=text)

    option("--env", metavar="A,B", type=words, default=[], help="the keys that it provides")
    flag("--no-setup", "it runs no setup, so steps that need it are held")
    option("--install", metavar="TOOLS", type=words, default=[], help="agent CLIs to install")
    flag("--handoff", "a later job continues, so an unfinished run is exit 0")
    flag("--park", "exit 0 if the run waits only for a person")
    option("--state", metavar="DIR", help="the handoff that it reads and writes")
    searched = "a folder to search for handoffs; repeatable"
    option("--from", dest="sources", metavar="DIR", action="append", default=[], help=searched)
    option("--run", metavar="ID", help="resume that run, from an earlier pipeline")
    option("--key", metavar="NAME", default="", help="which run, where a pipeline has several")
    option("--max-duration", metavar="TIME", type=duration, help="hand off then, as in 50m")
    option("--respond", metavar="STEP=CHOICE", type=_answer, help="answer a gate first")
    option("--note", metavar="TEXT", help="a note for that answer")
    flag("--retry-failed", "retry what failed the run")
    flag("--scatter", "run up to the fan-outs, and leave their items to shards")
    most = f"the most shards that the `shards` output lists (default {DEFAULT_SHARDS})"
    option("--shards", metavar="N", type=positive, default=DEFAULT_SHARDS, help=most)
    option("--shard", metavar="I/N", type=_shard, help="run this share of the scattered items")
    flag("--takeover", "take a run that another job has claimed, without waiting")
    flag("--no-checkpoint", "do not write the run ref")
    flag("--no-comment", "keep no status comment")
    flag("--allow-any-actor", "let someone without write access start a run")
    oldest = "refuse a handoff of this pipeline's run in an older format"
    option("--min-format", metavar="N", type=positive, default=1, help=oldest)
    option("--artifact", default="", help=SUPPRESS)  # the name that the handoff is uploaded under
    option("--dotenv", help=SUPPRESS)


def from_environment(env: Mapping[str, str]) -> list[str]:
    """The inputs as arguments. Each value is joined to its option, so it can never be one."""

    def given(name: str) -> str:
        return env.get(PREFIX + name.upper().replace("-", "_"), "")

    def truth(name: str) -> bool | None:
        word = given(name).strip().lower()
        if word not in ("", "true", "false"):
            raise BatonError(Code.INVALID_USAGE, f"The input `{name}` must be true or false.")
        return word == "true" if word else None

    arguments = [
        f"--{name}={value if name == 'inputs' else value.strip()}"
        for name in _VALUES
        if (value := given(name)).strip()
    ]
    pairs = _lines(given("input"))
    if truth("expand-variables"):
        pairs = [pair for line in pairs for pair in _expanded(line, env)]
    arguments += [f"--input={pair}" for pair in pairs]
    arguments += [f"--{name}" for name in _FLAGS if truth(name)]
    return arguments + [f"--no-{name}" for name in _ON_BY_DEFAULT if truth(name) is False]


def _lines(text: str) -> list[str]:
    return [line for line in text.replace("\r\n", "\n").split("\n") if line.strip()]


def _expanded(line: str, env: Mapping[str, str]) -> list[str]:
    """`issue=$TEXT` is one input, whatever TEXT holds. A bare `$PAIRS` gives one for each line."""
    text = Template(line).safe_substitute(defaultdict(str, env))
    return [text] if "=" in line else _lines(text)


def _answer(text: str) -> tuple[str, str]:
    step, _, choice = (part.strip() for part in text.partition("="))
    if not (step and choice):
        raise ArgumentTypeError(f"expected STEP=CHOICE, as in release=yes, not {text!r}")
    return step, choice


def _shard(text: str) -> tuple[int, int]:
    index, _, count = text.partition("/")
    if not (index.isdecimal() and count.isdecimal() and 1 <= int(index) <= int(count) <= 1000):
        raise ArgumentTypeError(f"expected I/N, from 1/N to N/N and at most 1000, not {text!r}")
    return int(index), int(count)

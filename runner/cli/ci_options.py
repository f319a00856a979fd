"""The options of `baton ci`."""

from argparse import ArgumentParser
from collections.abc import Mapping


def add(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", nargs="?", help="the workflow to resume or start")


def from_environment(env: Mapping[str, str]) -> list[str]:
    """The Action's and the GitLab job's inputs, as arguments."""
    return []

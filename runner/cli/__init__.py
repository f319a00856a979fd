"""The command line. Each command's module parses and calls, and decides nothing."""

from collections.abc import Sequence


def main(argv: Sequence[str] | None = None) -> int:
    """Run `baton` with these arguments, by default the process's own, and give its exit status."""
    from runner.cli.dispatch import dispatch

    return dispatch(argv)

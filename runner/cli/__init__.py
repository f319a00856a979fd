"""The command line. Start with parser.py for options, and dispatch.py for how a command runs."""

from collections.abc import Sequence


def main(argv: Sequence[str] | None = None) -> int:
    """Run `baton` with `argv` (by default `sys.argv`) and return its exit status."""
    from runner.cli.dispatch import dispatch

    return dispatch(argv)

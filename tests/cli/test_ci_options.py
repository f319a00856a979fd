"""How a job's `input` lines become command-line arguments."""

import pytest

from runner.cli.ci_options import from_environment

VARIABLES = {"TEXT": "one\nb=two $OTHER", "OTHER": "no", "PAIRS": "a=1\r\n\r\nb=2\n"}


@pytest.mark.parametrize(
    ("written", "expand", "expected"),
    [
        ("a=$TEXT", "true", ["a=one\nb=two $OTHER"]),
        ("a=${OTHER}t\nb=$UNSET", "true", ["a=not", "b="]),
        ("a=$$OTHER costs $ 5", "true", ["a=$OTHER costs $ 5"]),
        ("$PAIRS\n$UNSET\nc=3", "true", ["a=1", "b=2", "c=3"]),
        ("a=$TEXT", "false", ["a=$TEXT"]),
    ],
)
def test_a_variable_is_expanded_once_and_within_its_own_input(written, expand, expected):
    env = {**VARIABLES, "BATON_INPUT_INPUT": written, "BATON_INPUT_EXPAND_VARIABLES": expand}
    assert from_environment(env) == [f"--input={pair}" for pair in expected]

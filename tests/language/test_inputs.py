"""Parsing and checking the inputs of a run."""

import pytest

from runner.errors import BatonError, Code
from runner.language.inputs import check_inputs, read_inputs
from runner.language.types import parse_type

DECLARED = parse_type({"py": "string", "n": "number", "tags": ["string"], "go": "boolean"}).fields
HOSTILE = 'x"; $(touch pwned) ${{ github.token }}'


@pytest.mark.parametrize(
    ("document", "pairs", "values"),
    [
        (
            "\ufeffpy: 3.10\r\nn: 3.10\r\ntags: [no, 1.0]",
            [],
            {"py": "3.10", "n": 3.1, "tags": ["no", "1.0"]},
        ),
        ('{"py": 3.10,\t"go": true}', [], {"py": "3.10", "go": True}),
        ('{"py": "\\ud83d\\ude00"}', [], {"py": "😀"}),
        (f"py: '{HOSTILE}'", [], {"py": HOSTILE}),
        ("n: 1", [f"py={HOSTILE}=", "n=2"], {"py": HOSTILE + "=", "n": 2}),
        (None, ["tags=[a, 3.10]", "go=false"], {"tags": ["a", "3.10"], "go": False}),
        ("# nothing", [], {}),
    ],
)
def test_inputs_are_read_by_their_declared_types(document, pairs, values):
    assert read_inputs(DECLARED, document, pairs, "--inputs") == values


@pytest.mark.parametrize(
    ("document", "pairs"), [("[1]", []), ("a: [", []), ('{"n": 1, "n": 2}', []), (None, ["py"])]
)
def test_unreadable_inputs_are_refused(document, pairs):
    with pytest.raises(BatonError, match="--input") as caught:
        read_inputs(DECLARED, document, pairs, "--inputs")
    assert caught.value.code is Code.INVALID_INPUTS


def test_all_input_errors_are_reported_at_once():
    assert check_inputs(DECLARED, {"py": "", "n": True, "tag": [], "go": False}).splitlines() == [
        '"n" must be a number, not a boolean',
        '"tags" is missing; it must be a list',
        '"tag" is not an input; did you mean "tags"?',
    ]


def test_input_declared_in_github_syntax_gets_a_hint():
    declared = {"version": parse_type({"type": "string"})}
    assert check_inputs(declared, {"version": 3.1}).endswith("should say `version: string`")

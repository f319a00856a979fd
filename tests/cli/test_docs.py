"""The reference has every command, option, field and code, and none that the product lacks."""

import re
from contextlib import suppress

import pytest

from runner.cli.parser import _COMMANDS, parse
from runner.dryrun.pipeline.findings import Finding
from runner.engine.summary import RunSummary, StepSummary
from runner.errors import Code
from runner.language.diagnostics import DiagnosticCode
from tests.rigs.tools import ROOT

CLI, ERRORS, CI = (
    (ROOT / f"docs/reference/{name}.md").read_text() for name in ("cli", "errors", "ci")
)
OPTION = r"(?<![\w-])--[a-z][a-z-]*"


@pytest.fixture
def options(capsys):
    """Those that each command's help lists."""
    listed = {}
    for command in ("", *_COMMANDS):
        with suppress(SystemExit):
            parse([*command.split(), "--help"], {})
        listed[command] = set(re.findall(OPTION, capsys.readouterr().out.partition("options:")[2]))
    return listed


def test_every_command_is_described():
    assert set(re.findall(r"(?m)(?:^\| |, )`baton (\w+)", CLI)) == set(_COMMANDS)


def test_every_option_is_described_and_every_one_described_exists(options):
    described = set(re.findall(OPTION, CLI))
    assert options.pop("ci") - described - set(re.findall(OPTION, CI)) == set()
    assert described - {"--install"} == set().union(*options.values())


def test_every_field_of_a_run_and_of_a_step_is_described():
    for heading, shape in (("In a run", RunSummary), ("In a step", StepSummary)):
        table = CLI.partition(f"| {heading} |")[2].partition("\n\n")[0]
        first_cells = "".join(re.findall(r"(?m)^\| (.*?) \|", table))
        assert set(re.findall(r"`(\w+)`", first_cells)) == set(shape.__annotations__)


def test_every_code_has_one_row_with_a_cause_and_a_cure():
    rows = re.findall(r"(?m)^\| `(\w+)` \| .{10,} \| .{5,} \|$", ERRORS)
    assert sorted(rows) == sorted([*Code, *DiagnosticCode, *Finding])

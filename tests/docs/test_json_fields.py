"""docs/reference/cli.md describes the fields of a run's JSON, and no others."""

import re

import pytest

from runner.engine.summary import RunSummary, StepSummary
from tests.rigs.tools import ROOT


@pytest.mark.parametrize(
    ("heading", "shape"), [("In a run", RunSummary), ("In a step", StepSummary)]
)
def test_cli_page_describes_exactly_the_summary_fields(heading, shape):
    page = (ROOT / "docs/reference/cli.md").read_text()
    table = page.partition(f"| {heading} |")[2].partition("\n\n")[0]
    first_cells = "".join(re.findall(r"(?m)^\| (.*?) \|", table))
    assert set(re.findall(r"`(\w+)`", first_cells)) == set(shape.__annotations__)

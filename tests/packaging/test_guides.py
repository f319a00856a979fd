"""The guides name every input and output, and their pipelines are among those that are linted."""

import re

from tests.packaging.pipeline_files import ACTION, TEMPLATE_INPUTS, guide_pipelines
from tests.rigs.tools import ROOT


def section(page, heading):
    text = (ROOT / "docs" / page).read_text()
    return text.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]


def rows(page, heading):
    """Each name in a table's first column, with the cell beside it."""
    cells = re.findall(r"(?m)^\| (`.*?) \|(.*?)\|", section(page, heading))
    return {name: beside.strip() for names, beside in cells for name in names[1:-1].split("`, `")}


def test_the_github_guide_has_each_input_with_its_default_and_each_output():
    documented = rows("github.md", "Inputs")
    assert documented.keys() == ACTION["inputs"].keys()
    for name, declared in ACTION["inputs"].items():
        if "default" in declared and name != "variant":
            assert documented[name] == f"`{declared['default']}`"
    assert rows("github.md", "Outputs").keys() == ACTION["outputs"].keys()


def test_the_gitlab_guide_has_each_input_that_the_action_lacks():
    assert rows("gitlab.md", "Inputs").keys() == TEMPLATE_INPUTS.keys() - ACTION["inputs"].keys()


def test_every_yaml_block_of_a_guide_is_a_workflow_or_a_pipeline_that_is_linted():
    for page in ("github.md", "gitlab.md"):
        text = (ROOT / "docs" / page).read_text()
        workflows = text.count("\nschemaVersion:")
        assert len(guide_pipelines(page)) == text.count("```yaml") - workflows > 0

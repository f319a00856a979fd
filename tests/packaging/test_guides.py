"""The guides' pipelines are among those that are linted."""

from tests.packaging.pipeline_files import guide_pipelines
from tests.rigs.tools import ROOT


def test_every_yaml_block_of_a_guide_is_a_workflow_or_a_pipeline_that_is_linted():
    for page in ("github.md", "gitlab.md"):
        text = (ROOT / "docs" / page).read_text()
        workflows = text.count("\nschemaVersion:")
        assert len(guide_pipelines(page)) == text.count("```yaml") - workflows > 0

"""The project's pipeline files, and what the two wrappers declare."""

import re

import yaml

from tests.rigs.tools import ROOT

ACTION_FILE = ROOT / "action.yml"
ACTION = yaml.safe_load(ACTION_FILE.read_text())
TEMPLATE_HEADER, TEMPLATE = yaml.safe_load_all((ROOT / "templates/baton.yml").read_text())
TEMPLATE_INPUTS = TEMPLATE_HEADER["spec"]["inputs"]
TEMPLATE_JOB = TEMPLATE["$[[ inputs.job ]]"]

OWN_WORKFLOWS = sorted(ROOT.glob(".github/workflows/*.yml"))
EXAMPLE_WORKFLOWS = sorted(ROOT.glob("examples/*/.github/workflows/*.yml"))
EXAMPLE_PIPELINES = sorted(ROOT.glob("examples/*/.gitlab-ci.yml"))
MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def yaml_blocks(file):
    return re.findall(r"(?ms)^```yaml\n(.*?)^```", file.read_text())


def page_pipelines(page, forge):
    """Return the text of each complete pipeline for the forge on one page."""
    top_key = {"github": "jobs", "gitlab": "include"}[forge]
    return [block for block in yaml_blocks(page) if re.search(rf"(?m)^{top_key}:", block)]


def manual_pipelines(forge):
    """Return the text of each complete pipeline for the forge in the README and docs/."""
    return [text for page in MANUAL for text in page_pipelines(page, forge)]

"""The guides' examples work as shown, with the real command line in a new repository.

A `yaml` block whose first line is a comment with a path is saved at that path. In a `console`
block, each `$` line is run, and the lines below it must be among those that it prints.
"""

import os
import re
import shlex
import subprocess

import pytest

from tests.packaging.pipeline_files import yaml_blocks
from tests.rigs import repos
from tests.rigs.baton import COMMAND, Baton, workflow
from tests.rigs.tools import ROOT

pytestmark = pytest.mark.slow

GUIDES = (
    "github",
    "gitlab",
    "everyday",
    "workflows",
    "agents",
    "approvals",
    "secrets",
    "debugging",
    "skills",
    "evidence",
)
# The commands that a guide shows failing or waiting. All others must exit 0.
EXIT_STATUS = {"baton run broken": 1, "baton run greet": 1, "baton run release < /dev/null": 3}
SHELL_FUNCTIONS = f"""
    baton() {{ {shlex.join(COMMAND)} "$@"; }}
    git() {{ command git {shlex.join(repos.IDENTITY)} "$@"; }}
"""


@pytest.fixture
def repo(tmp_path):
    return repos.seeded_repo(tmp_path / "repo")


def named_file(block):
    """Return {path: text} for a `yaml` block whose first line gives a path, or else {}."""
    path = re.match(r"# (\S+)\n", block)
    return {path[1]: block} if path else {}


def named_files(page):
    blocks = yaml_blocks(ROOT / page)
    return {path: text for block in blocks for path, text in named_file(block).items()}


def comparable_lines(text):
    """Return the lines with whitespace collapsed and run ids replaced by RUN."""
    return [" ".join(re.sub(r"\br[0-9a-f]{12}\b", "RUN", x).split()) for x in text.splitlines()]


def run_as_shown(repo, command, shown):
    done = subprocess.run(
        ["bash", "-c", SHELL_FUNCTIONS + command],
        cwd=repo,
        env=os.environ | {"LC_ALL": "C.UTF-8"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    )
    transcript = f"$ {command}\n{done.stdout}"
    assert done.returncode == EXIT_STATUS.get(command, 0), transcript
    printed = comparable_lines(done.stdout)
    assert [line for line in comparable_lines(shown) if line not in printed] == [], transcript


@pytest.mark.parametrize("guide", GUIDES)
def test_a_guides_commands_print_what_it_shows(repo, guide):
    if guide == "gitlab":  # It links to this workflow, and does not repeat it.
        ship = ".baton/workflows/ship.yaml"
        repos.commit(repo, {ship: named_files("docs/github.md")[ship]})
    page = (ROOT / f"docs/{guide}.md").read_text()
    assert "```console\n$ " in page.partition("\n## ")[0], "the guide opens with no example"
    for language, block in re.findall(r"(?ms)^```(\w+)\n(.*?)^```", page):
        if language == "yaml":
            repos.write(repo, named_file(block))
        elif language == "console":
            for entry in re.split(r"(?m)^\$ ", block)[1:]:
                command, _, shown = entry.partition("\n")
                run_as_shown(repo, command, shown)


def test_the_readmes_workflow_plans_with_the_command_shown(repo):
    repos.write(repo, named_files("README.md"))
    [command] = re.findall(r"`(baton run review) --event 42`", (ROOT / "README.md").read_text())
    run_as_shown(repo, f"{command} --dry-run", "prompt: Review this change.")


def test_every_fragment_in_the_workflow_guide_runs_to_success(repo):
    makefile = "lint:\n\ttest -f formatted\nformat:\n\ttouch formatted\n"
    repos.commit(repo, {"Makefile": makefile})
    blocks = yaml_blocks(ROOT / "docs/workflows.md")
    fragments = [block for block in blocks if block.startswith("steps:")]
    assert fragments
    for fragment in fragments:
        repos.write(repo, workflow(fragment))
        done = Baton(repo)("run", "flow", "--json")
        assert done.data["status"] == "succeeded", done.err

"""A project whose workflow waits, with CI jobs and a laptop to drive it."""

import asyncio
import json
import os
import time
from itertools import count

import pytest

from runner.project.forge_client import ForgeClient
from runner.project.open_run import open_run
from runner.project.project import Project
from runner.project.runs import Purpose
from runner.secrets.masker import Masker
from runner.waiting.look import is_due
from tests.rigs.repos import git

# For a test in which the forges do not differ.
on_github, on_gitlab = (
    pytest.mark.parametrize("following", [name], indirect=True) for name in ("github", "gitlab")
)

CHANGE = "{id: change, workspace: new, command: echo ours > a.py, deliver: {key: one}}"


def flow(wait):
    """Return a workflow that opens a pull request, and saves the outputs of each of its waits."""
    return f"""
steps:
  - {CHANGE}
  - {{id: news, needs: change, wait: {wait}}}
  - id: save
    needs: news
    workspace: checkout
    env: {{NEWS: "{{{{ steps.news.outputs }}}}"}}
    command: printf '%s\\0' "$NEWS" >> "$SAVED"
    loop:
      back_to: news
      max_iterations: 10
      while: >-
        steps.news.outputs.reason != 'merged' && steps.news.outputs.reason != 'closed'
        && steps.news.outputs.reason != 'expired' && steps.news.outputs.reason != 'nothing'
"""


class Following:
    def __init__(self, ci):
        self.ci, self.forge, self._pipelines = ci, ci.forge, count(10)
        self.forge.origin, self._saved = ci.origin, ci.folder / "saved"
        self._saved.touch()
        ci.env["SAVED"] = self._saved
        prefix = "GITLAB" if ci.platform == "gitlab" else "GH"
        self.token_variable = f"{prefix}_TOKEN"
        self.laptop = ci.laptop(
            **{f"{prefix}_HOST": self.forge.url, self.token_variable: self.forge.token}
        )
        address = f"{self.forge.url}/{self.forge.path}"
        git(self.laptop.repo, "remote", "set-url", "origin", address)
        git(self.laptop.repo, "config", f"url.{ci.origin.as_uri()}.insteadOf", address)
        self.run = None

    @property
    def pr(self):
        return self.forge.requests[-1]

    def start(self, *arguments):
        """Start a run in a CI job."""
        self.job = self.ci.job(pipeline=next(self._pipelines))
        done = self.job.run("flow", "--park", *arguments)
        self.run = done.data["run"]
        return done

    def start_here(self):
        """Start a run on the laptop, which is quicker."""
        self.run = self.laptop("run", "flow", "--json").data["run"]

    def go_on(self, *arguments, run=None):
        """Drive the run in a later pipeline's job, which has a new shallow clone."""
        self.job = self.ci.job(pipeline=next(self._pipelines))
        return self.job.run("--run", run or self.run, "--park", *arguments)

    def is_due(self, run=None):
        async def look():
            env = os.environ | {name: str(value) for name, value in self.laptop.env.items()}
            project = await Project.open(self.laptop.repo, env, None)
            forge = ForgeClient(project, project.secrets())
            async with open_run(project, run or self.run, Purpose.READ) as found:
                [node] = found.run.parked
                return await is_due(forge, project, Masker([]), found.run, node, time.time())

        return asyncio.run(look())

    def news(self):
        """Return the outputs of the waits that have ended since the last call."""
        *saved, _ = self._saved.read_text().split("\0")
        self._saved.write_text("")
        return list(map(json.loads, saved))

    def say(self, body, author="writer", **fields):
        fields.setdefault("posted", time.time() + 2)  # a forge may round down to the second
        return self.forge.add_comment(self.pr.number, author, body, "request", **fields)


def bodies(comments):
    return [each["body"] for each in comments]

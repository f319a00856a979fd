"""Run `baton ci` jobs without a CI runner: each in a fork, with a new shallow clone and home.

    with Ci(tmp_path, "steps: [...]", platform="github") as ci:     # the workflow is `flow`
        first = ci.job("work")
        first.run("flow", "--handoff")                              # a Done, with --json
        second = ci.job("release", given=[first], SIGNING_KEY="...")
        process = second.start("--env", "SIGNING_KEY")              # for signals
        ci.laptop()("status", first.outputs["run"])

A `Ci` is also a `Forked` in the author's repository: steps can `mark` and `hold`. On GitHub and
GitLab, `ci.forge` is the loopback API that the jobs are pointed at.
"""

import asyncio
import json
import os
import re
import shutil
import time
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from unittest.mock import patch

from runner.store import claim
from tests.rigs.baton import Done, workflow
from tests.rigs.forge_github import FakeGitHub
from tests.rigs.forge_gitlab import FakeGitLab
from tests.rigs.forked import Forked, Process
from tests.rigs.gitlab_variables import expanded
from tests.rigs.repos import bare_origin, git, seeded_repo, shallow_clone, write

RECORDS = "refs/baton/stats/"
FORGES = {"github": FakeGitHub, "gitlab": FakeGitLab}


class Ci(Forked):
    """A project with an origin and a fake forge, which creates jobs and clones.

    `origin` is a URL or a bare repository to use instead of a new one. `timings` overrides the
    claim's timings, in seconds, for jobs started later. `skip_minutes` advances claims' clocks too.
    """

    def __init__(self, folder, body, files=None, *, platform="github", origin=None, forge=None):
        self.folder, self.platform, self.timings = folder, platform, {}
        self.origin = origin or bare_origin(folder / "origin.git")
        files = (workflow(body) if body else {}) | (files or {})
        super().__init__(seeded_repo(folder / "author/repo", files, self.origin))
        self._stack, self._numbers = ExitStack(), count(1)
        if platform in FORGES and not forge:
            forge = self._stack.enter_context(FORGES[platform]())
        self.forge = forge

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
        self._stack.close()

    def job(
        self,
        name="work",
        *,
        given=(),
        pipeline=7,
        attempt=1,
        event="push",
        payload=None,
        actor="writer",
        branch="main",
        origin=None,
        **env,
    ) -> "Job":
        """Create a job, which gets copies of the handoffs of the jobs or folders in `given`.

        `origin` is another URL for the same repository. Other keywords are environment variables.
        """
        job = Job(self, next(self._numbers), origin or self.origin, branch)
        for number, each in enumerate(given):
            shutil.copytree(getattr(each, "state", each), job.given / str(number))
        commit = git(job.repo, "rev-parse", "HEAD")
        if self.platform == "github":
            job.env |= self.forge.job_env(event, payload, job.folder, pipeline, actor) | {
                "GITHUB_JOB": name,
                "GITHUB_RUN_ATTEMPT": attempt,
                "GITHUB_REF": f"refs/heads/{branch}",
                "GITHUB_SHA": commit,
                "GITHUB_OUTPUT": job.folder / "outputs",
                "GITHUB_STEP_SUMMARY": job.folder / "summary.md",
            }
        elif self.platform == "gitlab":  # where a second job of one name is a re-run
            job.env |= self.forge.job_env(event, pipeline, actor) | {
                "CI_JOB_NAME": name,
                "CI_JOB_ID": 100 + job.number,
                "CI_COMMIT_REF_NAME": branch,
                "CI_COMMIT_SHA": commit,
            }
        job.env |= env
        return job

    def jobs_for_pushes(self, before: dict[str, str]) -> list["Job"]:
        """Return the jobs that pushes since `before = refs()` start, as with a GitLab token."""
        moved = [name for name, commit in self.refs().items() if before.get(name) != commit]
        branches = [name.removeprefix("heads/") for name in moved if name.startswith("heads/")]
        return [
            self.job(branch=branch, pipeline=1000 + next(self._numbers), actor=self.forge.login)
            for branch in branches
        ]

    def laptop(self, branch="main", **env) -> "Clone":
        """Create a person's own clone, as in `ci.laptop()("status", run)`."""
        clone = Clone(self, next(self._numbers), self.origin, branch)
        clone.env |= env
        return clone

    def refs(self, prefix="refs/") -> dict[str, str]:
        """Return origin's refs under `prefix`, with the prefix removed from their names.

        Run records outlast everything else, so they are left out unless `prefix` asks for them.
        """
        rows = map(str.split, git(self.repo, "ls-remote", "origin", f"{prefix}*").splitlines())
        rows = (row for row in rows if RECORDS in prefix or RECORDS not in row[1])
        return {name.removeprefix(prefix): commit for commit, name in rows}

    def hook(self, script: str | None, name="pre-receive") -> None:
        """Install a hook in the bare origin, or remove it if `script` is None."""
        write(self.origin, {f"hooks/{name}": script and f"#!/bin/sh\n{script}\n"})

    def fetched(self) -> Path:
        """Fetch origin's branches into the author's repository, and return its path."""
        git(self.repo, "fetch", "--quiet", "origin")
        return self.repo


class Clone:
    """A shallow clone with its own home. Call it like a `Baton`."""

    def __init__(self, ci: Ci, number: int, origin, branch: str) -> None:
        self.ci, self.number, self.folder = ci, number, ci.folder / f"machine-{number}"
        self.repo = shallow_clone(origin, self.folder / "repo", branch)
        self.home = self.folder / "home"
        self.home.mkdir()
        self.env = {"HOME": self.home, "BATON_HOME": self.home / "baton"}

    def __call__(self, *arguments, stdin="", **env) -> Done:
        return self.fork(*arguments, stdin=stdin, **env).finish()

    def fork(self, *arguments, stdin="", **env) -> Process:
        ci, timings = self.ci, claim.ClaimTimings()._replace(**self.ci.timings)
        clock = claim.Clock(lambda: time.time(), lambda seconds: asyncio.sleep(min(seconds, 0.5)))
        claims = patch.multiple(claim, ClaimTimings=lambda: timings, Clock=lambda: clock)
        with patch.object(ci, "repo", self.repo), claims:
            return ci.fork(*arguments, stdin=stdin, **self.env | env)


class Job(Clone):
    """A CI job. It writes its handoff to `state`, and looks for earlier ones in `given`."""

    def __init__(self, *arguments) -> None:
        super().__init__(*arguments)
        self.state, self.given = self.folder / "state", self.folder / "given"

    def run(self, *arguments, as_json=True, **env) -> Done:
        return self.start(*arguments, as_json=as_json, **env).finish()

    def start(self, *arguments, as_json=True, until=None, **env) -> Process:
        """Start `baton ci`. With `until`, wait until a step calls `hold` with that name."""
        folders = ("--state", self.state, "--from", self.given)
        process = self.fork("ci", *arguments, *folders, *["--json"] * as_json, **env)
        if until:
            self.ci.reach(until, process)
        return process

    def upload(self, name: str) -> None:
        """Upload the handoff to the fake forge. Run the job with `--artifact NAME` first."""
        top = self.folder if self.ci.platform == "gitlab" else self.state
        files = {
            os.fspath(path.relative_to(top)): path.read_bytes()
            for path in self.state.rglob("*")
            if path.is_file()
        }
        pipeline = self.env.get("GITHUB_RUN_ID") or self.env["CI_PIPELINE_ID"]
        self.ci.forge.add_artifact(self.env.get("CI_JOB_NAME", name), int(pipeline), files)

    @property
    def outputs(self) -> dict[str, str]:
        """The job's outputs, under the Action's names on every platform."""
        if self.ci.platform == "github":
            text = (self.folder / "outputs").read_text()
            return {n: v for n, _, v in re.findall(r"(?ms)^([\w-]+)<<(\w+)\n(.*?)\n\2$", text)}
        rows = re.findall(
            r"(?m)^BATON_(\w+?)(?:_ID)?=(.*)$", (self.state / "baton.env").read_text()
        )
        variables = {name: str(value) for name, value in self.env.items()}
        return {name.lower().replace("_", "-"): expanded(value, variables) for name, value in rows}

    @property
    def summary(self) -> str:
        return Path(self.env.get("GITHUB_STEP_SUMMARY", self.state / "summary.md")).read_text()

    @property
    def index(self) -> dict:
        """The handoff's run.json, parsed."""
        return json.loads((self.state / "run.json").read_text())

"""Describe a pipeline once, then write it for GitHub or GitLab and run it on that runner.

    project = forge(files, [Stage("one", {"workflow": "flow"}), Stage("two", secrets=["KEY"])])
    pipeline = project.run(KEY="value")
    project.run_again("two", KEY="another")

Each stage is a job that runs after the previous one, even if that failed. Stored values are plain
variables, which neither runner masks, so any masking is Baton's.
"""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from tests.rigs import repos
from tests.rigs.pipelines import Job, Pipeline


class Stored(NamedTuple):
    """A job input made of `prefix` and the value of the project's variable `name`."""

    name: str
    prefix: str = ""


class Stage(NamedTuple):
    name: str
    inputs: Mapping[str, Any] = {}
    secrets: Sequence[str] = ()  # project variables to put in this job's environment
    before: str = ":"  # a script, run in the checkout


class Project:
    def __init__(self, runner, folder: Path, files, stages: Sequence[Stage], origin, **options):
        """Push the repository to `origin`. The option `seen_as` is the URL that jobs use."""
        self.origin = origin
        self.homes = folder / "baton-homes"
        repo = repos.seeded_repo(folder / "repo", files | self.pipeline(stages), origin)
        self.base = repos.git(repo, "rev-parse", "HEAD")
        self.runner = runner(options.pop("seen_as", origin), **options)
        self.attempt = 1

    def pipeline(self, stages: Sequence[Stage]) -> dict[str, str]:
        raise NotImplementedError


class GitHub(Project):
    def pipeline(self, stages):
        jobs, needs = {}, {}
        for stage in stages:
            inputs = {
                name: f"{value.prefix}${{{{ vars.{value.name} }}}}"
                if isinstance(value, Stored)
                else value
                for name, value in stage.inputs.items()
            }
            env = {name: f"${{{{ vars.{name} }}}}" for name in stage.secrets}
            env["BATON_HOME"] = f"{self.homes}/{stage.name}-${{{{ github.run_attempt }}}}"
            jobs[stage.name] = {
                **needs,
                "if": f"!cancelled() && (!vars.ONLY_JOB || vars.ONLY_JOB == '{stage.name}')",
                "runs-on": "ubuntu-latest",
                "steps": [
                    {"uses": "actions/checkout@v7", "with": {"persist-credentials": False}},
                    {"name": "Before", "run": stage.before},
                    {"uses": "OWNER/baton@v2", "with": inputs, "env": env},
                ],
            }
            needs = {"needs": stage.name}
        return {".github/workflows/flow.yml": yaml.safe_dump({"on": "push", "jobs": jobs})}

    def run(self, env=None, **stored: str) -> Pipeline:
        secrets = {name: stored[name] for name in stored.keys() & {"GITHUB_TOKEN"}}
        return self.runner.run(variables=stored, secrets=secrets, env=env, attempt=self.attempt)

    def run_again(self, job: str, **stored: str) -> Pipeline:
        self.attempt += 1
        return self.run(ONLY_JOB=job, **stored)

    @staticmethod
    def output(job: Job, name: str) -> str:
        return job.outputs[name]

    @staticmethod
    def summary(pipeline: Pipeline, job: str) -> str:
        return pipeline.jobs[job].summary

    @staticmethod
    def groups(job: Job) -> list[str]:
        return re.findall(r"(?s)::group::[^\n]*\n(.*?)\n[^\n]*::endgroup::", job.log)

    @staticmethod
    def handoffs(pipeline: Pipeline, job: str) -> list[Path]:
        uploads = pipeline.artifacts.items()
        return [path for name, path in uploads if name.startswith(f"baton-{job}-")]


class GitLab(Project):
    def pipeline(self, stages):
        pipeline, needs = {"include": []}, []
        for stage in stages:
            stored = {
                name: f"{value.prefix}$STORED_{value.name}"
                for name, value in stage.inputs.items()
                if isinstance(value, Stored)
            }
            inputs = {"job": stage.name, "needs": needs, "when": "always", **stage.inputs, **stored}
            inputs["expand-variables"] = "input" in stored
            component = "$CI_SERVER_FQDN/GROUP/baton/baton@2"
            pipeline["include"].append({"component": component, "inputs": inputs})
            home = f'export BATON_HOME="{self.homes}/{stage.name}-$CI_JOB_ID"'
            pipeline[stage.name] = {
                "variables": {name: f"$STORED_{name}" for name in stage.secrets},
                "before_script": [home, f"({stage.before})"],
            }
            needs = [stage.name]
        return {".gitlab-ci.yml": yaml.safe_dump(pipeline)}

    def run(self, job: str | None = None, env=None, **stored: str) -> Pipeline:
        variables = {f"STORED_{name}": value for name, value in stored.items()} | (env or {})
        variables["CI_JOB_RETRY_COUNT"] = str(self.attempt - 1)
        return self.runner.run(variables=variables, job=job)

    def run_again(self, job: str, **stored: str) -> Pipeline:
        self.attempt += 1
        return self.run(job, **stored)

    @staticmethod
    def output(job: Job, name: str) -> str:
        variable = "RUN_ID" if name == "run" else name.upper().replace("-", "_")
        return job.outputs[f"BATON_{variable}"]

    @staticmethod
    def summary(pipeline: Pipeline, job: str) -> str:
        [file] = pipeline.artifacts[job].rglob("summary.md")
        return file.read_text()

    @staticmethod
    def groups(job: Job) -> list[str]:
        """Return the log's sections, which this runner marks with their name and duration."""
        sections = re.findall(r"(?ms)^(\w+)_started\n(.*?)\n\1 took ", job.log)
        return [text for _, text in sections]

    @staticmethod
    def handoffs(pipeline: Pipeline, job: str) -> list[Path]:
        folder = pipeline.artifacts.get(job)
        return [index.parent for index in folder.rglob("run.json")] if folder else []


def reported_ranges(log: str) -> dict[str, tuple[str, str, str]]:
    """Parse each step's branch and commit range from the table at the end of a job's log."""
    branches = dict(re.findall(r"(?m)^ *(\S+) .*?(baton/r\w+/\S+)", log))
    rows = re.findall(r"(?m)^ *(\S+)(?: #\d+)? +succeeded .* (\w+)\.\.(\w+)", log)
    return {step: (branches[step], start, end) for step, start, end in rows}


def work_on_origin(origin: Path, log: str) -> dict[str, list[str]]:
    """Return the files that each reported range changes, and check that it ends at the tip."""
    work = {}
    for step, (branch, start, end) in reported_ranges(log).items():
        assert repos.git(origin, "rev-parse", branch).startswith(end)
        work[step] = repos.git(origin, "diff", "--name-only", start, end).splitlines()
    return work

"""A real agent edits a file in one job, and resumes that session in the next."""

import os
import shutil

import pytest

from tests.agents.machine import MODELS
from tests.e2e.forges import GitHub, GitLab, Stage, reported_ranges, work_on_origin
from tests.rigs import repos
from tests.rigs.baton import workflow
from tests.rigs.forked import Forked
from tests.rigs.model_script import Say, Shell
from tests.rigs.model_server import KEY, ModelServer
from tests.rigs.npm_registry import NpmRegistry
from tests.rigs.tools import need

FLOW = """
    steps:
      - { id: draft, workspace: new, model: %(model)s, prompt: Write the draft. }
      - id: revise
        needs: draft
        workspace: new
        model: %(model)s
        session: { from: draft }
        prompt: Revise the draft.
"""
REVIEW = """\
      - id: review
        needs: revise
        workspace: new
        agent: reviewer
        model: gpt-5.5
        session: { from: revise }
        prompt: Review the draft.
"""


@pytest.fixture
def model(isolated, tmp_path):
    def edit(line):
        return Shell(f'echo {line} >> draft.txt; echo "$HOME $PWD" >> {tmp_path}/places')

    with ModelServer() as server:
        server.on("Write the draft.", edit("one"), Say("Drafted in teal."))
        server.on("Revise the draft.", edit("two"), Say("Revised in ochre."))
        server.on("Review the draft.", edit("three"), Say("Reviewed."))
        yield server


@pytest.fixture
def origin(tmp_path):
    return repos.bare_origin(tmp_path / "origin.git")


def first_request(model, cue):
    return next(request for request in model.requests if cue in request.text)


def assert_resumed(model, origin, log, tmp_path):
    assert work_on_origin(origin, log) == {"draft": ["draft.txt"], "revise": ["draft.txt"]}
    assert repos.git(origin, "show", f"{reported_ranges(log)['revise'][0]}:draft.txt") == "one\ntwo"
    here, there = map(str.split, (tmp_path / "places").read_text().splitlines())
    assert set(here).isdisjoint(there), "each job has a home and a path of its own"
    # A copied conversation would be in one message with the new prompt.
    body = first_request(model, "Revise the draft.").body
    turns = body.get("messages") or body["input"]
    assert "Drafted in teal." in str([turn for turn in turns if turn.get("role") == "assistant"])
    assert "Write the draft." in str(turns)


@pytest.mark.parametrize(
    ("kind", "runner", "tool"), [(GitHub, "act", "claude"), (GitLab, "gitlab", "codex")]
)
def test_an_installed_agent_resumes_its_session_in_the_next_job(
    kind, runner, tool, model, origin, tmp_path, request
):
    stages = [
        Stage("first", {"workflow": "flow", "install": tool, "only": "draft", "handoff": True}),
        Stage("second", {"install": tool}),
    ]
    files = workflow(FLOW % {"model": MODELS[tool]})
    project = kind(request.getfixturevalue(runner), tmp_path, files, stages, origin)

    with NpmRegistry() as npm:
        npm.publish_agent(tool)
        pipeline = project.run(env=model.env | npm.env)

    assert pipeline.ok, pipeline.log
    first, second = pipeline.jobs["first"], pipeline.jobs["second"]
    assert_resumed(model, origin, second.log, tmp_path)
    before = model.requests[: model.requests.index(first_request(model, "Revise the draft."))]
    assert int(project.output(first, "tokens")) == sum(each.tokens for each in before) > 0
    assert int(project.output(second, "tokens")) == model.tokens
    uploaded = (file for folder in pipeline.artifacts.values() for file in folder.rglob("*"))
    assert not [file for file in uploaded if file.is_file() and KEY.encode() in file.read_bytes()]


def test_generic_ci_resumes_a_session_and_then_copies_it_to_another_tool(model, origin, tmp_path):
    files = workflow((FLOW + REVIEW) % {"model": MODELS["opencode"]})
    files[".baton/config.yaml"] = "tools: { default: opencode, reviewer: codex }"
    repos.seeded_repo(tmp_path / "repo", files, origin)

    def job(name, tool, *arguments):
        """Run a job on a machine that has only this tool, and delete the machine afterwards."""
        home = tmp_path / name
        clone = repos.shallow_clone(origin, home / "clone")
        (home / "bin").mkdir()
        (home / "bin" / tool).symlink_to(need(tool))
        env = {"HOME": home, "BATON_HOME": home / "baton", **model.env}
        baton = Forked(clone, PATH=f"{home}/bin:{os.environ['PATH']}", **env)
        done = baton("ci", "--state", tmp_path / "handoff", *arguments)
        assert done.status == 0, done
        shutil.rmtree(home)
        return done

    job("first", "opencode", "flow", "--only=draft", "--handoff")
    second = job("second", "opencode", "--handoff")
    assert_resumed(model, origin, second.out, tmp_path)
    third = job("third", "codex", "--json")

    sessions = [(step["session"]["tool"], step["session"]["how"]) for step in third.steps.values()]
    assert sessions == [("opencode", "fresh"), ("opencode", "resumed"), ("codex", "copied")]
    asked = first_request(model, "Review the draft.")
    assert asked.path == "/v1/responses"
    for text in ("Write the draft.", "Drafted in teal.", "Revised in ochre."):
        assert text in asked.text
    branch = third.steps["review"]["changes"]["branch"]
    assert repos.git(origin, "show", f"{branch}:draft.txt") == "one\ntwo\nthree"
    assert third.data["tokens"] == model.tokens

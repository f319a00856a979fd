"""A workflow's folder in CI: between jobs, read from a commit, and in generated pipelines."""

import asyncio
import os
import shutil

import pytest

from runner.project.commit_files import folder_at
from runner.project.project import Project
from runner.project.triggers import triggers_in
from tests.driver.test_workflow_dir import HOME, JUDGE, in_folder
from tests.rigs.baton import workflow
from tests.rigs.forked import Forked
from tests.rigs.repos import commit, git, seeded_repo, write

TWO_JOBS = """
    steps:
      - {id: a, command: $BATON_WORKFLOW_DIR/bin/judge.sh a}
      - {id: b, needs: a, requires: {labels: [late]}, command: $BATON_WORKFLOW_DIR/bin/judge.sh b}
"""
FILES = in_folder(TWO_JOBS, {"bin/judge.sh": JUDGE.replace("\n", "\r\n"), ".hidden": b"\xff"})
EDITED = {f"{HOME}/bin/judge.sh": "#!/bin/sh\nmark edited\n"}
SOURCE = ("--github", "--source", "https://github.com/acme/baton#v2")


@pytest.mark.parametrize("carrier", ["handoff", "run ref"])
def test_a_later_job_runs_the_pinned_script_though_the_branch_has_moved(pipeline, carrier):
    ci = pipeline(None, FILES)
    first = ci.job("first")
    run = first.run("flow", "--handoff").data["run"]
    shutil.rmtree(first.home)
    commit(ci.repo, EDITED)
    git(ci.repo, "push", "--quiet")
    second = ci.job("second", given=[first] * (carrier == "handoff"), pipeline=8)
    done = second.run("--run", run, "--labels", "late")
    assert (done.status, ci.marks) == (0, ["judge a pinned", "judge b pinned"]), done
    assert f"{HOME}/bin/judge.sh" in done.err


def test_a_script_that_reads_the_run_folder_does_not_run_without_its_files(pipeline):
    script = '#!/bin/sh\nmark $1; touch "$BATON_RUN_DIR/$1"\n'
    ci = pipeline(None, in_folder(TWO_JOBS, {"bin/judge.sh": script}))
    run = ci.job("first").run("flow", "--handoff").data["run"]
    done = ci.job("second", pipeline=8).run("--run", run, "--labels", "late")
    assert (done.steps["b"]["code"], ci.marks) == ("missing_artifact", ["a"])


@pytest.mark.parametrize("change", ["text", "mode", "added"])
def test_a_handoff_whose_folder_is_not_the_repositorys_is_refused(pipeline, change):
    ci = pipeline(None, FILES | in_folder(TWO_JOBS, {"data": ""}))
    first = ci.job("first")
    if change == "mode":
        git(first.repo, "update-index", "--chmod=+x", f"{HOME}/data")
    else:
        write(first.repo, EDITED if change == "text" else {f"{HOME}/bin/sh": ""})
    assert first.run("flow", "--handoff").data["held"]
    done = ci.job("second", given=[first]).run("--labels", "late")
    assert "its workflow files differ" in done.error["message"]
    assert len(ci.marks) == 1


@pytest.mark.parametrize("fault", [None, "symlink", "submodule", "large"])
def test_a_commit_reads_as_its_checkout_does(tmp_path, fault):
    body = "on: {comment: [go]}" + TWO_JOBS.replace("\n    ", "\n")
    files = in_folder(body, {"é b.sh": JUDGE, "bin/judge.sh": JUDGE})
    repo = seeded_repo(tmp_path / "repo", files | {f"{HOME}/old.bak": "x" * 2**22})
    if fault == "symlink":
        (repo / HOME / "link").symlink_to("é b.sh")
    elif fault == "submodule":
        seeded_repo(repo / HOME / "lib")
    head = commit(repo, {f"{HOME}/data": "x" * 2**22} if fault == "large" else {})

    async def read():
        project = await Project.open(repo, os.environ, None)
        return project, await folder_at(project.repository, head, ".baton")

    project, committed = asyncio.run(read())
    on_disk = project.pull().diagnostics
    assert [each.code for each in on_disk] == ["workflow_folder_invalid"] * bool(fault)
    assert fault == "large" or committed.files == project.files.files
    project.files = committed
    assert project.pull().diagnostics == on_disk
    assert triggers_in(committed).by_workflow["flow"].comments == ("go",)


def test_sync_writes_the_same_pipeline_wherever_the_workflow_is(tmp_path):
    [(path, text)] = workflow("on: {comment: [go]}\nsteps: [{id: a, command: x}]").items()
    baton = Forked(seeded_repo(tmp_path / "own/repo", {path: text}))
    assert baton("sync", *SOURCE).status == 0
    assert (baton.repo / ".github/workflows/baton-flow.yml").exists()
    for place in ("team/flow.yaml", "team/flow/WORKFLOW.yaml"):
        write(baton.repo, {path: None, (path := f".baton/workflows/{place}"): text})
        assert baton("sync", "--check").status == 0

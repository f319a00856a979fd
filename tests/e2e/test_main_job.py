"""A run passes from one job to the next, through the real Action and the real GitLab job."""

import base64
import json
import subprocess

import pytest

from tests.e2e.forges import GitHub, Stage, Stored, reported_ranges, work_on_origin
from tests.rigs import repos
from tests.rigs.baton import Baton, workflow

HOSTILE = 'x"; $(touch pwned) ${{ github.token }}'
KEY = "signing-key-that-must-stay-in"
SHADOWS = ("yaml.py", "json.py", "sitecustomize.py", "runner/__init__.py", "runner/__main__.py")

FLOW = """
    inputs: { text: string }
    outputs: { seen: steps.sign.outputs.seen }
    steps:
      - id: left
        workspace: new
        env: { TEXT: "{{ inputs.text }}" }
        command: mark; printf %s "$TEXT" > left.txt; echo left one; echo left two
      - id: right
        needs: []
        workspace: new
        command: mark; echo right > shared.txt; echo right one; echo right two
      - id: sign
        needs: [left, right]
        workspace: new
        requires: { env: [SIGNING_KEY] }
        command: |
          mark; test -e left.txt; cat shared.txt > signed.txt
          echo "key $SIGNING_KEY"; printf %s "$SIGNING_KEY" | base64
          echo "{\\"seen\\": \\"$SIGNING_KEY\\"}" > "$BATON_OUTPUT"
      - id: base
        needs: sign
        workspace: checkout
        command: mark; test "$(cat shared.txt)" = base; test -z "${SIGNING_KEY:-}"
"""


@pytest.fixture
def marks(tmp_path):
    """A file that gets one line each time a step runs."""
    (tmp_path / "marks").touch()
    return tmp_path / "marks"


@pytest.fixture
def files(marks):
    flow = workflow(FLOW.replace("mark;", f'echo "$BATON_STEP" >> {marks};'))
    return flow | {"shared.txt": "base\n"} | dict.fromkeys(SHADOWS, "raise SystemExit('mine')\n")


def ran(marks):
    return sorted(marks.read_text().split())


def assert_not_leaked(secret, project, origin, *pipelines):
    folders = [project.homes, *(path for each in pipelines for path in each.artifacts.values())]
    stored = [file for folder in folders for file in folder.rglob("*") if file.is_file()]
    assert {"run.db", "run.json"} <= {file.name for file in stored}
    places = {file: file.read_bytes() for file in stored}
    everything = ["git", "cat-file", "--batch-all-objects", "--batch"]
    places["origin"] = subprocess.check_output(everything, cwd=origin)
    places["printed"] = repr(pipelines).encode()
    forms = (secret.encode(), base64.b64encode(secret.encode())[:-4])
    assert [place for place, data in places.items() if any(f in data for f in forms)] == []


def test_second_job_pushes_a_read_only_jobs_work_after_main_has_moved(
    forge, files, marks, gitea, tmp_path
):
    """Job 1 can only read. Job 2's checkout lacks the run's base, and only its token can push."""
    url, reader = gitea.new_repo(), gitea.new_token(write=False)
    writable = gitea.with_token(url)
    (tmp_path / "url").write_text(writable)
    move_main = f"""
        url=$(cat {tmp_path}/url)
        git ls-remote --refs "$url" > {tmp_path}/refs
        git clone --quiet "$url" other && echo moved > other/shared.txt
        git -C other -c user.name=Other -c user.email=o@example.invalid commit --quiet -am Move
        git -C other push --quiet
        git clone --quiet --depth=1 "$url" moved
        git -C moved remote set-url origin {url}
    """
    first = {"workflow": "flow", "input": Stored("TEXT", "text="), "handoff": True}
    second = {"env": "SIGNING_KEY", "token": Stored("WRITER"), "working-directory": "moved"}
    stages = [
        Stage("first", first | {"token": Stored("READER")}),
        Stage("second", second, secrets=["SIGNING_KEY"], before=move_main),
    ]
    on_github = forge.func is GitHub
    project = forge(
        files, stages, writable, seen_as=url if on_github else gitea.with_token(url, reader)
    )

    pipeline = project.run(
        TEXT=HOSTILE, SIGNING_KEY=KEY, READER=reader, WRITER=gitea.token, GITHUB_TOKEN=reader
    )

    assert pipeline.ok, pipeline.log
    one, two = pipeline.jobs["first"], pipeline.jobs["second"]
    assert (tmp_path / "refs").read_text().split() == [project.base, "refs/heads/main"]
    assert ran(marks) == ["base", "left", "right", "sign"]
    origin = tmp_path / "mirror.git"
    repos.git(tmp_path, "clone", "--mirror", writable, origin)
    work = {"left": ["left.txt"], "right": ["shared.txt"], "sign": ["signed.txt"]}
    assert work_on_origin(origin, two.log) == work
    ranges = reported_ranges(two.log)
    signed = ranges["sign"][0]
    assert repos.git(origin, "show", f"{signed}:signed.txt") == "right"
    assert repos.git(origin, "merge-base", signed, "main") == project.base
    assert repos.git(origin, "show", "main:shared.txt") == "moved"

    assert repos.git(origin, "show", f"{signed}:left.txt") == HOSTILE
    assert not list(tmp_path.rglob("pwned"))

    assert project.output(one, "run") == project.output(two, "run")
    assert [project.output(job, "status") for job in (one, two)] == ["waiting", "succeeded"]
    assert json.loads(project.output(two, "branches")) == [ranges[step][0] for step in work]
    assert json.loads(project.output(two, "outputs")) == {"seen": "<REDACTED:SIGNING_KEY>"}
    assert sorted(project.groups(one)) == ["left one\nleft two", "right one\nright two"]
    assert "Held for another job" in project.summary(pipeline, "first")
    for _, start, end in ranges.values():
        assert f"{start}..{end}" in project.summary(pipeline, "second")

    assert "key <REDACTED:SIGNING_KEY>" in project.groups(two)[0]
    for secret in (KEY, gitea.token):
        assert_not_leaked(secret, project, origin, pipeline)


def test_job_fails_with_the_reason_until_a_rerun_has_the_secret_and_a_valid_handoff(
    forge, files, marks, tmp_path
):
    origin = repos.bare_origin(tmp_path / "origin.git")
    stages = [
        Stage("first", {"workflow": "flow", "inputs": "text: hello", "push": False}),
        Stage("second", {"env": "SIGNING_KEY"}, secrets=["SIGNING_KEY"]),
    ]
    project = forge(files, stages, origin)

    pipeline = project.run(SIGNING_KEY="")

    one, two = pipeline.jobs["first"], pipeline.jobs["second"]
    assert (one.ok, two.ok) == (False, False), pipeline.log
    assert "Missing: env.SIGNING_KEY. Set `handoff`" in one.log
    assert "missing_env" in two.log
    assert project.output(two, "status") == "failed"
    assert work_on_origin(origin, two.log) == {"left": ["left.txt"], "right": ["shared.txt"]}

    [handoff] = project.handoffs(pipeline, "first")
    [history], index = handoff.glob("history/*"), handoff / "run.json"
    refs = repos.git(origin, "for-each-ref")
    for file, corrupted, cause in [
        (history, history.read_bytes()[:-20], "cut off"),
        (index, json.dumps(json.loads(index.read_bytes()) | {"format": 2}).encode(), "format 2"),
    ]:
        whole = file.read_bytes()
        file.write_bytes(corrupted)
        refused = project.run_again("second", SIGNING_KEY=KEY).jobs["second"]
        assert not refused.ok
        assert "run_unreadable" in refused.log
        assert cause in refused.log
        assert (file.read_bytes(), repos.git(origin, "for-each-ref")) == (corrupted, refs)
        file.write_bytes(whole)
    assert ran(marks) == ["left", "right"]

    rerun = project.run_again("second", SIGNING_KEY=KEY)

    assert rerun.ok, rerun.log
    assert project.output(rerun.jobs["second"], "run") == project.output(one, "run")
    assert ran(marks) == ["base", "left", "right", "sign"]
    assert work_on_origin(origin, rerun.jobs["second"].log)["sign"] == ["signed.txt"]
    assert_not_leaked(KEY, project, origin, pipeline, rerun)


ECHO = """
    inputs: { text: string }
    outputs: { text: steps.echo.outputs.text }
    steps:
      - id: echo
        env: { TEXT: "{{ inputs.text }}" }
        command: python3 -c 'import json, os; print(json.dumps({"text":os.environ["TEXT"]}))'
"""


def test_an_input_on_the_command_line_reaches_a_command_as_text(tmp_path):
    baton = Baton.with_workflow(tmp_path, ECHO)
    done = baton("ci", "flow", "--json", "--input", f"text={HOSTILE}")
    assert done.data["outputs"] == {"text": HOSTILE}
    assert not list(tmp_path.rglob("pwned"))


def test_matrix_jobs_have_distinct_names_and_separate_runs(act, tmp_path):
    inputs = {"workflow": "flow", "key": "${{ matrix.name }}", "input": "text=${{ matrix.name }}"}
    job = {
        "runs-on": "ubuntu-latest",
        "strategy": {"matrix": {"name": ["a", "b"]}, "max-parallel": 1},
        "steps": [{"uses": "actions/checkout@v7"}, {"uses": "OWNER/baton@v2", "with": inputs}],
    }
    file = {".github/workflows/flow.yml": json.dumps({"on": "push", "jobs": {"each": job}})}
    origin = repos.bare_origin(tmp_path / "origin.git")
    repos.seeded_repo(tmp_path / "repo", workflow(ECHO) | file, origin)

    pipeline = act(origin).run()

    assert pipeline.ok, pipeline.log
    texts = [json.loads(job.outputs["outputs"])["text"] for job in pipeline.jobs.values()]
    assert sorted(texts) == ["a", "b"]
    indexes = [json.loads((path / "run.json").read_text()) for path in pipeline.artifacts.values()]
    assert len({index["run"] for index in indexes}) == 2
    assert len({index["writer"]["job"] for index in indexes}) == 2

"""`baton rerun`, through the command line."""

import json
from pathlib import Path

import pytest

from tests.agents.machine import ALL_MODELS
from tests.formats.opening import Opened
from tests.memory.conftest import CONFIG, prompts
from tests.rigs.model_script import Refuse, Say, Shell
from tests.rigs.model_server import ModelServer
from tests.rigs.repos import git, write
from tests.rigs.tools import agent_variables

FILE = ".baton/workflows/flow.yaml"


def edit(baton, old, new, path=FILE):
    text = (baton.repo / path).read_text()
    assert old in text
    (baton.repo / path).write_text(text.replace(old, new))


def laptop_with_token(ci, **env):
    prefix, url = "GH" if ci.platform == "github" else "GITLAB", f"{ci.forge.url}/{ci.forge.path}"
    laptop = ci.laptop(**env, **{f"{prefix}_HOST": ci.forge.url, f"{prefix}_TOKEN": ci.forge.token})
    git(laptop.repo, "remote", "set-url", "origin", url)
    git(laptop.repo, "config", f"url.{ci.origin.as_uri()}.insteadOf", url)
    return laptop


def rerun(baton, *arguments, run="last", **env):
    return baton("rerun", run, "--json", *arguments, **env)


@pytest.mark.parametrize(("tool", "platform"), [("claude", "github"), ("codex", "gitlab")])
def test_a_laptop_sends_only_the_edited_prompt_in_its_earlier_session(pipeline, tool, platform):
    shared = f"workspace: new, model: {ALL_MODELS[tool]}"
    body = f"""
        steps:
          - {{id: draft, {shared}, prompt: Write the draft}}
          - {{id: revise, needs: draft, {shared}, session: {{from: draft}}, prompt: Spoil it}}
    """
    ci = pipeline(body, platform=platform)
    with ModelServer() as model:
        env, chosen = model.env | agent_variables(tool, ci.env["PATH"]), f"--tools=default={tool}"
        model.on("Write the draft", Shell("echo one > draft"), Say("Drafted in teal."))
        model.on("Spoil it", Shell("echo spoiled > draft"), Refuse(400))
        model.on("Revise it", Shell("echo two >> draft"), Say("Revised."))
        job = ci.job(**env)
        failed = job.run("flow", chosen, "--artifact", "state")
        job.upload("state")
        assert failed.steps["revise"]["status"] == "failed"
        laptop = laptop_with_token(ci, **env)
        edit(laptop, "Spoil it", "Revise it")
        model.requests.clear()

        done = rerun(laptop, chosen, run=failed.data["run"])

    assert done.status == 0, done.err
    assert "warning" not in done.err, done.err
    assert "Keeps: draft.\n  Runs: revise, and what follows." in done.err
    assert len(model.requests) == 2
    for request in model.requests:
        found = [each in request.text for each in ("Drafted in teal.", "Revise it", "Spoil it")]
        assert found == [True, True, False]
    step = done.steps["revise"]
    assert (step["session"]["how"], done.data["tokens"]) == ("resumed", 250)
    assert git(laptop.repo, "show", f"{step['changes']['branch']}:draft") == "one\ntwo"
    assert git(laptop.repo, "status", "--porcelain") == f" M {FILE}"


def test_each_rerun_goes_back_to_the_session_that_the_kept_step_left(project):
    body = """
        steps:
          - {id: a, prompt: One}
          - {id: b, needs: a, session: {from: a}, prompt: Two}
          - {id: c, needs: b, session: {from: a}, prompt: Three}
    """
    baton = project(body, CONFIG)
    first = baton.run()
    for old, new, said in [("Three", "Drei", "One Two Drei"), ("Two", "Zwei", "One Zwei Drei")]:
        edit(baton, old, new)
        done = rerun(baton)
        folder = next(baton.home.rglob(done.data["run"]))
        assert [each.split()[0] for each in prompts(folder, done.steps["c"])] == said.split()
        assert done.steps["c"]["outputs"] == {"text": "answer 3"}
    folder = next(baton.home.rglob(first.data["run"]))
    assert [each.split()[0] for each in prompts(folder, first.steps["c"])] == [
        "One",
        "Two",
        "Three",
    ]


FILES = """
    steps:
      - id: make
        workspace: new
        artifacts: [out]
        output: {note: string}
        command: |
          mark make; mkdir out; echo built > out/file; echo made > made
          echo noted > "$BATON_RUN_DIR/note"; echo "{\\"note\\": \\"$BATON_RUN_DIR/note\\"}"
      - {id: ok, needs: make, approve: Go on?}
      - {id: more, needs: ok, command: 'mark more; echo more > "$BATON_RUN_DIR/more"'}
      - id: use
        needs: more
        env: {NOTE: "{{ steps.make.outputs.note }}"}
        command: mark old $(cat made "$NOTE" "$BATON_RUN_DIR/more" "$BATON_ARTIFACTS/make/out/file")
"""


@pytest.mark.parametrize("is_answered_later", [False, True])
def test_kept_commits_and_files_outlast_the_earlier_run(project, is_answered_later):
    baton = project(FILES)
    first = baton.run("--auto-approve").data["run"]
    edit(baton, "mark old", "mark new")
    done = rerun(baton, *["--auto-approve"] * (not is_answered_later))
    if is_answered_later:
        assert baton("clean", first, "--force").status == 0
        git(baton.repo, "gc", "--quiet", "--prune=now")
        baton("respond", "last", "ok", "yes")
        done = baton.resume()
    assert done.status == 0, done.err
    assert baton.marks[3:] == ["new made noted more built"]
    assert "Keeps, if you answer as before: more." in done.err or is_answered_later
    assert git(baton.repo, "show", f"{done.steps['make']['changes']['branch']}:made") == "made"
    assert git(baton.repo, "for-each-ref", "refs/baton/reruns") == ""
    assert f"baton logs {first} 'make'" in baton("logs", "last", "make").out


def test_steps_whose_commits_or_files_are_gone_run_again(project):
    baton = project(FILES)
    baton.run("--auto-approve")
    baton("clean", "--force")
    done = rerun(baton, "--auto-approve")
    assert "Cannot keep make" in done.err
    assert baton.marks[3:] == baton.marks[:3]


def test_it_has_the_same_inputs_and_base_and_says_first_what_it_keeps(project):
    body = """
        inputs: {word: string, gone: string}
        steps:
          - {id: a, command: mark a}
          - {id: b, needs: a, env: {W: "{{ inputs.word }}"}, command: "mark $W $(cat v); exit 1"}
    """
    baton = project(body, {"v": "old"})
    failed = baton("run", "flow", "--input", "word=hello", "--input", "gone=x")
    assert "baton rerun" in failed.out
    edit(baton, "; exit 1", "")
    edit(baton, ", gone: string", "")
    write(baton.repo, {"v": "new"})
    git(baton.repo, "commit", "--all", "--message", "Edit")

    plan = rerun(baton, "--dry-run").data
    assert [[each["step"] for each in plan[key]] for key in ("keeps", "runs_from")] == [
        ["a"],
        ["b"],
    ]
    assert len(baton("runs", "--json").data["runs"]) == 1
    done = baton("rerun", "last")
    assert (done.status, baton.marks) == (0, ["a", "hello old", "hello old"])
    assert done.err.index("Keeps: a.") < done.err.index("[b] started")
    assert "succeeded (kept)" in done.out
    versions = baton("stats", "--by", "version", "--json").data["groups"]
    assert [each["commit"] for each in versions] == [
        plan["other_base"],
        git(baton.repo, "rev-parse", "HEAD"),
    ]
    rerun(baton, "--input", "word=other")
    assert baton.marks[3:] == ["other old"]


def test_a_rerun_has_the_edits_that_dirty_took(project):
    baton = project("steps: [{id: a, workspace: new, command: mark old $(cat v)}]", {"v": "one"})
    write(baton.repo, {"v": "two"})
    baton.run("--dirty")
    write(baton.repo, {"v": "three"})
    edit(baton, "old", "new")
    assert (rerun(baton).data["dirty"], baton.marks) == (True, ["old two", "new two"])


def test_a_script_of_the_workflows_folder_changes_the_steps_that_use_the_folder(project):
    head = "schemaVersion: v1alpha1\nname: own\ndescription: A test.\n"
    steps = """steps:
      - {id: a, command: mark a}
      - {id: b, needs: a, command: 'sh "$BATON_WORKFLOW_DIR/b.sh"'}
      - {id: c, needs: b, prompt_file: c.md}
    """
    texts = {"WORKFLOW.yaml": head + steps, "b.sh": "mark b", "c.md": "One"}
    files = {f".baton/workflows/own/{name}": text for name, text in texts.items()}
    baton = project("steps: [{id: a, command: x}]", CONFIG | files)
    baton("run", "own")
    edit(baton, "One", "Two", ".baton/workflows/own/c.md")
    assert (rerun(baton).steps["c"]["reused"], baton.marks) == (None, ["a", "b"])
    edit(baton, "mark b", "mark new", ".baton/workflows/own/b.sh")
    assert (rerun(baton).status, baton.marks) == (0, ["a", "b", "new"])


def test_a_log_that_is_newly_read_comes_from_the_earlier_run(project):
    baton = project("steps:\n  - {id: a, command: 'mark a; echo printed >&2'}\n")
    baton.run()
    with (baton.repo / FILE).open("a") as file:
        file.write("  - {id: b, needs: a, env: {L: '{{ steps.a.log }}'}, command: mark $L}\n")
    assert (rerun(baton).status, baton.marks) == (0, ["a", "printed"])


def test_no_post_or_delivery_is_repeated_unless_it_is_named(pipeline):
    body = """
        steps:
          - {id: fix, workspace: new, command: echo one > file, deliver: pr}
          - {id: say, needs: fix, post: {issue: {title: Done, body: "See {{ steps.fix.pr.url }}"}}}
    """
    ci = pipeline(body)
    first = ci.job().run("flow")
    laptop, run = laptop_with_token(ci), first.data["run"]

    def counts():
        return len(ci.forge.requests), len(ci.forge.issues)

    same = rerun(laptop, "--post", run=run)
    assert same.steps["fix"]["changes"]["pr_url"] == first.steps["fix"]["changes"]["pr_url"]
    edit(laptop, "echo one", "echo two")
    held = laptop("rerun", run, "--post")
    assert (held.status, counts()) == (0, (1, 1)), held.out + held.err
    assert f"Not sent, since run {run} has posted" in held.err
    assert "not delivered again" in held.out
    named = rerun(laptop, "--post", "--repeat", "fix", "--repeat", "say")
    assert (named.status, counts(), bool(named.steps["fix"]["reused"])) == (0, (2, 2), True)
    [counted] = laptop("stats", "--json").data["groups"]
    assert (counted["runs"], counted["pull_requests"]["opened"]) == (3, 1)


def test_the_earlier_run_does_not_repeat_a_once_step_of_its_rerun(project):
    body = """
        steps:
          - {id: a, command: test -e $HOME/ready}
          - {id: ship, needs: a, once: true, command: mark ship}
          - {id: say, needs: ship, post: {comment: Shipped}}
    """
    baton = project(body)
    first = baton.run().data["run"]
    Path.home().joinpath("ready").touch()
    plan = rerun(baton, "--dry-run").data
    assert plan["may_do"] == [{"step": "ship", "kind": "once"}, {"step": "say", "kind": "post"}]
    assert rerun(baton).status == 0
    baton("retry", first)
    held = baton("resume", first, "--json")
    assert (held.steps["ship"]["code"], baton.marks) == ("interrupted", ["ship"])
    baton("retry", first, "ship")
    assert (baton("resume", first).status, baton.marks) == (0, ["ship", "ship"])


def test_bad_requests_start_nothing(project):
    body = "steps: [{id: first, command: hold first}, {id: more, needs: first, command: 'true'}]"
    baton = project(body)
    process = baton.begin(until="first")
    assert rerun(baton).error["code"] == "invalid_state"
    baton.release("first")
    process.finish()
    assert 'did you mean "first"?' in rerun(baton, "--from", "frist").error["message"]
    assert rerun(baton, "--repeat", "first[0]").error["code"] == "step_not_found"
    edit(baton, "steps:", "inputs: {new: string}\nsteps:")
    assert rerun(baton).error["code"] == "invalid_inputs"
    assert len(baton("runs", "--json").data["runs"]) == 1


def test_a_field_of_the_event_that_was_not_fetched_is_not_given_as_empty(project):
    baton = project("steps: [{id: a, prompt: 'On {{ event.pr.head }}'}]", CONFIG)
    write(baton.stage, {"event.json": json.dumps({"kind": "pull_request", "pr": {"head": "x"}})})
    assert baton.run("--event", f"@{baton.stage}/event.json").status == 0
    edit(baton, "pr.head", "pr.diff")
    assert "now reads event.pr.diff" in rerun(baton).error["message"]


@pytest.mark.parametrize("name", ["store", "run-ref"])
def test_the_work_of_a_run_that_1_0_stored_is_kept(pipeline, name):
    archive = Path(__file__).parents[1] / f"formats/1/{name}.tar.gz"
    opened = Opened(pipeline(None, platform="generic"), archive)
    plan = rerun(opened.baton, "--dry-run", run=opened.run).data
    assert {"plan", "build", "draft"} <= {each["step"] for each in plan["keeps"]}

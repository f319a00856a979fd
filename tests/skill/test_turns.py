"""A session drives a run with `baton turn`. The test plays the agent, and the worker is real."""

import os
import shlex
import signal
import subprocess
import time
from pathlib import Path

from runner.skill.worker import IDLE_SECONDS
from runner.store.driver_lock import is_held
from tests.rigs.baton import COMMAND, wait_until
from tests.rigs.repos import bare_origin, git, write
from tests.rigs.tools import need

AGENT = {"CLAUDE_CODE_SESSION_ID": "dummy"}
WRITE = "steps: [{id: write, workspace: new, prompt: Write.}]"
# Stands in for the agent that `baton resume` starts.
TOOL = """
tools: {default: toy}
custom_tools: {toy: {command: 'cp a.txt seen.txt; echo {} > "$BATON_RESULT"'}}
"""


def turn(baton, *words, **env):
    return baton("turn", *words, "--json", **AGENT | env)


def start(baton, *words, **env):
    return turn(baton, "start", "flow", *words, **env).data


def follow(baton, command, result=None):
    """Run a command from a turn, with this result in place of its last word."""
    words = shlex.split(command)[2:]
    return turn(baton, *(words if result is None else [*words[:-1], f"--result={result}"]))


def steps(data):
    return {step["path"]: step for step in data["summary"]["steps"]}


def files_of(baton, step):
    return git(baton.repo, "ls-tree", "--name-only", step["changes"]["to"]).split()


def run_folder(baton):
    (folder,) = baton.home.glob("repos/*/runs/*")
    return folder


def await_exit(baton):
    wait_until(lambda: not is_held(run_folder(baton) / "turns/worker.json"))


def test_a_session_does_the_prompts_and_baton_does_the_rest(project, tmp_path):
    body = """
        invoke: ask
        inputs: {topic: string}
        setup: {command: mark setup}
        steps:
          - id: write
            workspace: new
            requires: {host: true}
            timeout: 1h
            prompt: Write about {{ inputs.topic }}.
            output: {words: number}
            deliver: push
          - id: count
            needs: write
            workspace: read-only
            env: {N: "{{ steps.write.outputs.words }}"}
            command: mark "$N $(cat a.txt)"
          - {id: pick, needs: count, choose: {message: Which one, options: [a, b]}}
          - {id: ship, needs: pick, approve: {message: Ship it, required: true}}
        finally:
          - {id: tidy, command: mark tidied}
    """
    origin = bare_origin(tmp_path / "origin")
    baton = project(body, origin=origin)
    assert turn(baton, "start", "flow", "--input=topic=owls").error["code"] == "confirm_needed"
    first = start(baton, "--input=topic=owls", "--confirmed")
    (task,), run = first["tasks"], first["run"]
    assert (task["prompt"], task["access"]) == ("Write about owls.", "worktree")
    assert 3500 < task["seconds_left"] <= 3600
    assert baton.marks == ["setup"]
    write(Path(task["directory"]), {"a.txt": "hoot"})
    for wrong in ("three", '{"words": "3"}'):
        assert follow(baton, task["done"], wrong).error["code"] == "invalid_output"

    checkout, baton.repo = baton.repo, Path(task["directory"])  # its shell has stayed there
    second = follow(baton, task["done"], '{"words": 3}').data
    baton.repo = checkout
    assert (second["state"], baton.marks[-1]) == ("question", "3 hoot")
    assert git(origin, "show", "main:a.txt") == "hoot"

    third = follow(baton, second["gates"][0]["answers"][1]).data
    (gate,) = third["gates"]
    assert (third["state"], third["next"], gate["answers"]) == ("person", None, [])
    assert steps(third)["pick"]["answer"]["choice"] == "b"
    assert turn(baton, "answer", run, gate["id"], "--result=yes").error["code"] == "agent_in_path"
    assert baton(*shlex.split(gate["respond"].partition("&& baton")[2])).status == 0
    last = baton("turn", "next", run, **AGENT)
    assert f"Run {run} of flow succeeded" in last.out
    assert "later job" not in last.out
    assert baton.marks[-1] == "tidied"
    assert git(baton.repo, "status", "--porcelain") == ""
    assert not (baton.repo / "a.txt").exists()


def test_a_killed_or_repeated_call_does_nothing_twice(project):
    body = """
        steps:
          - {id: slow, command: mark slow; hold slow}
          - id: ask
            needs: slow
            prompt: Again?
            output: yes | no
            loop: {back_to: ask, max_iterations: 3, while: steps.ask.outputs == 'yes'}
    """
    baton = project(body)
    call = baton.fork("turn", "start", "flow", **AGENT)
    baton.reach("slow", call)
    os.killpg(call.pid, signal.SIGKILL)
    again = start(baton, "--wait=100ms")
    assert (again["state"], len(baton("runs", "--json").data["runs"])) == ("working", 1)
    baton.release("slow")
    (first,) = follow(baton, again["next"]).data["tasks"]
    (second,) = follow(baton, first["done"], "yes").data["tasks"]
    repeated = follow(baton, first["done"], "no").data
    assert "already has its result" in repeated["notice"]
    assert repeated["tasks"] == [second]
    last = follow(baton, second["done"], "no").data
    assert (last["summary"]["status"], steps(last)["ask"]["pass"]) == ("succeeded", 2)
    assert baton.marks == ["slow"]


def test_parallel_tasks_come_in_one_turn_and_each_is_checked(project):
    secret, long = "hunter2-hunter2-hunter2", "Look closely. " * 1000
    body = f"""
        steps:
          - {{id: leak, workspace: new, prompt: Leak.}}
          - {{id: give-up, needs: [], workspace: new, prompt: Try.}}
          - {{id: look, needs: [], prompt: {long}}}
          - {{id: ask, needs: [], answer: Why, output: {{text: string}}}}
    """
    baton = project(body)
    baton.env["MY_TOKEN"] = secret
    first = start(baton)
    leak, give_up, look, ask = first["tasks"]
    assert len({leak["directory"], give_up["directory"], look["directory"]}) == 3
    text = baton("turn", "next", first["run"], **AGENT).out
    assert (len(text) < 5000, look["prompt_file"] in text) == (True, True)
    assert Path(look["prompt_file"]).read_text().strip() == long.strip()
    write(Path(leak["directory"]), {"a.txt": secret})
    write(Path(give_up["directory"]), {"half.txt": "half"})
    follow(baton, give_up["fail"], "It is too hard.")
    follow(baton, ask["done"], "Because.")
    left = turn(baton, "done", first["run"], look["id"], "--result-file=-", stdin=f"It's {secret}")
    assert left.data["tasks"] == [leak]
    found = steps(follow(baton, leak["done"]).data)
    assert found["leak"]["code"] == "secret_in_commit"
    assert "It is too hard." in found["give-up"]["message"]
    assert "half.txt" in files_of(baton, found["give-up"])
    assert found["look"]["outputs"] == {"text": "It's <REDACTED:MY_TOKEN>"}
    assert found["ask"]["outputs"] == {"text": "Because."}
    stored = (each for each in run_folder(baton).rglob("*") if each.is_file())
    assert not any(secret.encode() in each.read_bytes() for each in stored)


def test_a_task_gets_earlier_work_and_only_the_access_that_its_step_has(project):
    body = """
        steps:
          - {id: left, workspace: new, command: echo 1 > a.txt; echo x > built, artifacts: [built]}
          - {id: right, needs: [], workspace: new, command: echo 2 > a.txt}
          - {id: join, needs: [left, right], workspace: new, prompt: Join., max_turns: 5}
          - {id: review, needs: join, workspace: read-only, prompt: Review.}
    """
    baton = project(body)
    (join,) = start(baton)["tasks"]
    assert "with conflicts in:\n- a.txt" in join["prompt"]
    assert "at most 5 turns" in join["rules"][0]
    built = Path(join["prompt"].rpartition("built are under ")[2].removesuffix("."))
    assert (built / "left/built").read_text() == "x\n"
    write(Path(join["directory"]), {"a.txt": "1 2"})
    (review,) = follow(baton, join["done"]).data["tasks"]
    assert (review["access"], Path(review["directory"], "a.txt").read_text()) == (
        "read-only",
        "1 2",
    )
    write(Path(review["directory"]), {"a.txt": "edited"})
    found = steps(follow(baton, review["done"]).data)
    assert (found["join"]["status"], found["join"]["unenforced"]) == ("succeeded", ["max_turns"])
    assert found["review"]["code"] == "read_only_dirty"


def test_an_interactive_prompt_needs_a_user_and_keeps_its_edits_to_the_checkout(project):
    baton = project("steps: [{id: pair, interactive: true, prompt: Pair.}]")
    assert start(baton, CI="true")["held"][0]["missing"] == ["hitl"]
    (pair,) = turn(baton, "next", "last").data["tasks"]
    assert (pair["access"], pair["directory"]) == ("checkout", str(baton.repo))
    write(baton.repo, {"notes.txt": "ours"})
    assert follow(baton, pair["done"]).data["summary"]["status"] == "succeeded"


def test_a_sandboxed_call_says_what_to_ask_for(project):
    baton = project(WRITE)
    sandbox = [need("bwrap"), "--ro-bind", "/", "/", "--dev", "/dev", *COMMAND]
    done = subprocess.run(
        [*sandbox, "turn", "start", "flow"], cwd=baton.repo, capture_output=True, text=True
    )
    assert (done.returncode, "run outside the sandbox" in done.stderr) == (2, True), done.stderr


def test_a_result_is_handed_back_once_if_the_checkout_has_changed(project):
    baton = project(WRITE)
    (task,) = start(baton)["tasks"]
    write(baton.repo, {"a.txt": "misplaced"})
    (back,) = follow(baton, task["done"]).data["tasks"]
    assert "checkout changed while this task was open: a.txt" in back["problem"]
    (baton.repo / "a.txt").rename(Path(task["directory"], "a.txt"))
    assert "a.txt" in files_of(baton, steps(follow(baton, task["done"]).data)["write"])


def test_a_step_that_needs_a_guard_is_held_whatever_the_machine_allows(project):
    body = """
        steps:
          - {id: secret, prompt: Go., requires: {env: [DEPLOY_KEY]}}
          - {id: deploy, needs: [], command: mark deployed, requires: {env: [DEPLOY_KEY]}}
          - {id: boxed, needs: [], prompt: Go., requires: {isolation: sandbox}}
          - {id: offline, needs: [], prompt: Go., requires: {network: false}}
          - {id: budget, needs: [], prompt: Go., budget: {tokens: 1000}}
          - {id: mcp, needs: [], prompt: Go., mcp: [docs]}
          - {id: limited, needs: [], prompt: Go., agent: reader}
          - {id: second, needs: [], prompt: Go., tool: codex}
          - id: free
            needs: []
            prompt: Go.
            permissions: unattended
            requires: {isolation: sandbox, strict: true}
          - {id: say, needs: [], post: {to: 1, comment: Hello.}}
          - {id: plain, needs: [], command: 'mark "plain ${DEPLOY_KEY:-}"'}
    """
    files = {
        ".baton/config.yaml": "mcp: {docs: {command: 'true'}}",
        ".baton/agents/reader.md": "---\ntools: Read\n---\nRead.",
    }
    baton = project(body, files)
    baton.configure("best_effort: true\nsandbox: true")
    held = start(baton, DEPLOY_KEY="hunter2-hunter2")
    assert (held["state"], held["tasks"], baton.marks) == ("held", [], ["plain "])
    assert {each["step"]: each["missing"] for each in held["held"]} == {
        "secret": ["env"],
        "deploy": ["env"],
        "boxed": ["isolation"],
        "offline": ["network"],
        "budget": ["tokens"],
        "mcp": ["mcp"],
        "limited": ["limit_tools"],
        "second": ["tool.codex"],
        "free": ["unattended", "isolation"],
        "say": ["post"],
    }
    assert held["resume"] == f"cd {baton.repo} && baton resume {held['run']} --post"
    baton.resume("--only=deploy", DEPLOY_KEY="hunter2-hunter2")
    assert baton.marks[-1] == "deployed"


def test_resume_takes_over_an_abandoned_session_with_its_edits(project):
    body = """
        steps:
          - {id: write, workspace: new, prompt: Write.}
          - {id: slow, needs: [], once: true, command: mark slow; hold slow}
    """
    baton = project(body, {".baton/config.yaml": TOOL})
    (task,) = start(baton)["tasks"]
    write(Path(task["directory"]), {"a.txt": "half"})
    resume = baton.fork("resume", "last", "--json")
    wait_until(lambda: is_held(run_folder(baton) / "turns/takeover.lock"))
    baton.release("slow")
    done = resume.finish()
    assert (done.data["status"], baton.marks) == ("succeeded", ["slow"]), done.err
    assert git(baton.repo, "show", f"{done.steps['write']['changes']['to']}:seen.txt") == "half"
    assert follow(baton, task["done"]).data["state"] == "finished"


def test_edits_outlast_a_killed_worker_and_one_that_gave_up_waiting(project):
    body = """
        steps:
          - {id: write, workspace: new, prompt: Write. Leave notes in $BATON_RUN_DIR.}
          - {id: read, needs: write, command: 'mark "$(cat "$BATON_RUN_DIR/notes")"'}
    """
    baton = project(body, {"old.txt": "old"})
    first = start(baton)
    (task,) = first["tasks"]
    directory = Path(task["directory"])
    write(directory, {"a.txt": "one"})
    long_ago = time.time() - IDLE_SECONDS - 1
    os.utime(run_folder(baton) / "turns/called", (long_ago, long_ago))
    await_exit(baton)
    assert git(baton.repo, "show", f"baton/{first['run']}/write/p1:a.txt") == "one"

    (again,) = turn(baton, "next", first["run"]).data["tasks"]
    assert (again["id"], again["directory"]) == (task["id"], task["directory"])
    write(directory, {"b.txt": "two"})
    git(directory, "add", "b.txt")
    git(directory, "commit", "-m", "Its own commit")
    (worker,) = baton.survivors(baton.repo)
    worker.kill()
    await_exit(baton)
    write(directory, {"c [1].txt": "three", "old.txt": None})
    write(Path(task["variables"]["BATON_RUN_DIR"]), {"notes": "noted"})
    last = follow(baton, task["done"], "Done.").data
    end = steps(last)["write"]["changes"]["to"]
    changed = git(baton.repo, "diff", "--name-status", "main", end).splitlines()
    assert changed == ["A\ta.txt", "A\tb.txt", "A\tc [1].txt", "D\told.txt"]
    assert steps(last)["write"]["outputs"] == {"text": "Done."}
    assert baton.marks == ["noted"]


def test_a_cancelled_or_late_task_keeps_its_edits_and_takes_no_result(project):
    body = """
        steps:
          - {id: write, workspace: new, prompt: Write.}
          - {id: late, needs: [], prompt: Hurry., timeout: 300ms}
        finally: [{id: tidy, command: mark tidied}]
    """
    baton = project(body)
    first = start(baton)
    wait_until(lambda: baton("status", "last", "--json").steps["late"]["code"] == "timeout")
    (task,) = turn(baton, "next", first["run"]).data["tasks"]
    write(Path(task["directory"]), {"a.txt": "half"})
    baton("cancel", "last")
    last = follow(baton, task["done"]).data
    assert "is over, and your result was not used" in last["notice"]
    assert (last["summary"]["status"], baton.marks) == ("cancelled", ["tidied"])
    assert "a.txt" in files_of(baton, steps(last)["write"])


def test_a_wrong_call_is_refused_with_its_fix(project):
    baton = project(WRITE)
    run = baton("start", "flow").data["run"]
    for words, code in (
        (["go", run], "invalid_usage"),
        (["done", run, "--result=x"], "invalid_usage"),
        (["done", run, "t1"], "invalid_usage"),
        (["done", run, "t1", "--result-file=missing"], "invalid_usage"),
        (["next", run, "--input=a=b"], "invalid_usage"),
        (["work", run], "invalid_usage"),
        (["done", run, "../t1", "--result=x"], "step_not_found"),
        (["answer", run, "g1", "--result=yes"], "step_not_found"),
        (["next", "r0123456789ab"], "run_not_found"),
    ):
        assert turn(baton, *words).error["code"] == code, words
    assert turn(baton, "start", "flow", BATON_RUN=run).error["code"] == "nested_workflow"


def test_a_run_that_another_baton_drives_is_left_to_it(project):
    baton = project("steps: [{id: slow, command: hold slow}]")
    driver = baton.begin(until="slow")
    assert turn(baton, "next", "last").error["code"] == "driver_running"
    baton.release("slow")
    assert driver.finish().status == 0

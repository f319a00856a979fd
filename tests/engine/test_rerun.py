"""What a rerun keeps, what it runs, and what it never repeats."""

from unittest.mock import patch

import pytest

from runner.engine.fingerprints import Fingerprints
from runner.engine.scope import changes_of
from tests.engine import reruns
from tests.engine.harness import RUN, Harness, make_driver
from tests.engine.reruns import rerun_of
from tests.engine.test_shards import flow as sharded_flow
from tests.engine.test_shards import merge, scattered, shard_of
from tests.engine.test_waits import FOLLOW, LOOKS, ON_ISSUE, URL, deliver, look

CHAIN = """
- { id: a, workspace: new, prompt: First }
- { id: b, needs: a, workspace: new, prompt: Second }
- { id: c, needs: b, prompt: Third }
- { id: beside, needs: [], prompt: Other }
"""
REPAIR = """
- id: fix
  workspace: new
  workflow:
    steps:
      - { id: edit, prompt: Edit }
      - { id: test, needs: edit, command: test, allow_failure: true }
      - id: repair
        needs: test
        if: steps.test.outcome == 'failed'
        prompt: Repair
        loop: { back_to: test, max_iterations: 3 }
- { id: sum, needs: fix, prompt: Sum up }
"""


def played(main, *arguments, failing=(), **options):
    harness = Harness(main, *arguments, **options)
    harness.play(failing)
    return harness


def names(nodes):
    return [node.path for node in nodes]


def test_a_rerun_after_a_random_edit_ends_as_a_fresh_run_does():
    seen = reruns.compare(100)
    wanted = ["kept and ran", "kept a commit", "kept in a loop", "kept a failure", "kept all"]
    assert all(seen[each] for each in [*wanted, "kept after a gate", "had a delivery"]), seen


@pytest.mark.parametrize("part", ["_task", "_context"])
def test_the_comparison_fails_if_a_fingerprint_lacks_a_part(part):
    with patch.object(Fingerprints, part, lambda *_: ""), pytest.raises(AssertionError):
        reruns.compare(300)


@pytest.mark.parametrize(
    ("old", "new", "runs"),
    [
        ("Third", "Edited", ["c"]),
        ("Second", "Edited", ["b", "c"]),
        ("Other", "Edited", ["beside"]),
        ("prompt: Second", "prompt: Second, model: large", ["b", "c"]),
        ("prompt: Second", "prompt: Second, commit: Words", ["b", "c"]),
        ("prompt: Third", "prompt: Third, requires: {network: false}", ["c"]),
        ("needs: b", "needs: a", ["c"]),
        ("prompt: First", "prompt: First, timeout: 1h, budget: {tokens: 9}, max_turns: 3", []),
        ("prompt: Third", "prompt: Third, if: steps.b.outcome == 'success'", []),
    ],
)
def test_only_an_edited_step_and_what_follows_it_run(old, new, runs):
    assert rerun_of(played(CHAIN), CHAIN.replace(old, new)).play() == runs


@pytest.mark.parametrize(
    ("path", "before", "after"),
    [
        ("agents/critic.md", "Be kind.", "Be harsh."),
        ("prompts/look.md", "Look.", "Look again."),
        ("models/aliases.yaml", "aliases: {big: {claude: one}}", "aliases: {big: {claude: two}}"),
        ("config.yaml", "tools: {critic: claude}", "tools: {critic: codex}"),
    ],
)
def test_a_step_changes_with_the_files_that_it_uses(path, before, after):
    main = """
    - { id: a, command: x }
    - { id: b, needs: a, agent: critic, model: big, prompt_file: prompts/look.md }
    """
    files = {"agents/critic.md": "Be kind.", "prompts/look.md": "Look.", path: before}
    files.setdefault("models/aliases.yaml", "aliases: {big: {claude: one, codex: one}}")
    first, driver = Harness(main, files=files), make_driver(can={"tools": ["claude", "codex"]})
    assert first.play(driver=driver) == ["a", "b"]
    assert rerun_of(first, main, files=files).play(driver=driver) == []
    assert rerun_of(first, main, files=files | {path: after}).play(driver=driver) == ["b"]


def test_kept_commits_are_on_the_new_runs_branches_and_cost_nothing():
    first = Harness(CHAIN)
    first.play(["c"], tokens=7)
    second = rerun_of(first, CHAIN)
    lease = second.take()
    assert (lease["step"], lease["workspace"]["start"]) == ("c", "bP1")
    assert second["b"].changes == first["b"].changes | {"branch": f"baton/{second.run.id}/b/p1"}
    assert (second["b"].reused, second.run.root.spent) == ({"run": RUN, "number": 1}, 0)


@pytest.mark.parametrize(("name", "runs"), [("b", ["b", "c"]), ("beside", ["beside"])])
def test_from_also_runs_a_step_and_what_follows(name, runs):
    assert rerun_of(played(CHAIN), CHAIN, start_from=[name]).play() == runs


def test_from_takes_a_workflow_step_or_one_item():
    main = """
    inputs: { n: json }
    steps: [{ id: each, for_each: { items: inputs.n, max_parallel: 1 }, command: x }]
    """
    first = played(main, {"n": [1, 2, 3]})
    assert rerun_of(first, main, start_from=["each[0]"]).play() == ["each[0]"]
    assert rerun_of(first, main, start_from=["each"]).play() == ["each[0]", "each[1]", "each[2]"]
    assert rerun_of(played(REPAIR), REPAIR, start_from=["fix"]).play()[0] == "fix.edit"


def repaired():
    first = Harness(REPAIR)
    for outcome in ("success", "failed", "success", "failed", "success", "success", "failed"):
        first.report(first.take(), outcome)
    return first


def test_a_failure_is_kept_if_kept_work_went_on_from_it():
    first = repaired()
    second = rerun_of(first, REPAIR.replace("Sum up", "Edited"))
    assert second.play() == ["sum"]
    assert changes_of(second.run, second["fix"])["commits"] == [
        *("fixeditP1", "fixrepairP1", "fixrepairP2")
    ]
    third = rerun_of(first, REPAIR.replace("prompt: Repair", "prompt: Edited"))
    assert third.play() == ["fix.test", "sum"]


def test_the_passes_that_a_retry_replaced_do_not_count():
    first = played(CHAIN, failing=["b"])
    first.retry()
    first.play(["c"])
    second = rerun_of(first, CHAIN)
    assert (second.play(), second["b"].key, second["b"].reused["number"]) == (["c"], ("b", 1), 2)


def test_a_rerun_of_a_rerun_keeps_the_work_of_both():
    edited = CHAIN.replace("Second", "Edited")
    second = rerun_of(played(CHAIN), edited)
    second.play(["c"])
    third = rerun_of(second, edited)
    assert third.play() == ["c"]
    assert [third[each].reused["run"] for each in "ab"] == [RUN, second.run.id]


def test_a_retry_in_a_rerun_runs_a_step_whose_failure_was_kept():
    main = """
    - { id: test, command: x }
    - { id: tell, needs: test, if: "steps.test.outcome == 'failed'", prompt: Tell }
    """
    second = rerun_of(played(main, failing=["test"]), main)
    assert (second.play(), second.state()) == ([], "failed:command_failed")
    second.retry()
    assert (second.play(), second.state()) == (["test"], "succeeded")


def test_the_work_of_shards_is_kept():
    first = scattered(sharded_flow())
    first = merge(first, [shard_of(first, number) for number in (1, 2, 3)], (1, 2, 3))
    first.play()
    runs = rerun_of(first, sharded_flow()).play()
    assert runs == [
        *("each[2].edit", "each[2].test", "each[4].test", "each[7].edit", "each[7].test", "last")
    ]


GATED = """
- { id: plan, prompt: Plan }
- { id: ok, needs: plan, approve: Go on? }
- { id: build, needs: ok, prompt: "Build {{ steps.ok.note }}" }
- { id: tell, needs: build, prompt: Tell }
"""


@pytest.mark.parametrize(("note", "runs"), [(None, ["tell"]), ("in blue", ["build", "tell"])])
def test_a_gate_is_asked_again_and_later_steps_are_kept_for_the_same_answer(note, runs):
    first = played(GATED)
    first.respond("ok", "yes")
    first.play()
    second = rerun_of(first, GATED.replace("Tell", "Edited"))
    assert (names(second.plan.kept), names(second.plan.if_answered)) == (["plan"], ["build"])
    assert (second.play(), second.state("ok", "build")) == ([], "waiting pending")
    second.respond("ok", "yes", note=note)
    assert second.play() == runs


def test_an_end_does_not_overtake_an_edited_step_that_came_before_it():
    main = """
    ends: { done: succeeded }
    steps: [{ id: a, prompt: First }, { id: b, needs: [], command: x, end: done }]
    """
    second = rerun_of(played(main), main.replace("First", "Edited"))
    assert (second.play(), second[""].end, bool(second["b"].reused)) == (["a"], "done", True)


def test_commands_that_finally_may_have_undone_run_again_and_change_nothing_else():
    main = """
    steps:
      - { id: up, command: start }
      - { id: work, needs: up, prompt: Work }
      - { id: last, needs: work, prompt: Last }
    finally: [{ id: down, command: stop }]
    """
    second = rerun_of(played(main), main.replace("Last", "Edited"))
    assert second.play() == ["up", "last", "finally.down"]


ONCE = """
- { id: build, prompt: Build }
- { id: ship, needs: build, command: ship, once: true }
- { id: check, needs: ship, command: check }
"""


def test_a_once_step_is_not_repeated_though_what_it_needs_has_changed():
    first, edited = played(ONCE), ONCE.replace("Build", "Edited")
    second = rerun_of(first, edited)
    assert second.play() == ["build", "check"]
    assert second["ship"].reused == {"run": RUN, "has_changed": True}
    assert rerun_of(second, edited.replace("command: ship", "command: new")).play() == ["check"]
    assert rerun_of(second, edited, repeat=["ship"]).play() == ["ship", "check"]
    assert rerun_of(first, ONCE, start_from=["build"]).play() == ["build", "check"]
    assert rerun_of(first, ONCE, start_from=["ship"]).play() == ["ship", "check"]


def test_a_once_step_that_failed_runs_only_when_it_is_named():
    second = rerun_of(played(ONCE, failing=["ship"]), ONCE)
    assert (second.play(), second.state("ship")) == ([], "failed:interrupted")
    second.retry("ship")
    assert second.play() == ["ship", "check"]


def test_a_once_step_that_another_rerun_ran_is_not_repeated():
    first = played(ONCE, failing=["build"])
    second = rerun_of(first, ONCE)
    assert second.play() == ["build", "ship", "check"]
    assert rerun_of(first, ONCE, others=[second]).play() == ["build", "check"]


def test_of_once_items_only_those_run_that_the_earlier_run_had_and_left():
    main = """
    inputs: { n: json }
    steps:
      - id: each
        for_each: { items: inputs.n }
        workflow: { steps: [{ id: a, command: x }, { id: b, needs: a, command: y, once: true }] }
    """
    first = played(main, {"n": ["done", "left"]}, failing=["each[1].a"])
    second = rerun_of(first, main, {"n": ["left", "new", "done"]})
    assert [each for each in second.play() if each.endswith("b")] == ["each[0].b"]
    assert second.state("each[1].b", "each[2].b") == "failed:interrupted succeeded"


STACK = """
- { id: a, workspace: new, prompt: First, deliver: pr }
- { id: b, needs: a, workspace: new, prompt: Second, deliver: push }
"""


def delivered_first():
    first = Harness(STACK)
    deliver(first)
    first.report(first.take(), "failed")
    return first


def test_a_later_delivery_goes_to_the_pull_request_that_is_kept():
    second = rerun_of(delivered_first(), STACK)
    second.report(second.take())
    assert second["a"].pr_url == URL
    assert second.take()["deliver"]["target"] == f"baton/{RUN}/a/p1"


def test_changed_work_is_not_delivered_and_neither_is_what_builds_on_it():
    edited = STACK.replace("First", "Edited")
    second = rerun_of(delivered_first(), edited)
    second.report(lease := second.take(), changes=reruns.changes(lease, "new"))
    assert (second.play(), second.state()) == (["b"], "succeeded")
    assert [(second[each].delivery["held"], second[each].pr_url) for each in "ab"] == [
        ("a", None)
    ] * 2
    assert rerun_of(second, edited, repeat=["b"]).play() == []
    assert rerun_of(second, edited, repeat=["a"]).take()["deliver"]["commit"] == "new"


def test_a_wait_is_kept_so_that_an_edited_prompt_gets_the_same_feedback():
    first = Harness(FOLLOW, origin=ON_ISSUE)
    deliver(first)
    assert look(first, head="h1", feedback=("c1",)) == "feedback"
    first.report(first.take(LOOKS), "failed", LOOKS)
    second = rerun_of(first, FOLLOW)
    lease = second.take(LOOKS)
    assert (lease["step"], lease["workspace"]["start"]) == ("address", "h1")
    second.report(lease, driver=LOOKS)
    assert second.take(LOOKS)["deliver"]["target"] == "topic"

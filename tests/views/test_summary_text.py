"""A run's text summary fits 80 columns, and ends with valid commands to run next."""

import shlex
import subprocess
import sys

import pytest

from runner.cli.parser import parse
from runner.engine import controls
from runner.engine.summary import summarise
from runner.views.phrases import duration
from runner.views.summary_text import summary_text
from runner.views.table import text_width
from tests.engine.harness import RUN, make_driver
from tests.views.scenes import Scene, failing, fan_out, huge_run

RESUME = f"baton resume {RUN}"


def text_of(run, **how):
    return summary_text(summarise(run, **how))


RERUN = f"baton rerun {RUN}"


def commands(text):
    """Return the commands after `Next:`, and check that the real parser accepts each."""
    lines = [line.split("  #")[0].strip() for line in text.partition("\nNext:\n")[2].splitlines()]
    for line in filter(None, lines):
        for command in line.split(" && "):
            parse(shlex.split(command)[1:], {})
    return list(filter(None, lines))


def test_a_narrow_run_is_one_table_and_a_clean_success_only_suggests_applying_it():
    run = Scene([{"id": "edit", "command": "x", "workspace": "new"}]).play()
    assert text_of(run).splitlines() == [
        f"Run {RUN} of main succeeded.",
        "",
        "STEP  STATUS     BRANCH                       RANGE",
        f"edit  succeeded  baton/{RUN}/edit/p1  base..editP1",
        "",
        "Next:",
        f"  baton apply {RUN}  # merges its work into your branch",
    ]


def test_a_long_loop_shows_its_latest_rounds_and_no_earlier_skipped_pass():
    steps = [{"id": name, "needs": [], "command": "x"} for name in "abc"]
    steps.append({"id": "never", "needs": "a", "if": "steps.a.code", "command": "x"})
    loop = {"steps": steps, "loop": {"max_iterations": 30, "while": "!steps.c.passes[19]"}}
    text = text_of(Scene([{"id": "rounds", "workflow": loop}]).play())
    assert "rounds.c #20" in text and "rounds.a #2 " not in text
    assert text.count("rounds.never") == 1


def test_a_wide_summary_keeps_branches_ranges_and_pull_requests_within_80_columns():
    inner = {"steps": [{"id": "repair-the-tests", "prompt": "Go."}]}
    steps = [{"id": "upgrade-packages", "workspace": "new", "workflow": inner}]
    steps.append({"id": "检查", "needs": [], "command": "x"})
    message = "Some long words about it. " * 4 + "Run `baton env set A_RATHER_LONG_NAME` now."
    run = Scene(steps).play(lambda path: failing(message) if path == "检查" else {"tokens": 10**6})
    run.latest["upgrade-packages"].pr_url = url = "https://github.com/team/shop/pull/1234"
    text = text_of(run)
    assert max(map(text_width, text.splitlines())) <= 80
    for whole in (f"baton/{RUN}/upgrade-packages/p1", url, "`baton env set A_RATHER_LONG_NAME`"):
        assert text.count(whole) == 1
    assert "base..upgradepac" in text


@pytest.mark.parametrize(
    ("keys", "driver", "expected", "words"),
    [
        (
            {"requires": {"labels": ["b", "a"]}},
            make_driver(),
            [f"{RESUME} --labels a,b"],
            "label.a",
        ),
        (
            {"requires": {"env": ["K"]}},
            make_driver(can={"env": []}),
            ["baton env set K", RESUME],
            "--env K",
        ),
        (
            {"requires": {"env": ["K"]}},
            make_driver(allow_env=()),
            [RESUME],
            "# first add the secret",
        ),
        (
            {"requires": {"network": True}},
            make_driver(allow_network=False),
            [RESUME],
            "# first set allow",
        ),
        ({}, make_driver(can={"only": ["other"]}), [RESUME], "# without --only"),
        ({"workspace": "new"}, make_driver(without=["workspace"]), [RESUME], "git repository"),
        (
            {"workspace": "new", "deliver": "pr"},
            make_driver(without=["deliver"]),
            [f"{RESUME} --push"],
            "see why it is held",
        ),
        ({}, make_driver(can={"tools": []}), ["baton doctor", RESUME], "# install claude"),
        ({"interactive": True}, make_driver(), [RESUME], "# at a terminal"),
        ({"budget": {"tokens": 9}}, make_driver(without=["tokens"]), [RESUME], "--tools"),
        (
            {"max_turns": 2},
            make_driver(without=["max_turns"], strict=True),
            [RESUME],
            "without --strict",
        ),
    ],
)
def test_each_kind_of_hold_ends_with_its_command_and_hint(keys, driver, expected, words):
    text = text_of(Scene([{"id": "a", "prompt": "Go."} | keys]).play(driver=driver))
    assert commands(text) == expected
    assert words in text
    assert max(map(text_width, text.splitlines())) <= 80


def test_the_respond_command_uses_the_default_and_handles_a_step_named_like_an_option():
    choose = {"message": "How?", "options": ["fast", "slow"], "default": "slow"}
    text = text_of(Scene([{"id": "-pick", "choose": choose}]).run)
    assert commands(text) == [f"baton respond {RUN} -- -pick slow", RESUME]
    assert "# or fast" in text


def test_a_failure_is_reported_once_and_suggests_logs_and_retry():
    text = text_of(
        fan_out(3).play(lambda path: failing(f"{path} broke") if "[0" not in path else {})
    )
    assert (text.count("each[1] broke"), text.count("each[2] broke")) == (1, 1)
    assert commands(text) == [
        f"baton logs {RUN} 'each[1]'",
        f"baton retry {RUN} && {RESUME}",
        RERUN,
    ]


def test_the_runs_own_failure_is_shown_beside_a_steps_failure_with_the_same_code():
    steps = [{"id": name, "needs": [], "prompt": "x"} for name in "abc"]
    scene = Scene({"budget": {"tokens": 100}, "steps": steps})
    first, second = scene.take(), scene.take()
    scene.report(first, **failing("Its own budget ran out.", "budget_exceeded"), tokens=1)
    scene.report(second, tokens=500)
    text = text_of(scene.run)
    assert "Its own budget ran out." in text and "100 tokens" in text


def test_the_retry_command_names_an_interrupted_once_step():
    scene = Scene([{"id": "pay", "command": "x", "once": True}])
    scene.report(scene.take(), "released")
    assert commands(text_of(scene.run))[-2] == f"baton retry {RUN} pay && {RESUME}"


def test_a_run_that_reached_a_failed_end_suggests_a_new_run():
    ended = Scene({"ends": {"no": "failed"}, "steps": [{"id": "a", "end": "no"}]}).run
    assert commands(text_of(ended)) == ["baton run main", RERUN]


def test_a_running_run_suggests_baton_status():
    assert commands(text_of(fan_out(1).run, driver_at_work=True)) == [f"baton status {RUN}"]


def test_a_cancelled_run_suggests_a_retry():
    scene = fan_out(1)
    with scene.change() as run:
        controls.cancel(run, None)
    assert commands(text_of(run)) == [f"baton retry {RUN} && {RESUME}", RERUN]


def test_unpushed_branches_suggest_resuming_with_push():
    unpushed = fan_out(2, workspace="new").play()
    unpushed.root.unpushed = dict.fromkeys(unpushed.branch_nodes, "No.")
    assert "Not on origin: 2 branches. No." in text_of(unpushed)
    assert commands(text_of(unpushed)) == [f"{RESUME} --push", f"baton apply {RUN}"]


def test_succeeded_items_are_only_counted_in_a_long_table():
    text = text_of(fan_out(60).play(lambda path: failing("Broke.") if "[50" in path else {}))
    assert ("each[50] " in text, "each[0]" in text, "59 succeeded" in text) == (True, False, True)


@pytest.mark.slow
def test_the_text_summary_of_a_huge_run_stays_under_200_lines():
    text = text_of(huge_run())
    assert len(text.splitlines()) < 200
    assert "1,500 waiting" in text.replace("\n", " ")
    assert commands(text)[-1] == f"{RESUME} --labels mac"


@pytest.mark.parametrize(
    ("seconds", "expected"),
    [(0.04, "0.0s"), (59.9, "59s"), (185, "3m05s"), (7800, "2h10m"), (273600, "3d04h")],
)
def test_a_duration_is_rounded_for_reading(seconds, expected):
    assert duration(seconds) == expected


def test_plain_output_imports_neither_rich_nor_jinja():
    script = (
        "import sys, runner.views.summary_text as summary, runner.views.progress as choose\n"
        "summary.table(['A'], [['b']])\n"
        "choose.progress_for(print, print, {'TERM': 'xterm'}, terminal=False)\n"
        "choose.progress_for(print, print, {'TERM': 'dumb'}, terminal=True)\n"
        "choose.progress_for(print, print, {'TERM': 'xterm', 'CI': 'true'}, terminal=True)\n"
        "sys.exit(' '.join({'rich', 'jinja2'} & set(sys.modules)) or None)"
    )
    subprocess.run([sys.executable, "-I", "-c", script], check=True)

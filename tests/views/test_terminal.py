"""Baton in a real terminal: tmux provides the pty and captures the screen."""

import json
import shlex
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.rigs.baton import COMMAND, Baton, wait_until
from tests.rigs.tools import need

pytestmark = pytest.mark.slow

GATES = """
steps:
  - {id: pick, choose: {message: "How?", options: [fast, faster, slow], default: slow}}
  - {id: ship, needs: pick, approve: "Go?", command: "true"}
"""
UNTIL = 'until test -e "$FLAGS/{}"; do sleep 0.05; done'


class Window:
    def __init__(self, folder, socket):
        self.folder, self._tmux = folder, [need("tmux"), "-u", "-f", "/dev/null", "-S", socket]

    def tmux(self, *arguments):
        done = subprocess.run([*self._tmux, *arguments], capture_output=True, check=True)
        return done.stdout.decode()

    def run(self, flow, files=None, **env):
        self.baton = Baton.with_workflow(self.folder, flow, files)
        env |= {"FLAGS": self.folder, "PYTHONUTF8": 1}
        baton = shlex.join(["env", *(f"{k}={v}" for k, v in env.items()), *COMMAND])
        script = f'trap : INT; {baton} run flow --json >"$0"; echo "exit $?"; exec cat'
        size = ("-x", "80", "-y", "24", "-c", self.baton.repo)
        self.tmux("new", "-d", *size, "bash", "-c", script, self.folder / "out")

    def screen(self, *options):
        return self.tmux("capture-pane", "-p", "-S", "-", *options)

    def shows(self, words, times=1):
        """Wait until the words appear, and return that screen."""
        seen = []
        try:
            wait_until(lambda: seen.append(self.screen()) or seen[-1].count(words) >= times, 40)
        except AssertionError:
            pytest.fail(f"{words!r} is not in:\n{seen[-1]}")
        return seen[-1]

    def type(self, *keys):
        self.tmux("send-keys", *keys)

    def result(self, status):
        self.shows(f"exit {status}")
        return {
            s["path"]: s for s in json.loads((self.folder / "out").read_text())["data"]["steps"]
        }


@pytest.fixture
def window(tmp_path):
    with tempfile.TemporaryDirectory(dir="/tmp") as short:  # a socket's path has a small limit
        made = Window(tmp_path, Path(short, "tmux"))
        yield made
        made.tmux("kill-server")


@pytest.mark.parametrize("colour", [True, False])
def test_the_tree_stays_below_the_output_and_leaves_no_trace(window, colour):
    noisy = r"seq 40; printf '\033[2J\033[H\033]2;pwned\007\033[41mred\233 2J\n'"
    window.run(
        f"steps:\n  - id: noisy\n    command: |\n      {noisy}\n      {UNTIL.format('go')}\n"
        "  - {id: later, needs: noisy, command: exit 3}\n",
        **({} if colour else {"NO_COLOR": 1}),
    )
    window.shows("red")
    lines = window.shows("└─○ later").strip().splitlines()
    assert lines[1:41] == [f"[noisy] {n}" for n in range(1, 41)]
    assert "0/2 steps" in lines[-3]
    styled = window.screen("-e")
    assert ("\x1b[" in styled, "\x1b[41m" in styled) == (colour, False)
    assert "pwned" not in window.tmux("display", "-p", "#{pane_title}")
    (window.folder / "go").touch()
    after = window.shows("exit 1")
    assert "[later] failed: command_failed" in after
    assert "─" not in after


def test_the_gate_prompt_takes_defaults_prefixes_and_notes_and_repeats_if_ambiguous(window):
    window.run(GATES)
    assert "Enter means slow" in window.shows("fast / faster / slow >")
    window.type("fa", "Enter")
    window.shows("slow >", 2)
    window.type("Enter")
    window.shows("yes / no >")
    window.type("Enter")  # an approval has no default
    window.shows("yes / no >", 2)
    window.type("Y, 看起来 fine", "Enter")
    answers = {path: step["answer"] for path, step in window.result(0).items()}
    assert (answers["pick"]["choice"], answers["pick"]["note"]) == ("slow", None)
    assert (answers["ship"]["choice"], answers["ship"]["note"]) == ("yes", "看起来 fine")
    assert answers["ship"]["channel"] == "terminal"


@pytest.mark.parametrize(("keys", "status"), [(["C-d"], 3), (["slow", "C-d"], 3), (["C-c"], 130)])
def test_ctrl_c_or_ctrl_d_at_a_gate_leaves_it_waiting(window, keys, status):
    window.run(GATES)
    window.shows("slow >")
    window.type(*keys)
    assert window.result(status)["pick"]["status"] == "waiting"


def test_an_answer_from_elsewhere_withdraws_the_question_and_what_was_half_typed(window):
    window.run(GATES)
    window.shows("slow >")
    window.type("y")
    window.shows("slow > y")
    assert window.baton("respond", "last", "pick", "fast").status == 0
    assert "withdrawn" in window.shows("yes / no >")
    window.type("no", "Enter")
    steps = window.result(0)
    assert (steps["pick"]["answer"]["channel"], steps["ship"]["status"]) == ("cli", "skipped")


def test_an_interactive_step_has_the_screen_alone_and_other_output_follows_it(window):
    tool = (
        'touch "$FLAGS/asked"; printf "Name? "; read name; echo "Hi $name"; echo {} >$BATON_RESULT'
    )
    config = {"tools": {"default": "t"}, "custom_tools": {"t": {"command": tool}}}
    other = f'{UNTIL.format("asked")}; echo meanwhile; sleep 0.3; touch "$FLAGS/said"'
    window.run(
        "steps:\n  - {id: talk, prompt: Hi., interactive: true}\n"
        f"  - {{id: other, needs: [], command: {json.dumps(other)}}}\n",
        {".baton/config.yaml": json.dumps(config)},
    )
    wait_until((window.folder / "said").exists)
    during = window.shows("Name?")
    assert during.strip().endswith("\nName?")
    assert "─" not in during
    window.type("Baton", "Enter")
    after = window.shows("exit 0")
    assert after.index("Hi Baton") < after.index("[other] meanwhile")

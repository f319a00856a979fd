"""The order in which the driver calls a plug-in's methods."""

import asyncio
import signal

import pytest

from runner.cli import local_driver
from runner.driver.driver import Driver
from runner.driver.plugin import Plugin
from runner.errors import BatonError, Code

BEFORE = ["start", "save", "prepare", "run_in_background"]


class Toy(Plugin):
    """Appends each call to a file, and raises an error from the one that is `failing`."""

    def __init__(self, file):
        self.file, self.failing = file, None

    @property
    def calls(self):
        return self.file.read_text().splitlines()

    def called(self, name):
        with self.file.open("a") as file:
            print(name, file=file)
        if name == self.failing:
            raise BatonError(Code.GIT_FAILED, f"The toy's {name} failed.")

    async def start(self):
        self.called("start")
        try:
            await asyncio.Event().wait()
        finally:
            self.called("cancelled")

    async def save(self):
        self.called("save")

    async def prepare(self):
        self.called("prepare")

    async def run_in_background(self):
        self.called("run_in_background")

    async def before_side_effect(self, lease):
        self.called(f"before_side_effect {lease['step']}")

    async def before_step(self):
        self.called("before_step")

    def after_report(self, task):
        self.called(f"after_report {task.lease['step']}")

    async def finish(self):
        self.called("finish")

    async def record(self):
        self.called("record")

    async def release(self):
        self.called("release")


@pytest.fixture
def toy(tmp_path, monkeypatch):
    toy = Toy(tmp_path / "calls")

    def with_toy(context, plugins, *rest, **options):
        return Driver(context, [*plugins, toy], *rest, **options)

    monkeypatch.setattr(local_driver, "Driver", with_toy)
    return toy


def test_a_plugin_is_called_phase_by_phase(project, toy):
    baton = project(
        "steps: [{id: a, command: mark a}, {id: b, needs: [a], once: true, command: mark b}]"
    )
    assert baton("run", "flow").status == 0
    assert toy.calls == [
        *BEFORE,
        *("before_step", "after_report a"),
        *("before_side_effect b", "before_step", "after_report b"),
        *("finish", "cancelled", "record", "save", "release"),
    ]


def test_a_plugin_saves_and_releases_after_an_error(project, toy):
    toy.failing = "prepare"
    done = project("steps: [{id: a, command: mark a}]")("run", "flow", "--json")
    assert done.error["message"] == "The toy's prepare failed."
    assert toy.calls == ["start", "save", "prepare", "cancelled", "save", "release"]


def test_a_plugins_error_keeps_a_once_step_from_starting(project, toy):
    toy.failing = "before_side_effect a"
    baton = project("steps: [{id: a, once: true, command: mark a}]")
    assert (baton("run", "flow", "--json").error["code"], baton.marks) == ("git_failed", [])
    toy.failing = None
    assert (baton("resume", "last").status, baton.marks) == (0, ["a"])


def test_signal_cancels_a_plugins_finish_but_not_its_later_phases(project, toy):
    async def signalled():
        signal.raise_signal(signal.SIGTERM)
        await asyncio.Event().wait()

    toy.finish = signalled
    assert project("steps: [{id: a, command: mark a}]")("run", "flow").status == 143
    assert toy.calls[-4:] == ["cancelled", "record", "save", "release"]

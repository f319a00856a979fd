"""The files through which a session's calls and its worker talk, in the run's folder."""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Mapping
from itertools import takewhile
from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict, cast

from runner.agents.registry import SESSION_VARIABLES
from runner.engine.messages import Identity, StepResult
from runner.engine.node import Node
from runner.errors import check_format
from runner.fs.files import write_atomic
from runner.store.driver_lock import is_held
from runner.store.home import RunFolder

FORMAT = 1
_MACHINE_SUFFIX = " (coding session)"


class SessionInfo(TypedDict):
    root: str  # the project's
    workers: int | None


class Task(TypedDict):
    """A prompt that the worker offers to the session."""

    id: str
    attempt: str
    step: str
    directory: str
    access: Literal["worktree", "checkout", "read-only"]  # what it may change
    prompt: str
    prompt_file: str  # the same text, for when a turn has no room for it
    rules: list[str]
    variables: dict[str, str]
    schema: Any
    expires: float | None  # a Unix time
    problem: NotRequired[str]  # why its last result was not taken


class Offer(TypedDict):
    """What is remembered of a task, also once it is over."""

    id: str
    step: str
    number: int  # the step's pass
    directory: str  # the latest
    checkout: str  # the user's
    answered: str | None  # the attempt that took the session's result
    is_returned: bool  # nobody is left in the directory, so it may be reused


class Exchange:
    def __init__(self, folder: RunFolder, session: str = "none") -> None:
        """`session` is the caller's name, since several sessions may take turns at one run."""
        self._session = session
        self.path = folder.path / "turns"
        self.result = self.path / "worker.json"  # its standard output; locked while it lives
        self.log = self.path / "worker.log"
        self.takeover = self.path / "takeover.lock"  # held by a `resume` that wants the run
        self.called = self.path / "called"  # touched by each call
        self.unseen = self.path / "unseen"  # exists until the session is known to have the run's id
        self._info = self.path / "session.json"
        self._tasks, self._answers = self.path / "tasks", self.path / "answers"
        self._offers = self.path / "offers"
        self._held = self.path / "held" / session  # the tasks that it believes it has
        self._givers = self.path / "givers"  # which session gave each result
        self._shown = self.path / "shown"  # how much of the log has been in a turn

    @property
    def info(self) -> SessionInfo | None:
        """None unless a session has been allowed to drive the run."""
        return cast(SessionInfo | None, _read(self._info))

    def begin(self, info: SessionInfo) -> None:
        _write(self._info, info)

    @property
    def has_worker(self) -> bool:
        return is_held(self.result)

    def reset_for_worker(self) -> None:
        """Forget what the last worker offered. Answers stay, for the next one to take."""
        shutil.rmtree(self._tasks, ignore_errors=True)

    def offer(self, task: Task) -> None:
        _write(self._tasks / f"{task['id']}.json", task)

    def withdraw(self, task: str) -> None:
        (self._tasks / f"{task}.json").unlink(missing_ok=True)

    def tasks(self) -> list[Task]:
        return [cast(Task, task) for file in self._tasks.glob("t*.json") if (task := _read(file))]

    def remember(self, offer: Offer) -> None:
        _write(self._offers / f"{offer['id']}.json", offer)

    def offer_of(self, task: str) -> Offer | None:
        is_id = re.fullmatch(r"t[0-9a-f]{10}", task)
        return cast(Offer | None, _read(self._offers / f"{task}.json")) if is_id else None

    def note_shown(self, task: Task) -> None:
        _write(self._held / f"{task['id']}.json", {"directory": task["directory"]})

    def shown_tasks(self) -> dict[str, str]:
        """Return the tasks that were in a turn, with the directory that it gave."""
        files = sorted(self._held.glob("t*.json"))
        return {file.stem: shown["directory"] for file in files if (shown := _read(file))}

    def forget_shown(self, task: str) -> None:
        (self._held / f"{task}.json").unlink(missing_ok=True)

    def is_with_others(self, task: str) -> bool:
        """Whether a session has the task, besides the one that gave its result."""
        holders = {file.parent.name for file in self._held.parent.glob(f"*/{task}.json")}
        return bool(holders - {self._giver(task)})

    def gave_result(self, task: str) -> bool:
        return self._giver(task) == self._session

    def _giver(self, task: str) -> str | None:
        return (_read(self._givers / f"{task}.json") or {}).get("session")

    def put_answer(self, task: str, result: StepResult) -> None:
        _write(self._givers / f"{task}.json", {"session": self._session})
        _write(self._answers / f"{task}.json", result)

    def has_answer(self, task: str) -> bool:
        return (self._answers / f"{task}.json").exists()

    def answer(self, task: str) -> StepResult | None:
        return cast(StepResult | None, _read(self._answers / f"{task}.json"))

    def drop_answer(self, task: str) -> None:
        (self._answers / f"{task}.json").unlink(missing_ok=True)

    def news(self) -> list[str]:
        """Return the lines that workers have logged since this was last called."""
        start = (_read(self._shown) or {}).get("bytes", 0)
        try:
            with self.log.open("rb") as file:
                file.seek(start)
                data = file.read()
        except FileNotFoundError:
            return []
        data = data[: data.rfind(b"\n") + 1]
        _write(self._shown, {"bytes": start + len(data)})
        return data.decode(errors="replace").splitlines()


def session_identity(root: Path) -> Identity:
    """Its kind is `local`, so `baton resume` takes over its leases and worktrees as its own."""
    machine = os.uname().nodename + _MACHINE_SUFFIX
    return Identity(kind="local", machine=machine, workspace=str(root))


def session_name(env: Mapping[str, str]) -> str:
    """Tell sessions apart, as far as their variables do."""
    return _short_id("s", [env.get(name) for name in SESSION_VARIABLES])


def is_session(driver: Identity) -> bool:
    return driver["kind"] == "local" and driver["machine"].endswith(_MACHINE_SUFFIX)


def task_attempts(node: Node) -> list[str]:
    """Return the session's unbroken series of attempts at its latest task, the latest first."""
    rebuild = node.attempts[-1].get("rebuild")
    own = takewhile(
        lambda each: is_session(each["driver"]) and each.get("rebuild") == rebuild,
        reversed(node.attempts),
    )
    return [each["id"] for each in own]


def task_id(node: Node) -> str:
    """Name a pass's prompt. The name outlives its worker, but not another driver's attempt."""
    return _short_id("t", node.key, task_attempts(node)[-1:])


def gate_id(node: Node) -> str:
    return _short_id("g", node.key)


def _short_id(prefix: str, *parts: object) -> str:
    return prefix + hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:10]


def _write(path: Path, content: Mapping[str, object]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomic(path, json.dumps({"format": FORMAT, **content}).encode())


def _read(path: Path) -> dict[str, Any] | None:
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):  # the latter after a power cut
        return None
    check_format(path, content.pop("format"), FORMAT)
    return content

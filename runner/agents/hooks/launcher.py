"""The program that a tool starts in place of a hook. It chooses the hook's folder and environment.

It runs as a copy, inside the step's sandbox. Only the standard library may be imported here.
"""

import fcntl
import hashlib
import json
import os
import re
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, TypedDict

from runner.agents.hooks.work_copy import HookCode, WorkCopy, changed_code

BLOCK = 2  # The exit status with which a hook blocks a call.
_CANNOT_START = (126, 127)
_CANNOT_BLOCK = ("Setup", "SessionStart", "SessionEnd", "SubagentStart", "Notification")


class Hook(TypedDict):
    name: str  # For the log.
    argv: list[str]
    cwd: str  # From the project's root.
    env: dict[str, str]
    code: HookCode
    guards: bool  # It can block a call, so it blocks it if it cannot run.
    logs_in: bool  # It keeps the tool's own variables, and has no input.
    only_if: dict[str, str]  # It runs only for input with these values, by dotted path.
    only_after: str  # It runs only once a hook that `marks` this has run.
    marks: str
    once: bool
    seconds: float | None  # Its time limit, which leaves out the making of a copy.


class Plan(TypedDict):
    root: str
    base: str  # Empty if the project has no commit.
    state: str  # A folder that the hooks may write to.
    read_only: bool
    may_allow: bool  # A hook may answer for a person who would be asked.
    env: dict[str, str | None]  # What to set, or with None to remove.
    hooks: list[Hook]


def main() -> None:
    """Take the plan's file and a hook's number.

    Without a number, print the plan's variables, and make the copies that are already due, so that
    they use up no hook's timeout.
    """
    plan: Plan = json.loads(Path(sys.argv[1]).read_text())
    if len(sys.argv) < 3:
        print(json.dumps({name: os.environ.get(name) for name in plan["env"]}))
        for hook in plan["hooks"]:
            with ExitStack() as stack:
                _Call(plan, hook, stack).open_copy()
        return
    with ExitStack() as stack:
        call = _Call(plan, plan["hooks"][int(sys.argv[2])], stack)
        try:
            status = call.run(sys.argv[2])
        except Exception as error:  # A guard must not fail open.
            status = call.cannot_run(str(error))
    sys.exit(status)


class _Call:
    def __init__(self, plan: Plan, hook: Hook, stack: ExitStack) -> None:
        self._plan, self._hook, self._stack = plan, hook, stack
        self._root, self._state = Path(plan["root"]).resolve(), Path(plan["state"])
        self._own_env, self._id = dict(os.environ), os.urandom(6).hex()

    def run(self, number: str) -> int:
        plan, hook = self._plan, self._hook
        given = "" if hook["logs_in"] else os.fsdecode(sys.stdin.buffer.read())
        event = _parse(given)
        if not self._is_due(number, event):
            return 0
        for name, value in plan["env"].items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})
        self._note("began", self._id)
        copy = self.open_copy()
        folder = copy.path if copy else self._root
        try:
            status, out, err = self._start(folder, given)
        except subprocess.TimeoutExpired as error:  # Each tool then goes on without its answer.
            self._note("failed", f"it reached its `timeout` of {error.timeout:g} seconds")
            status, out, err = 0, "", ""
        if copy and not plan["read_only"]:
            copy.write_back()
        self._note("ended", self._id)
        if status in _CANNOT_START:
            return self.cannot_run(err)
        answer = _parse(out)
        if not plan["may_allow"] and _drop_permission(answer):
            out = json.dumps(answer)
        can_block = event.get("hook_event_name") not in _CANNOT_BLOCK
        if can_block and (status == BLOCK or (status == 0 and _refuses(answer))):
            self._note("blocked", _reason(answer) or err, event if hook["guards"] else None)
        elif status:
            self._note("failed", f"exit status {status}. {err[-2000:]}")
        sys.stdout.buffer.write(os.fsencode(out))
        sys.stderr.buffer.write(os.fsencode(err))
        return status

    def cannot_run(self, cause: str) -> int:
        self._note("ended", self._id)
        print(f"The hook could not run: {cause}", file=sys.stderr)
        self._note("broken" if self._hook["guards"] else "failed", cause)
        return BLOCK if self._hook["guards"] else 1

    def open_copy(self) -> WorkCopy | None:
        """Return the copy in which the hook must run, if any. It is locked while it can change."""
        plan, base = self._plan, Path(self._plan["base"])
        if not (plan["base"] and self._hook["argv"]):
            return None
        changed = changed_code(self._hook["code"], self._root, base)
        if changed:
            self._note("replaced", ", ".join(changed))
        elif not plan["read_only"]:
            return None
        # A guard does not wait for a slow hook of another kind.
        key = repr([changed, self._hook["guards"] and not plan["read_only"]])
        folder = self._state / hashlib.sha256(os.fsencode(key)).hexdigest()[:12]
        copy = WorkCopy(folder, self._root, base, changed)
        if not (plan["read_only"] and copy.exists):
            lock = self._stack.enter_context(folder.with_suffix(".lock").open("w"))
            fcntl.flock(lock, fcntl.LOCK_EX)
            copy.update(links_all_ignored=not plan["read_only"])
        return copy

    def _is_due(self, number: str, event: dict[str, Any]) -> bool:
        hook = self._hook
        if any(_at(event, path) != value for path, value in hook["only_if"].items()):
            return False
        if hook["only_after"] and not (self._state / f"mark-{hook['only_after']}").exists():
            return False
        if hook["once"] and (self._state / f"ran-{number}").exists():
            return False
        (self._state / (f"mark-{hook['marks']}" if hook["marks"] else f"ran-{number}")).touch()
        return bool(hook["argv"])

    def _start(self, folder: Path, given: str) -> tuple[int, str, str]:
        hook, roots = self._hook, {self._plan["root"], str(self._root)}

        def inward(text: str) -> str:
            return self._moved(text, roots, str(folder))

        def outward(text: str) -> str:
            return self._moved(text, {str(folder)}, self._plan["root"])

        env = self._own_env if hook["logs_in"] else dict(os.environ)
        env = {name: inward(value) if value in roots else value for name, value in env.items()}
        env |= {name: inward(value) for name, value in hook["env"].items()}
        # Python would trust bytecode that a step left beside a script.
        env |= {"PWD": str(folder / hook["cwd"]), "PYTHONPYCACHEPREFIX": str(self._state / "py")}
        if folder != self._root and (folder / ".venv").is_dir():
            env["UV_NO_SYNC"] = "1"  # `uv run` would install all that the copy already shares.
        # Files, since a pipe would stay open while any process that the hook left is running.
        files = [TemporaryFile(dir=self._state) for _ in range(3)]  # noqa: SIM115
        files[0].write(os.fsencode(inward(given)))
        files[0].seek(0)
        streams: dict[str, Any] = dict(zip(("stdin", "stdout", "stderr"), files, strict=True))
        argv = list(map(inward, hook["argv"]))
        cwd = folder / hook["cwd"]
        child = subprocess.Popen(argv, cwd=cwd, env=env, start_new_session=True, **streams)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: sys.exit(1))
        try:
            status = child.wait(hook["seconds"])
        finally:
            if child.poll() is None:
                _stop(child)
        for file in files:
            file.seek(0)
        out, err = (outward(os.fsdecode(file.read())) for file in files[1:])
        return (status if status >= 0 else 128 - status), out, err

    def _moved(self, text: str, old: set[str], new: str) -> str:
        """Replace a folder in paths, also as JSON spells it."""
        if new in old:
            return text
        spellings = {json.dumps(path)[1:-1]: json.dumps(new)[1:-1] for path in old}
        spellings |= dict.fromkeys(old, new)
        scratch = str(self._state.parent.parent)  # It may be inside a checkout.
        kept = [] if any(path.startswith(scratch) for path in old) else [scratch]
        pattern = "|".join(map(re.escape, [*kept, *sorted(spellings, key=len, reverse=True)]))
        return re.sub(rf"(?:{pattern})(?![\w-])", lambda m: spellings.get(m[0], m[0]), text)

    def _note(self, kind: str, text: str, event: dict[str, Any] | None = None) -> None:
        note = {"kind": kind, "hook": self._hook["name"], "text": text, "event": event}
        with (self._state / "notes.jsonl").open("ab", buffering=0) as file:
            file.write(json.dumps(note).encode() + b"\n")


def _stop(child: "subprocess.Popen[bytes]") -> None:
    with suppress(OSError, subprocess.TimeoutExpired):
        os.killpg(child.pid, signal.SIGTERM)
        child.wait(1)
    with suppress(OSError):
        os.killpg(child.pid, signal.SIGKILL)


def _parse(text: str) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(value := json.loads(text), dict):
            return value
    return {}


def _at(value: Any, path: str) -> Any:
    for name in path.split("."):
        value = value.get(name) if isinstance(value, dict) else None
    return value


# Where the tools look for a hook's decision, and for its reason.
_DECISIONS = {
    "decision": "reason",
    "permissionDecision": "permissionDecisionReason",
    "hookSpecificOutput.permissionDecision": "hookSpecificOutput.permissionDecisionReason",
    "hookSpecificOutput.decision.behavior": "hookSpecificOutput.decision.message",
}


def _refuses(answer: dict[str, Any]) -> bool:
    return any(_at(answer, path) in ("deny", "block") for path in _DECISIONS)


def _reason(answer: dict[str, Any]) -> str:
    return next((str(text) for path in _DECISIONS.values() if (text := _at(answer, path))), "")


def _drop_permission(answer: dict[str, Any]) -> bool:
    """Remove an answer to a request for permission, which could widen the step. Say if it did."""
    if _at(answer, "hookSpecificOutput.decision.behavior") == "allow":
        del answer["hookSpecificOutput"]
        return True
    for part in (answer, answer.get("hookSpecificOutput")):
        # A changed input needs it, and deny and ask rules still apply.
        if _at(part, "permissionDecision") == "allow" and part and "updatedInput" not in part:
            del part["permissionDecision"]
            return True
    return False

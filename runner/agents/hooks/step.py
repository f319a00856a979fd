"""One attempt's hooks: read from the base, wrapped for the tool, and reported in the log.

if found := await hooks.load(read):      # `read` takes a project's root
    command = hooks.wrap(...)            # for each hook, in the tool's private configuration
    await hooks.prepare(hidden, changed)
"""

from __future__ import annotations

import json
import shlex
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, TypeVar

from runner.agents import tool_limits
from runner.agents.installation import find_program
from runner.agents.tool import SHAPE_ERRORS, Json
from runner.errors import BatonError, Code
from runner.fs.untrusted_paths import open_regular
from runner.process.supervise import Command

if TYPE_CHECKING:
    from runner.agents.builtin import BuiltInTool
    from runner.agents.hooks.code import CodeFinder
    from runner.agents.hooks.launcher import Hook

Found = TypeVar("Found")
TURN_OFF = "set `hooks: false` in .baton/config.yaml"
# Added to a hook's time limit for the tool, so that it does not stop a guard that awaits its copy.
SETUP_SECONDS = 600
# Variables that make a shell or an interpreter load code. A hook has those of the step.
_LOADERS = ("PATH", "BASH_ENV", "ENV", "NODE_OPTIONS", "BUN_OPTIONS", "PYTHONPATH", "LD_PRELOAD")
_LAUNCHER = (
    "runner.agents.hooks.launcher",
    "runner.agents.hooks.work_copy",
    "runner.fs.files",
    "runner.fs.packages",
)


class StepHooks:
    def __init__(self, tool: BuiltInTool) -> None:
        self._tool, self._job = tool, tool.job
        self._base: Path | None = None
        self._hooks: list[Hook] = []
        self._state = tool.folder / "hooks"
        self._offset = 0  # Bytes of the launcher's notes that have been reported.
        self._said: set[str] = set()
        self._running: dict[str, str] = {}

    async def load(self, read: Callable[[Path], Found]) -> Found | None:
        """Return what `read` finds in the base, or None if there is nothing or hooks are off."""
        job = self._job
        if not job.runs_hooks or not (seen := read(job.cwd)):
            return None
        if job.on_fork:
            self.say("the project's hooks are off, since they could run this fork's code")
            return None
        found = read(await self.base())
        if found != seen:
            self.say("those of the base commit run. Commit your changes to use them")
        return found or None

    async def base(self) -> Path:
        if self._base is None and self._job.base_files:
            self._base = await self._job.base_files()
        return self._base or self._job.cwd

    @cached_property
    def folder(self) -> Path:
        """A folder for the tool's configuration. Beside the base, a sandbox keeps it read-only."""
        return Path(tempfile.mkdtemp(dir=self._base.parent if self._base else self._tool.folder))

    def wrap(
        self,
        command: str | Sequence[str],
        event: str,
        *,
        guards: bool = False,
        name: str = "",
        cwd: str = "",
        env: Mapping[str, str] = {},
        scripts: Iterable[str] = (),
        logs_in: bool = False,
        only_if: Mapping[str, str] = {},
        only_after: str = "",
        marks: str = "",
        once: bool = False,
        seconds: float | None = None,
    ) -> list[str]:
        """Return the arguments that run a shell command, or a program, as a hook.

        `scripts` is further code of its. `launcher.Hook` describes the other options.
        """
        if not isinstance(command, str):
            command = shlex.join(command)
        relative = command
        for variable, value in env.items():
            for spelling in (f"${{{variable}}}", f"${variable}"):
                relative = relative.replace(spelling, value)
        relative = relative.replace(str(self._job.cwd), "$")
        private = None if logs_in else self._tool.private_shell
        shell = private or find_program("bash", self._job.env) or "/bin/sh"
        self._hooks.append(
            {
                "name": f"{event} hook `{name or self._short(command)}`",
                "argv": [str(shell), "-c", command] if command else [],
                "cwd": cwd,
                "env": dict(env),
                "code": self._finder.find(relative, cwd, scripts),
                "guards": guards,
                "logs_in": logs_in,
                "only_if": dict(only_if),
                "only_after": only_after,
                "marks": marks,
                "once": once,
                "seconds": seconds,
            }
        )
        return [*self.launcher, str(len(self._hooks) - 1)]

    async def prepare(
        self, hidden: Iterable[str], changed: Iterable[str] = (), env: Mapping[str, str] = {}
    ) -> None:
        """Get the wrapped hooks ready to run.

        They lack the `hidden` variables, and have the step's own values of the `changed` ones.
        `env` is what the base's configuration adds to the step's variables.
        """
        from runner.agents.hooks.launcher import Plan

        job, unset = self._job, dict.fromkeys(hidden)
        if not self._hooks:
            return
        self._state.mkdir(exist_ok=True)
        plan = Plan(
            root=str(job.cwd),
            base=str(self._base or ""),
            state=str(self._state),
            read_only=job.read_only or job.may_not_change,
            may_allow=bool(job.lease.get("interactive")),
            env=dict.fromkeys((*_LOADERS, *changed)),
            hooks=self._hooks,
        )
        file, out, err = Path(self.launcher[-1]), bytearray(), bytearray()
        file.write_text(json.dumps(plan))
        without_keys = {name: value for name, value in job.env.items() if name not in unset}
        if await job.run(Command(self.launcher, job.cwd, without_keys), out.extend, err.extend):
            cause = err.decode(errors="replace").strip().rpartition("\n")[2]
            message = (
                f"The project's hooks could not be set up ({cause}). To go without, {TURN_OFF}."
            )
            raise BatonError(Code.TOOL_FAILED, message)
        # A sandbox adapts some variables, so take their values from inside it.
        plan["env"] = {name: env.get(name, seen) for name, seen in json.loads(out).items()} | unset
        file.write_text(json.dumps(plan))

    def tool_guard(self, module: ModuleType, *more: object) -> list[str]:
        """Return the arguments that run a tool's guard on the step's tool limits, and `more`."""
        job = self._job
        given = [job.lease.get("allowedTools"), job.lease.get("deniedTools"), *more, str(job.cwd)]
        return [*self.script([module.__name__, tool_limits.__name__]), json.dumps(given)]

    def script(self, modules: Sequence[str]) -> list[str]:
        """Return the arguments that run the first module's `main`, from a copy of these modules."""
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        for name in modules:
            target = folder / f"{name.replace('.', '/')}.py"
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(Path(str(import_module(name).__file__)).read_bytes())
        (folder / "__main__.py").write_text(f"from {modules[0]} import main\nmain()\n")
        return [str(Path(sys.executable).resolve()), "-I", "-S", str(folder)]

    def report(self) -> None:
        """Log what the hooks have done since the last call. Stop the tool if a guard is broken."""
        if not self._hooks:
            return
        with suppress(OSError, ValueError), open_regular(self._state / "notes.jsonl") as file:
            file.seek(self._offset)
            *lines, rest = file.read().split(b"\n")
            self._offset = file.tell() - len(rest)
            for line in lines:
                with suppress(*SHAPE_ERRORS):
                    self._on_note(json.loads(line))

    def finish(self) -> None:
        """Call this once the tool has exited."""
        self.report()
        for hook in self._running.values():  # The tool goes on as if it had raised no objection.
            self.say(f"the {hook} was stopped before it ended")

    def name_of(self, number: int) -> str:
        return self._hooks[number]["name"] if number < len(self._hooks) else "a hook"

    def say(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._tool.log("hooks", text)

    def stop(self, cause: str) -> None:
        """Fail the step, which must not go on without a guard."""
        self._tool.fail(f"{cause.rstrip('. ')}. Correct it, or {TURN_OFF}")
        self._tool.progress.must_stop = True

    def raise_if_stopped(self) -> None:
        """Call this before the tool starts. Stopping it later would race with its first command."""
        if error := self._tool.progress.error:
            raise error

    def name_personal(self, source: Path, place: str) -> None:
        """Say that the user's own hooks are off. `place` is where the project's go."""
        if self._job.runs_hooks:
            self.say(
                f"your own, in {source}, are left off. Commit those that steps need in {place}"
            )

    def _on_note(self, note: Json) -> None:
        tool, hook, text = self._tool, note["hook"], str(note["text"]).strip()
        if note["kind"] == "began":
            self._running[text] = hook
        elif note["kind"] == "ended":
            self._running.pop(text, None)
        elif note["kind"] == "replaced":
            self.say(f"the base's version runs, not the changed or new {text}")
        elif note["kind"] == "failed":
            self.say(f"the {hook} failed: {self._ending(text)}")
        elif note["kind"] == "broken":
            self.stop(f"the {hook} could not run: {text}")
        else:
            tool.log("blocked", f"by the {hook}: {text}")
            if event := note["event"]:
                tool.record_denial(*_blocked_call(event, self._offset))

    def _ending(self, text: str) -> str:
        """Keep the first and the last words of a long error. A traceback ends with its cause."""
        line = " ".join(self._job.masker.for_logs.text(text).split())
        line = line.replace(f"{self._job.cwd}/", "")
        return f"{line[:50]} … {line[-90:]}" if len(line) > 140 else line

    def _short(self, command: str) -> str:
        line = " ".join(self._job.masker.for_logs.text(command).split())
        return line[:60] + "…" * (len(line) > 60)

    @cached_property
    def launcher(self) -> list[str]:
        """What `wrap` returns, without the hook's number."""
        return [*self.script(_LAUNCHER), str(self.folder / "plan.json")]

    @cached_property
    def _finder(self) -> CodeFinder:
        from runner.agents.hooks.code import CodeFinder

        return CodeFinder(self._base or self._job.cwd)


def _blocked_call(event: Json, number: int) -> tuple[str, str]:
    from runner.agents.builtin import main_argument

    given = event.get("tool_input")
    call = f"{event['tool_name']} {main_argument(given) if isinstance(given, dict) else given}"
    return str(event.get("tool_use_id") or f"{number} {call}"), call

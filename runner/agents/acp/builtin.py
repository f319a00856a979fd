"""What the built-in ACP agents share: a private home, a stand-in for bash, and exact counts."""

import asyncio
import math
import os
import shlex
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from runner.agents import read_only_git
from runner.agents.acp.tool import ONLY_READS, AcpTool
from runner.agents.installation import find_program
from runner.agents.prices import Counts
from runner.agents.read_only_git import RULE
from runner.agents.tool import Json, PromptJob, PromptUsage

STOP_SECONDS = 30
_KEPT = "BATON_SHELL_"  # Carries a variable past the agent, to its shell.
_HOOK_MARK = "BATON_HOOK"
OWN_HOOK = {_HOOK_MARK: "1"}  # The variables of a hook that Baton has wrapped.


class BuiltInAcpTool(AcpTool):
    def __init__(self, job: PromptJob, spent: PromptUsage, folder: Path) -> None:
        super().__init__(job, spent, folder)
        self.home = folder / "home"
        self.shell = folder / "bin/bash"
        self.offsets: dict[Path, int] = {}  # How much of each of its files has been read.
        self._has_counted = False

    def model_to_price(self) -> str | None:
        return self.model

    async def send(self, prompt: str) -> int:
        self._has_counted = False
        try:
            return await super().send(prompt)
        finally:
            if not self._has_counted:  # Another version may not report each request.
                self.count_turns()

    async def write_history(self, path: Path, records: list[Json]) -> None:
        """Write a session's earlier records, which are not to be counted again."""
        await self.write_lines(str(path.relative_to(self.folder)), records)
        self.offsets[path] = path.stat().st_size

    @property
    def has_budget(self) -> bool:
        return "tokensLeft" in self.job.lease or "usdLeft" in self.job.lease

    async def hold_over_budget(self) -> None:
        """Keep a call waiting once the budget is spent, since the driver's stop takes a moment."""
        lease, spent = self.job.lease, self.spent
        has_tokens = (spent.tokens or 0) <= lease.get("tokensLeft", math.inf)
        if not has_tokens or spent.usage.get("cost_usd", 0) > lease.get("usdLeft", math.inf):
            await asyncio.sleep(STOP_SECONDS)

    def count_request(self, request: str, counts: Counts, model: str | None) -> None:
        self.on_reply()
        self._has_counted = True
        self.count(request, counts, model)

    def own_instructions(self, personal: Path) -> str:
        """Return the user's own instructions for every project, followed by the step's."""
        text = ""
        with suppress(OSError):
            text = personal.read_text("utf-8-sig", "replace")
        return "\n\n".join(filter(None, (text, self.instructions)))

    def git_objection(self, command: str) -> str | None:
        """Say why a read-only step may not run the command. Its shell would refuse it too."""
        try:
            read_only_git.git_arguments(command)
        except ValueError as error:
            return str(error) if str(error).startswith(RULE) else f"{RULE} {error}."
        return None if self.has_git_shell else ONLY_READS

    def environment(
        self, changed: Mapping[str, str | None], keys: Iterable[str], before_command: str = ""
    ) -> dict[str, str]:
        """Return the agent's environment, and write the `shell` that undoes it.

        That shell has the step's own variables, less `keys`. None in `changed` removes a variable.
        In a read-only step it runs only git. `before_command` is a line of its script.
        """
        env, hidden = self.job.env, self.hidden_secrets(keys)
        changed = {**changed, "PATH": f"{self.shell.parent}:{env.get('PATH', os.defpath)}"}
        required = self.job.lease["envScope"]["provide"] if "envScope" in self.job.lease else []
        kept = sorted({*changed, *required}.intersection(env).difference(hidden))
        bash = find_program("bash", env) or "/bin/sh"
        shell = self.write_git_shell("git-shell") if self.job.read_only else self.private_shell
        lines = [
            "#!/bin/sh",
            " ".join(["unset", *changed, *hidden]),
            *(f'export {name}="${_KEPT}{name}"; unset {_KEPT}{name}' for name in kept),
            f'[ -z "${_HOOK_MARK}" ] || exec {shlex.quote(bash)} "$@"',
            before_command,
            f'exec {shlex.quote(str(shell or bash))} "$@"\n',
        ]
        self.write("bin/bash", "\n".join(lines)).chmod(0o700)
        carried = {_KEPT + name: env[name] for name in kept}
        merged = {**env, **changed, **carried, _HOOK_MARK: None}
        return {name: value for name, value in merged.items() if value is not None}

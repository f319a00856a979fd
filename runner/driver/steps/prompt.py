"""Runs a prompt step: builds the agent's environment and prompt, and starts its processes."""

from __future__ import annotations

from contextlib import AsyncExitStack, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from runner.agents import registry
from runner.agents.clouds.step import StepLogin
from runner.agents.filled_model import check_provider
from runner.agents.installation import table
from runner.agents.tool import McpLink, PromptJob, PromptUsage
from runner.driver.run_dir_losses import names_run_dir, names_variable
from runner.driver.steps.command import check_withheld
from runner.driver.steps.commit_retry import failed
from runner.driver.steps.end_turn import run_until_limit
from runner.driver.steps.environment import SandboxAccess, StepContext
from runner.driver.steps.log_output import masking
from runner.engine.messages import Confinement, Lease, StepResult
from runner.engine.quota import has_reached
from runner.language.definition import PromptAction
from runner.language.layout import VARIABLES as FOLDER_VARIABLES
from runner.process.supervise import Command, Runner, Sink
from runner.secrets.withholding import proxy_variables

if TYPE_CHECKING:
    from runner.workspace.commit import Conflict
    from runner.workspace.step_worktree import StepWorktree


async def run_prompt_step(context: StepContext, worktree: StepWorktree | None) -> StepResult:
    task, lease, environ = context.task, context.task.lease, context.secrets.environ
    name, custom_tools = lease["tool"], context.run.definitions.config.custom_tools
    # A tool's secret may be in the keyring, and its endpoint may depend on having one.
    here = {**environ, "PWD": str(context.path)}
    credentials = registry.tool_info(name, here, custom_tools, lease["model"]).secrets
    kept = [*credentials, *proxy_variables(environ), *registry.model_variables(environ)]
    step_env = context.environment(lease["envScope"], kept)
    env = step_env.variables
    if name in custom_tools:
        command, field = custom_tools[name].command, f"custom_tools.{name}"
        if error := check_withheld(context, f"The tool {name}", command, step_env, field):
            return failed(error)
    tool = registry.tool_info(name, env, custom_tools, lease["model"])
    if lease.get("modelIsFilled"):
        check_provider(name, {**here, **env}, custom_tools, lease["model"])
    strays = [path for path in context.secrets.stray_logins if path.is_relative_to(context.path)]
    login = StepLogin(tool, lease["envScope"]["provide"], context.masker, context.scratch, strays)
    env = env if name in custom_tools else login.environment(env, credentials)
    writes = _may_change_project(lease)
    # In a strict sandbox, such an agent gets all its tools. The read-only check still applies.
    is_unchecked = not writes and "permissions" in lease
    notes = await workspace_notes(context, worktree)
    node = context.run.latest[lease.get("rebuildFor", lease["step"])]
    if is_unchecked:
        notes.append("This step is read-only: change no file in the project.")
    base_files, base_paths = context.base_files()
    reads = [*login.reads, *step_env.secret_files, *base_paths]
    access = SandboxAccess(login.writes, reads, login.endpoints, private=login.private)
    spent, keys = PromptUsage(), table({**context.run.definitions.config.ci}, "keys").get(name)
    prints_text = name in custom_tools and not custom_tools[name].is_acp
    async with (
        context.output.terminal() if lease.get("interactive") else nullcontext(),
        AsyncExitStack() as stack,
    ):
        links: list[McpLink] = []
        if "mcp" in lease:
            from runner.driver.steps.mcp import running_servers

            servers = running_servers(context, spent, credentials, logs_calls=prints_text)
            links, hub = await stack.enter_async_context(servers)
            access = access._replace(endpoints=[*access.endpoints, hub])
        launcher = _Launcher(context, access, stack, spent, prints_text)
        await launcher.confine(lease.get("confine", {}))
        job = PromptJob(
            lease=lease,
            prompt="\n\n".join([lease["prompt"], *notes]),
            cwd=context.path,
            env=env,
            read_only=not (writes or is_unchecked),
            may_not_change=is_unchecked,
            run=login.runner(launcher.run),
            private=login.private,
            log=context.output.line,
            on_tokens=launcher.on_tokens,
            custom_tools=custom_tools,
            runs_hooks=context.run.definitions.config.hooks,
            prices=context.run.definitions.config.prices,
            sessions=context.host.sessions,
            scratch=context.scratch,
            workflow_dir=context.workflow_dir,
            masker=context.masker,
            enter_sandbox=launcher.enter_sandbox,
            was_reached=partial(has_reached, context.run, node, name),
            notes="\n\n".join(notes),
            mcp=links,
            ci_keys=list(keys) if isinstance(keys, list) else (),
            base_files=base_files,
            run_dir=context.host.run_dir,
            writes_run_dir=_may_write_run_dir(context),
        )
        try:
            answer = await run_until_limit(task, node, job, spent)
        finally:  # a stopped attempt has also used tokens, and its session can be resumed
            task.result.update({"tokens": spent.tokens, "session": spent.session})
            task.result["usage"] = spent.usage
            task.result["denied"] = list(spent.denied.values())
    if answer.failure:
        return failed(answer.failure)
    return StepResult(outcome="success", outputs=answer.outputs)


@dataclass
class _Launcher:
    """Starts a tool's processes, and reports token usage only while one is running.

    Usage that arrives later goes in the step's report, so a budget cannot stop a finished step.
    """

    _context: StepContext
    _access: SandboxAccess
    _stack: AsyncExitStack
    _usage: PromptUsage
    _prints_text: bool  # a custom `command`; other tools print events
    _running: int = 0  # the tool, and any hook that Baton runs for it

    async def confine(self, confine: Confinement) -> None:
        self._run: Runner = await self._stack.enter_async_context(
            self._context.runner(confine, self._access)
        )
        self._confine = confine

    async def enter_sandbox(self) -> None:
        if self._confine.get("isolation") != "sandbox":
            await self.confine({**self._confine, "isolation": "sandbox"})

    def on_tokens(self, tokens: int) -> None:
        if self._running:
            usage = self._context.masker.record({"usage": self._usage.usage})["usage"]
            self._context.task.count_tokens(tokens, usage)

    async def run(self, command: Command, on_stdout: Sink, on_stderr: Sink) -> int:
        self._running += 1
        self.on_tokens(self._usage.tokens or 0)
        try:
            if not self._prints_text:  # its events are masked once they are parsed
                return await self._run(command, on_stdout, on_stderr)
            with masking(self._context.masker, on_stdout, on_stderr) as sinks:
                return await self._run(command, *sinks)
        finally:
            self._running -= 1


async def workspace_notes(context: StepContext, worktree: StepWorktree | None) -> list[str]:
    notes = []
    diff = context.scratch / "changes.diff"
    goes_on = "continues" in context.task.lease
    if worktree and await worktree.write_diff(diff):
        changed = "This run has" if goes_on else "Earlier steps have"
        whose = "The" if goes_on else "Their"
        notes.append(f"{changed} changed this project. {whose} diff is in the file {diff}.")
    if worktree and worktree.conflict:
        # Git is read-only in a sandbox.
        worktree.merge_remaining = context.sandboxed
        notes.append(_conflict_note(worktree.conflict, worktree.merge_remaining))
        if goes_on:
            notes.append("Edits made while a conflict was open were not kept. Make them again.")
        if worktree.hidden_conflicts:
            notes.append(
                f"{', '.join(worktree.hidden_conflicts)}: agent configuration is shown as it was "
                "before the conflict, without markers. Read both sides with `git show :2:FILE` and "
                "`git show :3:FILE`, and write the merged text to the file."
            )
    if "artifactsFrom" in context.task.lease:
        notes.append(f"Files that earlier steps built are under {context.scratch / 'artifacts'}.")
    if names_run_dir(context.task.lease, context.host.run_dir):
        notes.append(_run_dir_note(context.host.run_dir, _may_write_run_dir(context)))
    if context.workflow_dir:  # a read-only agent may have no shell to expand the variable
        text = context.task.lease["prompt"] + (context.task.lease.get("instructions") or "")
        named = (name for name in FOLDER_VARIABLES if name in text)
        notes += (f"${name} is the folder {context.workflow_dir}." for name in named)
    return notes


def _may_change_project(lease: Lease) -> bool:
    writes = lease["workspace"]["mode"] in ("new", "continue") or lease.get("keepEdits", False)
    return writes and not lease.get("answer")


def _may_write_run_dir(context: StepContext) -> bool:
    """A read-only agent may if the author sends it there. Filled-in text may be an outsider's."""
    run, lease = context.run, context.task.lease
    if _may_change_project(lease) or "permissions" in lease:
        return True
    action = run.nodes[lease["step"], lease["pass"]].step.action
    if lease.get("answer") or run.is_fork or not isinstance(action, PromptAction):
        return False
    if names_variable(action.template.source + lease.get("instructions", "")):
        return True
    return not run.is_open_to_outsiders and str(context.host.run_dir) in lease["prompt"]


def _run_dir_note(folder: Path, is_writable: bool) -> str:
    what = "read and write" if is_writable else "read"
    return f"The run folder, $BATON_RUN_DIR or $TEAMAI_RUN_DIR, is {folder}. You may {what} there."


def _conflict_note(conflict: Conflict, baton_merges: bool) -> str:
    lines = [
        f"A merge of {conflict.branch} is under way in this working tree, with conflicts in:",
        *(f"- {file}" for file in conflict.files),
        "Resolve them first, keeping the intent of both sides and leaving no conflict markers.",
    ]
    if conflict.remaining and not baton_merges:
        lines.append("Then commit that merge, and merge each of these with `git merge COMMIT`:")
        lines += (f"- {work['commit']} ({work['branch']})" for work in conflict.remaining)
    return "\n".join(lines)

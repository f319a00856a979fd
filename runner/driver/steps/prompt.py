"""Running a prompt step."""

from __future__ import annotations

from contextlib import AsyncExitStack, nullcontext
from typing import TYPE_CHECKING

from runner.agents import registry
from runner.agents.job import PromptJob, PromptUsage
from runner.agents.prompt import run_prompt
from runner.driver.steps.command import uses_withheld
from runner.driver.steps.log_output import masking
from runner.driver.steps.step_context import SandboxAccess, StepContext
from runner.engine.messages import Confinement
from runner.engine.requests import StepResult
from runner.process.spawn import Command, Runner, Sink
from runner.secrets.environment import proxies

if TYPE_CHECKING:
    from runner.workspace.commit import Conflict
    from runner.workspace.step_worktree import StepWorktree


async def run_prompt_step(step_context: StepContext, place: StepWorktree | None) -> StepResult:
    run_context, task = step_context.run_context, step_context.task
    lease, custom_tools = task.lease, run_context.run.definitions.config.custom_tools
    # A tool's key may be in the keyring, and its endpoint may depend on having one.
    credentials = registry.facts(
        lease["tool"], run_context.project.env, custom_tools, lease["model"]
    )
    kept = [
        *credentials.credentials,
        *proxies(run_context.project.env),
        *registry.agent_settings(run_context.project.env),
    ]
    step_env = step_context.environment(lease["envScope"], kept)
    name, env = lease["tool"], step_env.variables
    if name in custom_tools:
        command, field = custom_tools[name].command, f"custom_tools.{name}"
        if fault := uses_withheld(step_context, f"The tool {name}", command, step_env, field):
            return StepResult(outcome="failed", failure=fault)
    facts = registry.facts(lease["tool"], env, custom_tools, lease["model"])
    writes = lease["workspace"]["mode"] in ("new", "continue") or lease.get("keepEdits", False)
    prompt = "\n\n".join([lease["prompt"], *await _about_the_tree(step_context, place)])
    reach = SandboxAccess(facts.writes, [*facts.reads, *step_env.key_files], facts.endpoints)
    spent = PromptUsage()
    async with (
        run_context.progress.terminal() if lease.get("interactive") else nullcontext(),
        AsyncExitStack() as stack,
    ):
        launcher = _Launcher(
            step_context, reach, stack, spent, prints_text=lease["tool"] in custom_tools
        )
        await launcher.confine(lease.get("confine", {}))
        job = PromptJob(
            lease=lease,
            prompt=prompt,
            cwd=step_context.path,
            env=env,
            read_only=not writes,
            run=launcher.run,
            log=step_context.output.line,
            on_tokens=launcher.count,
            custom_tools=custom_tools,
            sessions=run_context.sessions,
            scratch=step_context.scratch,
            masker=run_context.masker,
            enter_sandbox=launcher.enter_sandbox,
        )
        try:
            answer = await run_prompt(job, spent)
        finally:  # a stopped attempt has spent its tokens too, and its session goes on
            task.result.update({"tokens": spent.tokens, "session": spent.session})
            task.result["usage"] = spent.usage
            task.result["denied"] = list(spent.denied.values())
    if answer.failure:
        return StepResult(outcome="failed", failure=answer.failure)
    return StepResult(outcome="success", outputs=answer.outputs)


class _Launcher:
    """Starts a tool's processes. A budget can stop only one that is at work: what a finished one
    used comes with the step's report, so that the step keeps its result."""

    _run: Runner

    def __init__(
        self,
        step_context: StepContext,
        reach: SandboxAccess,
        stack: AsyncExitStack,
        spent: PromptUsage,
        *,
        prints_text: bool,
    ) -> None:
        self._step_context, self._reach, self._stack = step_context, reach, stack
        self._spent, self._prints_text = spent, prints_text
        self._at_work = False
        self._confine = Confinement()

    async def confine(self, confine: Confinement) -> None:
        self._run = await self._stack.enter_async_context(
            self._step_context.runner(confine, self._reach)
        )
        self._confine = confine

    async def enter_sandbox(self) -> None:
        if self._confine.get("isolation") != "sandbox":
            await self.confine({**self._confine, "isolation": "sandbox"})

    def count(self, tokens: int) -> None:
        if self._at_work:
            self._step_context.task.count(tokens)

    async def run(self, command: Command, on_stdout: Sink, on_stderr: Sink) -> int:
        self._at_work = True
        self.count(self._spent.tokens or 0)
        try:
            if not self._prints_text:  # its events are masked once they are parsed
                return await self._run(command, on_stdout, on_stderr)
            with masking(self._step_context.run_context.masker, on_stdout, on_stderr) as sinks:
                return await self._run(command, *sinks)
        finally:
            self._at_work = False


async def _about_the_tree(step_context: StepContext, place: StepWorktree | None) -> list[str]:
    notes = []
    diff = step_context.scratch / "changes.diff"
    if place and await place.write_diff(diff):
        notes.append(f"Earlier steps have changed this project. Their diff is in the file {diff}.")
    if place and place.conflict:
        # Git is read-only in a sandbox.
        place.merges_the_rest = step_context.sandboxed
        notes.append(_conflict_note(place.conflict, place.merges_the_rest))
        if place.hidden_conflicts:
            notes.append(
                f"{', '.join(place.hidden_conflicts)}: agent configuration is shown as it was "
                "before the conflict, without markers. Read both sides with `git show :2:FILE` and "
                "`git show :3:FILE`, and write the merged text to the file."
            )
    if "artifactsFrom" in step_context.task.lease:
        notes.append(
            f"Files that earlier steps built are under {step_context.scratch / 'artifacts'}."
        )
    return notes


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

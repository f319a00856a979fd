"""Judges one pass with one scorer: its check, then the protected paths, then the model."""

import signal
import tempfile
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Literal

from runner.driver.run_context import RunContext
from runner.driver.steps.command import check_withheld
from runner.driver.steps.commit_retry import failed
from runner.driver.steps.environment import SandboxAccess, StepContext
from runner.driver.steps.log_output import LogOutput
from runner.driver.steps.prompt import run_prompt_step
from runner.engine.events import Score
from runner.engine.messages import Base, Failure, StepResult
from runner.engine.requirements import delivers, workflow_contains
from runner.engine.scores import UNSPENT
from runner.engine.transitions import failure
from runner.errors import Code
from runner.fs.file_info import format_paths
from runner.language.definition import Label, Scorer
from runner.language.layout import SCORER_VARIABLES
from runner.language.values import format_duration
from runner.process.shell import describe_exit, shell
from runner.process.supervise import Command
from runner.sandbox.policy import SandboxSupport
from runner.scoring.evidence import gather, judge_prompt
from runner.scoring.side_run import SideRun
from runner.scoring.subject import Subject, with_paths_restored
from runner.scoring.terms import check_setup, check_step, judge_step
from runner.views.phrases import clipped

MAX_REASON = 600
# The shell could not start the command, or something killed it. That says nothing of the work.
_KILLS = (signal.SIGINT, signal.SIGTERM, signal.SIGKILL)
_NOT_RUN = {126, 127, *(status for each in _KILLS for status in (-each, 128 + each))}


class Judging:
    def __init__(
        self,
        context: RunContext,
        subject: Subject,
        scorer: Scorer,
        probe: Callable[[], Awaitable[SandboxSupport]],
        before_spending: Callable[[Score], Awaitable[None]],
    ) -> None:
        """`before_spending` must store the score that it is given where a later driver finds it."""
        self._context, self._subject, self._scorer = context, subject, scorer
        self._probe, self._before_spending = probe, before_spending
        step = judge_step(scorer, subject, context.project.machine, context.settings)
        self._judge, self._check = SideRun(context, scorer, step), None
        if scorer.check:
            step, setup = check_step(scorer, subject), check_setup(subject)
            self._check = SideRun(context, scorer, step, setup)
        self.has_asked = False  # whether the model may have been asked

    async def obstacle(self) -> Failure | None:
        """Without a judge the check is not run either, or only bad work would get labels."""
        if self._check and not self._context.workspace.has_commits:
            return failure(Code.CHECK_NOT_RUN, "Its `check` needs a git repository with a commit.")
        if self._check and self._subject.run.is_fork:
            return failure(Code.FORK_CODE, "Its `check` would run a fork's code.")
        for side_run in filter(None, (self._judge, self._check)):
            if cause := await side_run.obstacle(self._probe):
                return cause
        return None

    async def score(self, output: LogOutput) -> Score:
        if early := await self._by_check(output) or await self._by_protected_paths():
            return early
        await self._judge.drive(self._ask, self._subject.workspace(), output)
        if cause := self._failure_of(self._judge):
            return self.without_label(cause)
        answer = self._judge.node.outputs
        (label,) = (each for each in self._scorer.labels if each.value == answer["label"])
        return self._with_label(label, "judge", answer["reason"])

    def without_label(self, cause: Failure) -> Score:
        code = cause["code"]
        if code not in list(Code) or (self.has_asked and code in UNSPENT):  # a custom tool's own
            code = Code.TOOL_FAILED
        return self._new_score(cause["message"]) | {"code": str(code)}

    async def _by_check(self, output: LogOutput) -> Score | None:
        if not self._check:
            return None
        repository, parent = self._context.workspace.repository, self._context.folder.scratch
        parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=parent) as scratch:
            globs = self._scorer.protect
            spec = await with_paths_restored(self._subject, globs, repository, Path(scratch))
        await self._check.drive(_run_check, spec, output)
        if not (cause := self._failure_of(self._check)):
            return None
        if cause["code"] == Code.COMMAND_FAILED:
            return self._with_label(self._scorer.best_failing, "check", cause["message"])
        return self.without_label(cause)

    async def _by_protected_paths(self) -> Score | None:
        """Fail work that Baton would refuse to deliver."""
        subject, workspace = self._subject, self._context.workspace
        is_for_delivery = workflow_contains(subject.run, subject.run.root.flow, delivers)
        if not (self._scorer.minds_protected and is_for_delivery and subject.ranges):
            return None
        if paths := workspace.rules.protected(await subject.changed_paths(workspace.repository)):
            reason = f"It changed protected paths: {format_paths(paths)}."
            return self._with_label(self._scorer.best_failing, "protected", reason)
        return None

    async def _ask(self, step: StepContext) -> StepResult:
        workspace, lease = self._context.workspace, step.task.lease
        repository = workspace.repository if workspace.has_commits else None
        evidence = await gather(self._subject, repository)
        folders = step.scratch, step.workflow_dir
        lease["prompt"] = judge_prompt(self._scorer, evidence, step.masker, *folders)
        if head := lease["workspace"].get("head"):  # or it is sent to the whole pull request
            no_target = Base(ref=None, commit=None)
            lease["workspace"] = lease["workspace"] | {"head": head | {"target": no_target}}
        began = failure(Code.UNFINISHED, "The judge was started, and has not answered.")
        await self._before_spending(self.without_label(began))
        self.has_asked = True
        return await run_prompt_step(step._replace(is_frozen=True), None)

    def _failure_of(self, side_run: SideRun) -> Failure | None:
        """The engine's messages advise a retry, which is for steps."""
        cause, name = side_run.node.failure, side_run.node.path
        if cause and cause["code"] == Code.TIMEOUT:
            limit = format_duration(self._scorer.timeout)
            message = f"The {name} took over {limit}. Raise the scorer's `timeout`."
            return failure(Code.TIMEOUT, message)
        if cause and cause["code"] == Code.BUDGET_EXCEEDED:
            message = "The judge used up its budget. Raise the scorer's `budget`."
            return failure(Code.BUDGET_EXCEEDED, message)
        cause = side_run.own_failure or cause
        if cause and side_run is self._check and cause["code"] == Code.MISSING_ENV:
            message = "The check or its setup uses a secret, and a scorer gets none."
            return failure(Code.CHECK_NOT_RUN, message)
        return cause

    def _with_label(
        self, label: Label, decided_by: Literal["check", "protected", "judge"], reason: str
    ) -> Score:
        return self._new_score(reason) | {
            "label": label.value,
            "score": label.score,
            "passed": label.score >= self._scorer.passing_score,
            "decided_by": decided_by,
        }

    def _new_score(self, reason: str) -> Score:
        def line(text: str, limit: int) -> str:
            printable = (c if c.isprintable() else " " for c in self._context.masker.text(text))
            return clipped(" ".join("".join(printable).split()), limit)

        score = Score(scorer=self._scorer.name, version=self._scorer.version)
        score["reason"] = line(reason, MAX_REASON)
        if not (self.has_asked and (task := self._judge.task)):
            return score
        usage, score["tool"] = task.result.get("usage") or task.usage, task.lease["tool"]
        if model := usage.get("model") or task.lease["model"]:
            score["model"] = line(model, 200)
        if tokens := task.result.get("tokens") or task.tokens:
            score["tokens"] = tokens
        if "cost_usd" in usage and "unpriced" not in usage:
            score["cost_usd"] = usage["cost_usd"]
        return score


async def _run_check(step: StepContext) -> StepResult:
    lease = step.task.lease
    env, script = step.environment(lease["envScope"]), lease["command"]
    if step.workflow_dir:
        env.variables.update(dict.fromkeys(SCORER_VARIABLES, str(step.workflow_dir)))
    if error := check_withheld(step, "The check", script, env, "requires"):
        return failed(error)
    step.output.line(f"baton: check: {script.strip()}")
    command = Command(shell(script, step.secrets.environ), step.path, env.variables)
    async with step.runner(lease.get("confine", {}), SandboxAccess()) as run:
        with step.output.of_process(None) as sinks:
            status = await run(command, *sinks)
    if not status:
        return StepResult(outcome="success")
    code = Code.CHECK_NOT_RUN if status in _NOT_RUN else Code.COMMAND_FAILED
    # Its last words tell a check that the sandbox has broken from one that the work has.
    last = step.output.tail().strip().rpartition("\n")[2]
    said = "" if last.startswith("baton: ") else f" It last printed: {last}"
    return failed(failure(code, f"The check {describe_exit(status)}.{said}"))

"""Share a workflow's steps among jobs: one for each set of secrets and labels."""

import hashlib
import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from providers.plan import Sandbox, WorkJob
from runner.agents.registry import TOOLS
from runner.errors import BatonError, Code
from runner.language.confinement import Confined
from runner.language.definition import (
    FINALLY,
    Definitions,
    Fallback,
    Model,
    PostAction,
    PromptAction,
    ReadAction,
    SetupCommand,
    Step,
    WaitAction,
    Workflow,
)
from runner.sync.agent_keys import judge_and_keys, tools_and_keys

MAX_STEPS = 100_000  # with each call of a sub-workflow counted


class _Needs(NamedTuple):
    """What a step asks of its job."""

    secrets: frozenset[str] = frozenset()
    labels: frozenset[str] = frozenset()


class _Context(NamedTuple):
    """What a step takes from the steps and workflows around it."""

    prefix: str = ""
    needs: _Needs = _Needs()
    setup: SetupCommand | None = None
    model: str | Model | None = None
    fallback: tuple[Fallback, ...] = ()
    mcp: tuple[str, ...] = ()
    confined: Confined = Confined()


class _Trail(NamedTuple):
    """The work that comes before a point in the workflow."""

    jobs: frozenset[_Needs] = frozenset()  # since the last step that a later job takes
    is_published: bool = False  # such a step has followed work
    has_delivered: bool = False


class _Share:
    def __init__(self, first_step: str) -> None:
        self.first_step = first_step
        self.after: set[_Needs] = set()
        self.caching_setups: set[str] = set()  # their commands
        self.install: set[str] = set()
        self.agent_secrets: set[str] = set()
        # Like a model's key, these reach no step's shell, so they need no job of their own.
        self.server_keys: set[str] = set()
        self.has_prompts = False
        self.strict = Sandbox.NONE


_Paths = dict[_Needs, list[str]]


class Placement:
    """Walks the workflow once. `may_continue` says whether one pipeline may be too few."""

    def __init__(self, definitions: Definitions, keys: Mapping[str, Sequence[str]]) -> None:
        """`keys` are the secrets that tools get in place of their usual ones."""
        self._definitions, self._keys = definitions, keys
        self._shares: dict[_Needs, _Share] = {}
        self._steps = 0
        self._late_steps = 0  # reads, posts, waits and deliveries, which may need the last job
        self.may_continue = False
        self.may_watch_issue = False  # a wait follows no delivery, and an issue can end it
        flow = definitions.workflows[definitions.name]
        _, paths = self._workflow(flow, _Context(), _Trail())
        self.jobs = self._jobs(paths)
        if last := flow.finally_step:
            self.may_continue = True  # the run may stop where no work job is left
            self._place_finally(last, _inside(flow, _Context()))

    def _workflow(self, flow: Workflow, outer: _Context, before: _Trail) -> tuple[_Trail, _Paths]:
        context = _inside(flow, outer)
        trails: dict[str, _Trail] = {}
        paths: dict[str, _Paths] = {}
        late: set[str] = set()
        waits = {name: flow.graph.waits.get(name, ()) for name in flow.steps}
        for name in TopologicalSorter(waits).static_order():
            earlier, count = (
                _joined([before, *map(trails.__getitem__, waits[name])]),
                self._late_steps,
            )
            trails[name], paths[name] = self._step(flow.steps[name], context, earlier)
            if self._late_steps > count:
                late.add(name)
        loops = [step.loop.range for step in flow.steps.values() if step.loop]
        for names in [*loops, tuple(flow.steps)] if flow.loop else loops:
            self._repeat(_merged(paths[name] for name in names), not late.isdisjoint(names))
        return _joined([before, *trails.values()]), _merged(paths[name] for name in flow.steps)

    def _step(self, step: Step, outer: _Context, trail: _Trail) -> tuple[_Trail, _Paths]:
        if step.is_finally:
            return trail, {}
        self._steps += 1
        if self._steps > MAX_STEPS:
            message = f'"{self._definitions.name}" runs more than {MAX_STEPS:,} steps in all.'
            raise BatonError(Code.WORKFLOW_INVALID, f"{message} Split it up.")
        path, count = outer.prefix + step.id, self._late_steps
        context = outer._replace(
            needs=_adding(outer.needs, step.requires.env, step.requires.labels),
            confined=outer.confined.inside(step.requires),
        )
        paths: _Paths = {}
        self.may_continue |= step.gate is not None
        if child := self._definitions.child_of(step):
            prefix = f"{path}[*]." if step.for_each else f"{path}."
            trail, paths = self._workflow(child, context._replace(prefix=prefix), trail)
            if len(paths) == 1:
                paths = {needs: [path] for needs in paths}
        elif step.action.is_leased and step.action.uses_workspace:
            needs = self._place(step, context, trail)
            trail, paths = trail._replace(jobs=trail.jobs | {needs}), {needs: [path]}
        for needs in paths if step.scorers else ():  # any of its jobs may be its last
            self._add_judges(step, self._shares[needs])
        if isinstance(wait := step.action, WaitAction):
            self.may_continue = True
            needs_no_pr = not wait.conditions or "feedback" in wait.conditions
            self.may_watch_issue |= needs_no_pr and not trail.has_delivered
        if step.deliver or isinstance(step.action, PostAction | ReadAction | WaitAction):
            self._late_steps += 1
            is_published = trail.is_published or bool(trail.jobs)
            trail = _Trail(frozenset(), is_published, trail.has_delivered or bool(step.deliver))
        if step.for_each:  # An item may wait for another.
            self._repeat(paths, self._late_steps > count)
        return trail, paths

    def _place(self, step: Step, context: _Context, trail: _Trail) -> _Needs:
        needs = _adding(context.needs, context.setup.env if context.setup else (), ())
        share = self._shares.setdefault(needs, _Share(step.id))
        if context.setup and context.setup.cache:
            share.caching_setups.add(context.setup.command)
        share.after |= trail.jobs - {needs}
        share.strict = max(share.strict, _strict_sandbox(step, context.confined))
        self.may_continue |= trail.is_published
        if isinstance(step.action, PromptAction):
            defaults = context.model, context.fallback
            for name in context.mcp if step.action.mcp is None else step.action.mcp:
                share.server_keys.update(self._definitions.mcp[name].keys)
            for tool, keys in tools_and_keys(step.action, *defaults, self._definitions):
                self._add_tool(share, tool, keys)
        return needs

    def _add_judges(self, step: Step, share: _Share) -> None:
        for name in step.scorers:
            scorer = self._definitions.scorers[name]
            self._add_tool(share, *judge_and_keys(scorer, step, self._definitions))

    def _add_tool(self, share: _Share, tool: str, keys: Iterable[str]) -> None:
        share.has_prompts = True
        if tool not in self._definitions.config.custom_tools:
            share.install.add(tool)
        share.agent_secrets.update(self._keys.get(tool, keys))

    def _place_finally(self, last: Step, context: _Context) -> None:
        """Give each step of `finally` to the last job if that has what it needs, or else add one.

        So it comes after every other step, whichever job the run stops in.
        """
        flow, jobs = self._definitions.child_of(last), list(self.jobs)
        assert flow
        setup = context.setup  # on a pull request's head, `finally` runs in a worktree
        shared = _adding(context.needs, setup.env if setup else (), ())
        for name in TopologicalSorter(flow.graph.waits).static_order():
            step = flow.steps[name]
            needs = _adding(shared, step.requires.env, step.requires.labels)
            if not (jobs and _provides(jobs[-1], needs)):
                taken = {job.name for job in jobs}
                names = (f"work-{FINALLY}" + f"-{n}" * (n > 1) for n in itertools.count(1))
                jobs.append(
                    WorkJob(
                        next(each for each in names if each not in taken),
                        secrets=tuple(sorted(needs.secrets)),
                        labels=tuple(sorted(needs.labels)),
                        only=(FINALLY,),
                        install=(),
                        agent_secrets=(),
                        cache_key=_cache_key({setup.command} if setup and setup.cache else set()),
                    )
                )
            strict = _strict_sandbox(step, context.confined.inside(step.requires))
            jobs[-1] = jobs[-1]._replace(strict=max(jobs[-1].strict, strict))
        self.jobs = tuple(jobs)

    def _repeat(self, paths: _Paths, has_late_step: bool) -> None:
        """Note steps that repeat. A second turn cannot go back to a job that has ended."""
        self.may_continue |= len(paths) > 1 or bool(paths and has_late_step)

    def _jobs(self, paths: _Paths) -> tuple[WorkJob, ...]:
        order = list(self._shares)
        earlier = {needs: [n for n in order if n in self._shares[needs].after] for needs in order}
        try:
            order = list(TopologicalSorter(earlier).static_order())
        except CycleError:
            self.may_continue = True
        jobs: dict[str, WorkJob] = {}
        for needs in order:
            share, name = self._shares[needs], "work"
            if len(order) > 1:
                name += "-" + re.sub(r"[^a-z0-9_-]", "-", share.first_step.lower())[:40]
            while name in jobs:
                name += f"-{len(jobs) + 1}"
            jobs[name] = WorkJob(
                name,
                secrets=tuple(sorted(needs.secrets | share.server_keys)),
                labels=tuple(sorted(needs.labels)),
                cache_key=_cache_key(share.caching_setups),
                only=tuple(paths[needs]) if len(order) > 1 else (),
                install=tuple(tool for tool in TOOLS if tool in share.install),
                agent_secrets=tuple(sorted(filter(None, share.agent_secrets))),
                has_prompts=share.has_prompts,
                strict=share.strict,
            )
        return tuple(jobs.values())


def _inside(flow: Workflow, outer: _Context) -> _Context:
    return _Context(
        outer.prefix,
        _adding(outer.needs, flow.requires.env, flow.requires.labels),
        flow.setup or outer.setup,
        flow.model or outer.model,
        outer.fallback if flow.fallback is None else flow.fallback,
        mcp=outer.mcp if flow.mcp is None else flow.mcp,
        confined=outer.confined.inside(flow.requires),
    )


def _strict_sandbox(step: Step, confined: Confined) -> Sandbox:
    """Return the least sandbox in which the step's `requires.strict` lets it run."""
    if not confined.has_strict_network:
        return Sandbox.LANDLOCK if confined.is_strict_sandbox else Sandbox.NONE
    is_offline_command = not (isinstance(step.action, PromptAction) or confined.network)
    return Sandbox.LANDLOCK if is_offline_command else Sandbox.BUBBLEWRAP


def _provides(job: WorkJob, needs: _Needs) -> bool:
    return needs.secrets.issubset(job.secrets) and needs.labels.issubset(job.labels)


def _cache_key(commands: set[str]) -> str:
    digest = hashlib.sha256(ascii(sorted(commands)).encode()).hexdigest()
    return f"baton-setup-{digest[:12]}" if commands else ""


def _adding(needs: _Needs, secrets: Iterable[str], labels: Iterable[str]) -> _Needs:
    return _Needs(needs.secrets.union(secrets), needs.labels.union(labels))


def _joined(trails: list[_Trail]) -> _Trail:
    jobs = frozenset(needs for trail in trails for needs in trail.jobs)
    return _Trail(jobs, any(t.is_published for t in trails), any(t.has_delivered for t in trails))


def _merged(parts: Iterable[_Paths]) -> _Paths:
    merged: _Paths = {}
    for part in parts:
        for needs, paths in part.items():
            merged.setdefault(needs, []).extend(paths)
    return merged

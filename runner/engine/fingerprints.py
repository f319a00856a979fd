"""Digest what a step is asked to do, and all that came before it, for a rerun to compare.

A fingerprint has no pass number or run id, and leaves out what only decides whether a step runs
(`if`, `loop`, `end`) or for how long. The engine applies those anew.
"""

import hashlib
import json
from collections.abc import Callable, Container, Iterator
from typing import Any, cast

from runner.engine.actions import HANDLERS, LeaseContext
from runner.engine.choice import configured_tool, model_for
from runner.engine.commits import commit_parts
from runner.engine.lineage import sees_incoming_work, used_branch_node
from runner.engine.mcp import servers_of
from runner.engine.messages import EnvScope, Lease
from runner.engine.negotiate import Terms
from runner.engine.node import Node
from runner.engine.requirements import all_steps, inherited
from runner.engine.run import RUN_ID, Run
from runner.engine.scope import NodeScope
from runner.engine.waits import wait_of
from runner.language.definition import PromptAction
from runner.language.layout import DEFINITION, MODES, VARIABLES

_OF_THE_ATTEMPT = ("session", "tokensLeft", "usdLeft", "maxTurns", "onLimit", "limit")


class Fingerprints:
    """Ask for a step's fingerprint only while it is the latest pass, and is ready or has begun."""

    def __init__(
        self,
        run: Run,
        retried: Container[Node] = (),
        is_changed: Callable[[Node], bool] = lambda _: False,
    ) -> None:
        """`retried` has the passes that a retry replaced."""
        self._run, self._retried, self._is_changed = run, retried, is_changed
        self._contexts: dict[Node, str] = {run.root: ""}
        self._results: dict[Node, str] = {}
        self._scripts: dict[str, str] = {}

    def of(self, node: Node) -> str:
        return _digest(node.path, self._context(node), self._task(node))

    def _context(self, node: Node) -> str:
        """Digest the results of all that the node, or a step around it, has waited for."""
        if node in self._contexts:
            return self._contexts[node]
        found, seen, left = {self._decision(node)}, {node}, [node]
        while left:
            each = left.pop()
            found.update(map(self._result, self._last_iteration(each)))
            for need in _waits(each):
                if need not in seen:
                    seen.add(need)
                    found.add(self._result(need))
                    if not (need.has_action and need.attempts):  # else its result covers those
                        left.append(need)
        context = _digest(self._context(node.parent), sorted(found - {""}))
        if node.is_container:
            self._contexts[node] = context
        return context

    def _result(self, node: Node) -> str:
        """Name what a settled node did. Two runs have the same name only for the same work."""
        if node in self._results:
            return self._results[node]
        found = {self._decision(node)}
        if node.has_action and not node.cut and not node.skip:
            work = node.fingerprint or (node.attempts and node.attempts[0]["id"])
            found.add(_digest(node.path, work, node.outcome))
        for child in node.children.values():
            found.update(map(self._result, self._passes(child)))
        result = _digest(sorted(found - {""})) if any(found) else ""
        if node.is_container:
            self._results[node] = result
        return result

    def _decision(self, node: Node) -> str:
        answer = node.answer and (node.answer["choice"], node.answer["note"])
        is_changed = self._is_changed(node)
        return _digest(node.path, answer, is_changed) if answer or is_changed else ""

    def _passes(self, node: Node) -> Iterator[Node]:
        """Yield its passes under its present parent, latest first, without the retried ones."""
        each: Node | None = node
        while each and each.parent is node.parent:
            if each not in self._retried:
                yield each
            each = each.previous

    def _last_iteration(self, node: Node) -> Iterator[Node]:
        """Yield the previous pass of each step in the loop that the node is in."""
        if not node.is_step:
            return
        flow, siblings = node.parent.flow, node.parent.children
        owner = flow.graph.loop_owner.get(node.step.id)
        loop = flow.steps[owner].loop if owner else None
        is_first = next((e for e in self._passes(node) if e is not node), None) is None
        for name in () if is_first else flow.steps if flow.loop else loop.range if loop else ():
            earlier = (each for each in self._passes(siblings[name]) if each is not siblings[name])
            if found := next(earlier, None):
                yield found

    def _task(self, node: Node) -> str:
        if wait := wait_of(node):
            return _digest(wait.conditions)
        step, (requires, setup, _) = node.step, inherited(node)
        lease, branch_node = filled_lease(self._run, node), used_branch_node(node)
        incoming = [*(branch_node.incoming if branch_node else ()), *node.incoming]
        sees_work = bool(branch_node or (incoming and sees_incoming_work(self._run, node)))
        task: list[object] = [lease, step.output, step.artifacts, step.once]
        if step.action.uses_workspace:
            folder = next(each.flow.folder for each in node.lineage() if each.workflow)
            task += (requires, self._scripts_in(folder, json.dumps(lease)))
            task += (node.writes, branch_node and branch_node.path, step.reads_base)
            task += [work["commit"] for work in incoming if sees_work]
        if node.writes:
            task += (commit_parts(self._run, node, None), self._run.definitions.config.signoff)
        if setup and step.action.uses_workspace and (sees_work or self._run.config_commit):
            task += (setup.command, setup.env, self._scripts_in(setup.folder, setup.command))
        if isinstance(step.action, PromptAction):
            task.append(_agent_settings(self._run, node, step.action, lease))
        return RUN_ID.sub("", json.dumps(task, sort_keys=True))

    def _scripts_in(self, folder: str | None, text: str) -> str | None:
        """Digest a workflow's folder, if `text` names it. Its steps and prompts count singly."""
        if not (folder and any(name in text for name in VARIABLES)):
            return None
        if folder not in self._scripts:
            from runner.language.workflow_folder import modes_in

            files, actions = self._run.definitions.files, all_steps(self._run.definitions)
            prompts = {
                each.action.template.source
                for each in actions
                if isinstance(each.action, PromptAction)
            }
            modes = modes_in(files.get(f"{folder}/{MODES}"))
            texts = ((path, files.get(f"{folder}/{path}")) for path in sorted(modes))
            others = (each for each in texts if each[0] != DEFINITION and each[1] not in prompts)
            self._scripts[folder] = _digest([(path, modes[path], body) for path, body in others])
        return self._scripts[folder]


def filled_lease(run: Run, node: Node) -> dict[str, Any]:
    """Return the fields that the step's action gives a lease, whichever driver takes it."""
    action = node.step.action
    is_prompt = isinstance(action, PromptAction)
    tool = (
        configured_tool(cast(PromptAction, action), run.definitions, (), {}) if is_prompt else None
    )
    terms = Terms(
        tool, model_for(run, node, tool, 0), None, EnvScope(provide=[], withhold=[]), {}, []
    )
    lease: dict[str, Any] = {}
    context = LeaseContext(run, node, node.step, NodeScope(run, node), terms)
    HANDLERS[action.kind].fill_lease(cast(Lease, lease), action, context)
    lease.get("post", {}).pop("id", None)
    return {name: value for name, value in lease.items() if name not in _OF_THE_ATTEMPT}


def _agent_settings(run: Run, node: Node, prompt: PromptAction, lease: dict[str, Any]) -> object:
    """Return what a lease lacks until a driver has chosen the tool, and the limits that count."""
    definitions, config = run.definitions, run.definitions.config
    agent, tool = definitions.agent_for(prompt, None), lease.get("tool")
    variants = () if tool or not agent else agent.by_tool.items()
    cut_short = [each.step for each in node.lineage() if each.step.ends_turn]
    return (
        (prompt.continues_session, prompt.session_from, prompt.thread_session),
        config.custom_tools.get(tool or prompt.agent or ""),
        None if tool else (config.tool_args, definitions.aliases.get(lease["model"] or "")),
        {name: each._replace(left_off=(), servers={}, by_tool={}) for name, each in variants},
        servers_of(definitions, node),
        [(step.timeout, step.budget, definitions.max_turns(prompt, tool)) for step in cut_short],
    )


def _waits(node: Node) -> Iterator[Node]:
    names = node.parent.flow.graph.waits[node.step.id] if node.is_step else node.after
    return (node.parent.children[name] for name in names)


def _digest(*values: object) -> str:
    return hashlib.blake2s(json.dumps(values).encode(), digest_size=12).hexdigest()

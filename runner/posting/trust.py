"""Work out a post's target and count without the facts that an agent's job could have written."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, TypeVar

from providers.forge import Forge
from providers.job import Thread
from providers.markers import read_markers
from runner.engine import history
from runner.engine.events import NodeKey
from runner.engine.node import Node
from runner.engine.run import Run
from runner.engine.scope import NodeScope
from runner.engine.waits import wait_of
from runner.errors import Code
from runner.language.definition import PostAction, ReadAction
from runner.language.values import Json
from runner.posting.context import digest
from runner.posting.waits import is_feedback, thread_watched, waits_before
from runner.project.forge_client import ForgeClient, thread_of
from runner.project.own_pull_request import is_own_pull_request
from runner.project.project import Project
from runner.reading.step import read
from runner.secrets.masker import Masker
from runner.store.database import Database

T = TypeVar("T")


class _Unconfirmed(Exception):
    """The value depends on a step's outputs that the forge has yet to confirm."""

    def __init__(self, node: Node, query: Json = None) -> None:
        super().__init__()
        self.node, self.query = node, query


class Trust:
    """What one driver knows of a run for certain.

    It got the history's first `inherited` lines from other jobs. Of those, the first `pinned` were
    in the run ref, and begin with the lines of a job that ran no agent.
    """

    def __init__(
        self,
        store: Database,
        forge: ForgeClient,
        project: Project,
        masker: Masker,
        inherited: int,
        pinned: int,
    ) -> None:
        self._store, self._forge, self._project, self._masker = store, forge, project, masker
        self._inherited, self._pinned = inherited, pinned
        self._confirmed: dict[NodeKey, Json] = {}
        self._names: set[str] = set()
        self._written_here: set[NodeKey] = set()  # the steps whose outputs this driver stored
        self._carried: set[NodeKey] = set()
        self._answered: set[NodeKey] = set()  # the waits whose feedback began a new count
        self._scanned = 1  # lines

    async def derive(self, node: Node, evaluate: Callable[[NodeScope], T]) -> T:
        """Evaluate in a scope where each value that may be forged is null."""
        if not self._inherited:
            return evaluate(NodeScope(self._store.run, node))
        scope = _TrustedScope(self, self._store.run, node)
        return await self._with_confirmation(partial(evaluate, scope))

    async def _with_confirmation(self, evaluate: Callable[[], T]) -> T:
        self._scan()
        while True:
            try:
                return evaluate()
            except _Unconfirmed as needed:
                self._confirmed[needed.node.key] = await self._confirm(needed.node, needed.query)

    async def watched_thread(self, wait: Node) -> Thread | None:
        """Return the thread that a finished wait watched, if the run may watch it."""
        outputs = await self._with_confirmation(partial(self.outputs, wait))
        return thread_watched(wait) if outputs else None

    async def reviewed_commit(self, post: Node, thread: Thread) -> str | None:
        """Return the pull request's head as a wait gave it, or else as this run read it."""
        run = self._store.run
        for wait in waits_before(run, post):
            if thread_watched(wait) == thread and wait.watched and "head" in wait.watched:
                return wait.watched["head"]["commit"]
        pr = run.header.get("event", {}).get("pr")
        if thread == thread_of(run):
            return (pr["commit"] if pr else None) or run.base["commit"]
        for node in reversed(list(run.nodes.values())):
            if _is_read(node) and _number(_get(node.outputs, "thread")) == thread.number:
                outputs = await self._with_confirmation(partial(self.outputs, node))
                if _number(_get(outputs, "thread")) == thread.number and outputs["pr"]:
                    return str(outputs["pr"]["commit"])
        return None

    def post_names(self) -> set[str]:
        """Name all that the run has begun to create since a wait last took a person's feedback."""
        self._scan()
        return self._names

    def outputs(self, node: Node) -> Json:
        run, action = self._store.run, node.step.action
        if not self._inherited or node.outputs is None:
            return node.outputs
        if node.workflow:
            inside = _TrustedScope(self, run, node, inside=True)
            return {name: each.evaluate(inside) for name, each in node.workflow.outputs.items()}
        if node.key in self._pinned_outputs:
            return self._pinned_outputs[node.key]
        if node.key in self._confirmed:
            return self._confirmed[node.key]
        ran_here, scope = node.key in self._written_here, _TrustedScope(self, run, node)
        if wait_of(node):  # the run ref has confirmed its result, but not what it was to watch
            if thread_watched(node) in (None, thread_of(run)):
                return node.outputs
            raise _Unconfirmed(node)
        if isinstance(action, ReadAction):
            query = action.query.render(scope)
            if query != action.query.render(NodeScope(run, node)):
                return None
            if not ran_here:
                raise _Unconfirmed(node, {action.what: query})
        elif isinstance(action, PostAction) and not ran_here:
            if "issue" in action.posts:
                raise _Unconfirmed(node)
            to = action.to.render(scope) if action.to else (thread_of(run) or [None])[-1]
            is_same = str(to).lstrip("#!") == str(_number(node.outputs))
            return {"url": None, "number": _number(node.outputs) if is_same else None}
        return node.outputs if ran_here else None

    def _scan(self) -> None:
        lines = self._store.lines(self._scanned)
        self._scanned += len(lines)
        for event in history.parse_events(lines):
            for key, _, facts in event["nodes"]:
                self._names.update(facts.get("posts", ()))
                if facts.get("watched", {}).get("feedback") and self._took_feedback(key):
                    self._names.clear()
                # Other operations, such as merging shards, only pass on what other jobs wrote.
                is_own = event["n"] >= self._inherited and event["op"] == "drive"
                if facts.get("uncommitted") and not is_own:  # its outputs will be stored again
                    self._carried.add(key)
                if "outputs" in facts and is_own and key not in self._carried:
                    self._written_here.add(key)

    def _took_feedback(self, key: NodeKey) -> bool:
        """Whether to count anew. Each wait allows it once, so a repeated line gains nothing."""
        is_new = key not in self._answered and is_feedback(self._store.run.nodes[key])
        if is_new:
            self._answered.add(key)
        return is_new

    @cached_property
    def _pinned_outputs(self) -> dict[NodeKey, Json]:
        """The outputs from before the first driver signed off, when no other had had the run."""
        outputs: dict[NodeKey, Json] = {}
        lines = self._store.lines()[1 : self._pinned] if "event" in self._store.run.header else []
        for event in history.parse_events(lines):
            if event["op"] == "sign off":
                return outputs
            outputs |= {key: f["outputs"] for key, _, f in event["nodes"] if "outputs" in f}
        return {}

    async def _confirm(self, node: Node, query: Json) -> Json:
        if wait_of(node):
            return await self._confirm_wait(node)
        if query is None:
            return await self._confirm_issue(node)
        fresh = await read(self._forge, self._project, self._masker, query)
        if "items" not in fresh:
            return fresh
        # Keep the order in which they were read, since an item is known by its index.
        by_number, stored = {e["number"]: e for e in fresh["items"]}, _get(node.outputs, "items")
        listed = stored if isinstance(stored, list) else []
        return {"items": [by_number.get(_number(each)) for each in listed]}

    async def _confirm_wait(self, node: Node) -> Json:
        """Return a wait's outputs, if it watched one of the run's own pull requests."""
        thread = thread_watched(node)
        if not thread or thread.kind != "request":
            return None
        pr = await self._forge.call(
            lambda api: api.pull_request_at(api.reader.info(thread).url), Code.POST_FAILED
        )
        return node.outputs if is_own_pull_request(self._store.run, pr, self._masker) else None

    async def _confirm_issue(self, node: Node) -> Json:
        """Return a post's outputs, if the issue that they name has that step's marker."""
        prefix, number = f"{self._store.run.id}.{digest(node.path)}.", _number(node.outputs)

        def confirm(api: Forge) -> Json:
            info = api.reader.info(Thread("issue", number or 0))
            is_marked = any(name.startswith(prefix) for name in read_markers("post", info.body))
            is_own = is_marked and api.is_ours(info.author)
            return {"url": info.url, "number": number} if is_own else None

        return await self._forge.call(confirm, Code.POST_FAILED) if number else None


class _TrustedScope(NodeScope):
    def __init__(self, trust: Trust, run: Run, node: Node, *, inside: bool = False) -> None:
        super().__init__(run, node, inside=inside)
        self._trust = trust

    def root(self, name: str) -> Json:
        if name == "inputs":
            flow = list(self._workflows())[-1][0]
            return self._run.header["inputs"] if flow.is_root else self._at(flow).inputs_for_call()
        if name != "item":
            return super().root(name)
        inline = (scope for scope, _ in self._workflows() if scope.flow.name is None)
        nodes = inline if self._inside else (self._node, *inline)
        return next((self._item(each) for each in nodes if each.index is not None), None)

    def step(self, step_id: str, field: str) -> Json:
        node, stored = self.resolve(step_id), super().step(step_id, field)
        if node is None or field == "outcome":
            return stored
        if field == "outputs":
            return self._trust.outputs(node)
        if field == "results" and stored:
            return [
                {"item": self._item(e), "outcome": e.outcome, "outputs": self._trust.outputs(e)}
                for e in node.children.values()
            ]
        # A forged one of these only picks among what the workflow itself lists.
        options = node.step.gate.options if node.step.gate else ()
        known = {"choice": options, "end": node.workflow.ends if node.workflow else ()}
        return stored if isinstance(stored, str) and stored in known.get(field, ()) else None

    def _item(self, node: Node) -> Json:
        assert node.step.for_each and node.index is not None
        items = node.step.for_each.items.evaluate(self._at(node.parent))
        return items[node.index] if isinstance(items, list) and node.index < len(items) else None

    def _at(self, node: Node) -> _TrustedScope:
        return _TrustedScope(self._trust, self._run, node)


def _is_read(node: Node) -> bool:
    return not (node.is_root or node.is_container) and isinstance(node.step.action, ReadAction)


def _get(value: Json, key: str) -> Any:
    return value.get(key) if isinstance(value, dict) else None


def _number(value: Json) -> int | None:
    number = _get(value, "number")
    return number if isinstance(number, int) else None

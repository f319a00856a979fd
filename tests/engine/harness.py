"""Helpers for engine tests: workflows from short YAML, driver profiles, reports and `Harness`."""

import json
from contextlib import contextmanager
from functools import lru_cache
from unittest.mock import patch

import pytest
import yaml

from runner.agents import registry
from runner.engine import controls, history, reports, retry
from runner.engine.events import FORMAT
from runner.engine.messages import DriverProfile
from runner.engine.protocol import answer_next
from runner.engine.summary import summarise
from runner.errors import BatonError
from runner.language.folder import folder_of
from runner.language.pinned import load_pinned
from runner.language.pull import pull
from runner.store.database import Store

RUN, BASE = "r0123456789ab", "base"
ALL_CAPABILITIES = {
    **dict.fromkeys(("setup", "tokens", "max_turns", "network", "deliver", "env", "rebuild"), True),
    **dict.fromkeys(("end_turn", "host", "unattended"), True),
    "workspace": ["read-only", "new", "continue"],
    "isolation": "sandbox",
}


def make_driver(machine="m1", can=None, without=(), **rules):
    """Return a driver profile with every capability but `hitl`, plus `can`, minus `without`."""
    declared = {
        key: value for key, value in (ALL_CAPABILITIES | (can or {})).items() if key not in without
    }
    return DriverProfile(
        {"kind": "test", "machine": machine, "workspace": "/src"},
        declared,
        tuple(registry.TOOLS),
        **rules,
    )


DRIVER = make_driver()


def workflow_file(name, workflow):
    """Return a workflow file's text, given its body or list of steps as YAML or Python data."""
    body = yaml.load(workflow, yaml.CSafeLoader) if isinstance(workflow, str) else workflow
    body = {"steps": body} if isinstance(body, list) else body
    head = {"schemaVersion": "v1alpha1", "name": name, "description": "A test."}
    return json.dumps(head | body, ensure_ascii=False)


def start_run(main, inputs=None, files=None, origin=None, **children):
    workflows = {"main": main, **children}.items()
    texts = {f"workflows/{name}.yaml": workflow_file(name, each) for name, each in workflows}
    definitions = pull(folder_of(texts | (files or {})), {}, built_in_tools=registry.TOOLS).pin(
        "main"
    )
    header = {"format": FORMAT, "run": RUN, "workflow": "main", "at": 0.0}
    header |= {"files": dict(definitions.files), "inputs": inputs or {}}
    header |= {"base": {"ref": "main", "commit": BASE}, "origin": origin or {}}
    return controls.start(header, definitions)


@lru_cache(maxsize=4)
def _compiled(name, files, *rest):
    return load_pinned(name, dict(files), *rest)


def load(lines):
    """`history.load`, with the compiled workflow files cached."""

    def compiled(name, files, *rest):
        return _compiled(name, tuple(files.items()), *rest)

    with patch.object(history, "load_pinned", compiled):
        return history.load(lines)


def changes(lease, to):
    workspace = lease["workspace"]
    commits = [to] * (to != workspace["start"])
    return {
        "branch": workspace["branch"],
        "base": BASE,
        "from": workspace["start"],
        "to": to,
        "commits": commits,
    }


def report_of(lease, outcome="success", driver=DRIVER, **fields):
    """Return a valid report. For a writing step it has a commit named after the step and pass."""
    if lease["workspace"]["mode"] in ("new", "continue") and outcome != "released":
        name = "".join(filter(str.isalnum, lease["step"]))[-50:]
        fields.setdefault("changes", changes(lease, f"{name}P{lease['pass']}"))
    held = {"driver": driver.identity, "attempt": lease["attempt"], "revision": lease["revision"]}
    return held | {"outcome": outcome} | fields


@contextmanager
def raises_code(code, words=""):
    with pytest.raises(BatonError) as caught:
        yield
    assert (caught.value.code, words in caught.value.message) == (code, True), caught.value


class Harness:
    """Drives a run, reloading it from its history after every operation.

    Each operation is also applied to a twin that is never reloaded, and the two must agree.
    """

    def __init__(self, main, inputs=None, files=None, origin=None, **children):
        run = start_run(main, inputs, files, origin, **children)
        self._open([history.encode(run.header), history.encode(run.end_operation("start"))])
        self.twin = run

    @classmethod
    def of(cls, lines):
        harness = cls.__new__(cls)
        harness._open(lines)
        harness.twin = load(lines)
        return harness

    def _open(self, lines):
        self.lines, self.run = list(lines), load(lines)
        self.now = self.run.now
        self.leases = {}  # by step: its latest lease
        self.running = {}  # by machine: the ids of its running attempts

    def do(self, operation):
        """Apply an operation to the run and its twin, and check that results and events match."""
        answer, added = self._apply(self.run, operation)
        other, stored = self._apply(self.twin, operation)
        assert repr(answer) == repr(other) if isinstance(other, BatonError) else answer == other
        assert list(map(json.loads, added)) == list(map(json.loads, stored)), "the twin differs"
        self.lines += added
        self.run = load(self.lines)
        if isinstance(answer, BatonError):
            raise answer
        return answer

    def _apply(self, run, operation):
        store, added = Store(run, lambda: self.now), []
        store.listeners.append(lambda entry: added.append(history.encode(entry)))
        try:
            with store.change("test"):
                answer = operation(run)
        except BatonError as error:
            answer = error
        return answer, added

    def next(self, driver=DRIVER, **fields):
        running = self.running.setdefault(driver.identity["machine"], [])
        request = {"driver": driver.identity, "running": list(running), **fields}
        answer = self.do(lambda run: answer_next(run, request, driver))
        running[:] = [each for each in running if each not in answer["cancelled"]]
        if lease := answer.get("lease"):
            self.leases[lease.get("rebuildFor", lease["step"])] = lease
            running.append(lease["attempt"])
        return answer

    def take(self, driver=DRIVER):
        return self.next(driver)["lease"]

    def take_all(self, driver=DRIVER):
        """Lease steps until none is ready, and return their paths."""
        return [each["step"] for each in iter(lambda: self.next(driver).get("lease"), None)]

    def held(self, driver=DRIVER):
        return {each["step"]: each["missing"] for each in self.next(driver)["wait"]["held"]}

    def report(self, step, outcome="success", driver=DRIVER, **fields):
        lease = self.leases[step] if isinstance(step, str) else step
        sent = report_of(lease, outcome, driver, **fields)
        receipt = self.do(lambda run: reports.report(run, sent))
        running = self.running.get(driver.identity["machine"], [])
        running[:] = [each for each in running if each != lease["attempt"]]
        return receipt

    def play(self, failing=(), driver=DRIVER, **fields):
        """Lease and report steps one at a time until none is ready, and return their paths."""
        done = []
        while lease := self.next(driver).get("lease"):
            done.append(lease["step"])
            self.report(
                lease, "failed" if lease["step"] in failing else "success", driver, **fields
            )
        return done

    def respond(self, step, choice, number=None, note=None):
        response = controls.Response(choice, "test", "ann", note)
        self.do(lambda run: controls.respond(run, step, response, number))

    def cancel(self, step=None):
        self.do(lambda run: controls.cancel(run, step))

    def retry(self, step=None):
        return self.do(lambda run: retry.retry(run, step))

    def wait(self, seconds):
        self.now += seconds
        self.do(lambda run: None)

    def __getitem__(self, path):
        return self.run.latest[path] if path else self.run.root

    def state(self, *paths):
        """Return each node's status, with its failure code if any. The path "" is the root."""
        nodes = (self[path] for path in paths or [""])
        return " ".join(f"{n.status}:{n.failure['code']}" if n.failure else n.status for n in nodes)

    def summary(self):
        return summarise(self.run)

"""Helpers that build runs for the views with the engine alone, and text that tries injection."""

from contextlib import contextmanager
from functools import cache

from runner.engine import leasing, reports
from runner.secrets.masker import Masker
from runner.store.database import Store
from tests.engine.harness import DRIVER, report_of, start_run

SECRET = "s3cr3t-t0ken-value"
MASKER = Masker([("KEY", SECRET)])
HOSTILE = (
    "</pre></title></svg><script>document.title='pwned'</script><img src=x onerror=alert(1)>\"'\n"
    "```\n| a | b |\n# Heading [link](javascript:alert(1)) ![i](http://127.0.0.1/i) **bold**\n"
    "@everyone closes #12\n/merge\n::error::boom\n##[group]x {{ 7*7 }} \x1b[2J\u202e 汉字 "
    f"{SECRET} the-end"
)


class Scene:
    def __init__(self, workflow, inputs=None, **children):
        self.run = start_run(workflow, inputs, **children)
        self.run.end_operation("start")
        self.now = 0.0
        self.store = Store(self.run, lambda: self.now)

    @contextmanager
    def change(self):
        self.now += 1
        with self.store.change("test") as run:
            yield run

    def take(self, driver=DRIVER):
        with self.change() as run:
            return leasing.take(run, driver, set())

    def report(self, lease, outcome="success", driver=DRIVER, **fields):
        with self.change() as run:
            reports.report(run, report_of(lease, outcome, driver, **fields))

    def play(self, result=lambda path: {}, driver=DRIVER):
        """Run every step that the driver can take, and record the rest as held."""
        while lease := self.take(driver):
            self.report(lease, driver=driver, **result(lease["step"]))
        with self.change() as run:
            run.update(run.root, held=leasing.held_steps(run, driver))
        return self.run


def failing(message="It broke.", code="command_failed"):
    return {"outcome": "failed", "failure": {"code": code, "message": message}}


def fan_out(items, *more_steps, **keys):
    step = {"id": "each", "for_each": "inputs.xs", "command": "x"} | keys
    workflow = {"inputs": {"xs": "json"}, "steps": [step, *more_steps]}
    return Scene(workflow, {"xs": list(range(items))})


@cache
def huge_run(items=1500):
    """Return a run with long CJK failures, a gate and a hold per item, and unpushed branches."""
    inner = [
        {"id": "做", "command": "x"},
        {"id": "ask", "needs": [], "approve": "问" * 3000},
        {"id": "sign", "needs": [], "command": "x", "requires": {"labels": ["mac"]}},
    ]
    step = {"id": "长" * 100, "for_each": "inputs.xs", "workflow": {"steps": inner}}
    scene = Scene({"inputs": {"xs": "json"}, "steps": [step]}, {"xs": list(range(items))})
    run = scene.play(lambda path: failing(path + "`坏" * 1500) | {"tokens": 5})
    run.root.unpushed = {f"baton/{run.id}/{n}/p1": f"{n} {'拒' * 900}" for n in range(items)}
    return run

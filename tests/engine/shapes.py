"""Large runs of various shapes, driven through the engine alone, for the scaling test."""

from itertools import count

from runner.engine import controls, history, leasing, reports, retry, shards
from runner.engine.audit import find_violations
from runner.engine.summary import summarise
from runner.store.database import Store
from tests.engine.harness import DRIVER, make_driver, report_of, start_run

WORK = {"command": "work"}
EACH = {"id": "each", "for_each": "inputs.items"}


def drive(run, driver=DRIVER, outcome="success", workers=4, failing=(), **fields):
    """Drive the run with one operation for each report, and return the new history lines."""
    store, lines, leases = Store(run, count().__next__), [], []
    store.listeners.append(lambda entry: lines.append(history.encode(entry)))
    while True:
        with store.change("drive"):
            if leases:
                lease = leases.pop(0)
                result = "failed" if lease["step"] in failing else outcome
                result = result if lease["attempt"] in run.leased else "released"
                reports.report(run, report_of(lease, result, driver, **fields))
            while len(leases) < workers and (lease := leasing.take(run, driver)):
                leases.append(lease)
        if not leases:
            return lines


def run_with_items(size, *steps, items=None):
    inputs = {"items": items or list(range(size))}
    return start_run({"inputs": {"items": "json"}, "steps": list(steps)}, inputs)


def chained(size, **more):
    return [{"id": f"s{n}", "needs": [f"s{n - 1}"] * (n > 0), **more} for n in range(size)]


def chain(size):
    run = start_run(chained(size, **WORK))
    yield
    drive(run)
    yield run


def skipped_chain(size):
    run = start_run(chained(size, **WORK))
    yield
    drive(run, outcome="failed")
    retry.retry(run, None)
    drive(run)
    yield run


def chain_of_artifacts(size):
    steps = chained(size, workflow={"steps": [{"id": "a", **WORK}]})
    run = start_run(
        [
            {"id": "build", "artifacts": ["*"], **WORK},
            steps[0] | {"needs": ["build"]},
            *steps[1 : size // 2 - 1],
        ]
    )
    yield
    lease = leasing.take(run, DRIVER)
    built = [{"path": "a", "mode": 0, "size": 0, "sha256": ""}]
    reports.report(run, report_of(lease, artifacts=built))
    drive(run)
    yield run


def chain_of_branches(size):
    run = start_run(chained(size, workspace="new", **WORK))
    yield
    drive(run)
    yield run


def chain_of_pushes(size):
    steps = chained(size, workspace="new", deliver="pr", **WORK)
    run = start_run(steps)
    yield
    drive(run, pr_url="https://example.invalid/1")
    yield run


def fan_in(size):
    roots = [{"id": f"s{n}", "needs": [], **WORK} for n in range(size - 1)]
    run = start_run([*roots, {"id": "last", "needs": [each["id"] for each in roots], **WORK}])
    yield
    drive(run)
    yield run


def long_loop(size):
    loop = {"back_to": "a", "max_iterations": size, "while": "steps.a.outcome == 'success'"}
    step = {"id": "a", "prompt": "Go.", "session": "continue", "loop": loop, "allow_failure": True}
    run = start_run([step])
    yield
    drive(run)
    yield run


def fan_out(size):
    yield
    run = run_with_items(size, EACH | WORK)
    drive(run)
    yield run


def held_items(size):
    yield
    other = EACH | WORK | {"id": "other", "needs": [], "workspace": "new"}
    run = run_with_items(size // 2, EACH | WORK | {"requires": {"labels": ["gpu"]}}, other)
    drive(run)
    drive(run, make_driver(can={"labels": ["gpu"]}))
    yield run


def max_parallel(size):
    yield
    run = run_with_items(
        size, EACH | WORK | {"for_each": {"items": "inputs.items", "max_parallel": 2}}
    )
    drive(run)
    yield run


def items_in_order(size):
    yield
    items = [{"id": str(n), "after": [str(n + 1)] * (n + 1 < size)} for n in range(size)]
    run = run_with_items(size, EACH | WORK, items=items)
    drive(run)
    yield run


def shared_worktree(size):
    yield
    inner = {"steps": [EACH | WORK | {"workspace": "continue"}]}
    run = run_with_items(size, {"id": "all", "workspace": "new", "workflow": inner})
    drive(run)
    yield run


def branches_then_items(size):
    """Every item of the second fan-out has the work of all the first one's as incoming."""
    yield
    later = EACH | WORK | {"id": "later", "needs": ["each"], "workspace": "checkout"}
    run = run_with_items(size // 2, EACH | WORK | {"workspace": "new"}, later)
    drive(run)
    yield run


def gates(size):
    yield
    run = run_with_items(
        size // 2, EACH | {"workflow": {"steps": [{"id": "ask", "approve": "Go?", **WORK}]}}
    )
    controls.auto_approve(run)
    drive(run)
    yield run


def deadlines_and_budgets(size):
    yield
    inner = {"steps": [{"id": "a", "prompt": "Go."}], "timeout": "1h", "budget": {"tokens": 9}}
    run = run_with_items(size // 2, EACH | {"workflow": inner, "budget": {"tokens": 10**9}})
    drive(run, tokens=1)
    yield run


def retry_of_all_items(size):
    yield
    run = run_with_items(
        size // 2, EACH | WORK | {"for_each": {"items": "inputs.items", "max_parallel": 9}}
    )
    drive(run, outcome="failed")
    retry.retry(run, None)
    drive(run)
    yield run


def retry_after_an_end(size):
    roots = [{"id": f"s{n}", "needs": [], **WORK} for n in range(size - 2)]
    names = [each["id"] for each in roots]
    check = {"id": "check", "needs": names, "if": "always()", **WORK}
    stop = {"id": "stop", "needs": ["check"], "if": "steps.check.outcome == 'failed'", "end": "bad"}
    run = start_run({"steps": [*roots, check, stop], "ends": {"bad": "failed"}})
    yield
    drive(run, outcome="failed")
    retry.retry(run, None)
    drive(run)
    yield run


def deep_nesting(size):
    yield
    step = EACH | WORK
    for level in range(32):
        step = {"id": f"l{level}", "workflow": {"steps": [step]}}
    run = run_with_items(size // 4, step)
    drive(run)
    yield run


def stored_and_audited(size):
    yield
    gate = {"id": "ask", "approve": {"message": "Go?", "required": True}}
    run = run_with_items(size, gate, EACH | WORK | {"needs": ["ask"]})
    controls.respond(run, "ask", controls.Response("yes", "test"))
    lines = drive(run)
    run = history.load([history.encode(run.header), *lines])
    assert not list(find_violations(run))
    summarise(run)
    yield run


def merged_shards(size):
    run = run_with_items(size, EACH | WORK)
    shards.scatter(run)
    lines = [history.encode(run.header), history.encode(run.end_operation("scatter"))]
    results = []
    for shard in range(1, 5):
        own = history.load(lines)
        shards.take_share(own, shard, 4)
        results.append(drive(own))
    yield
    for shard, added in enumerate(results, 1):
        shards.merge_shard(run, shard, 4, history.parse_events(added))
    shards.close_scatter(run)
    yield run


# Each is a generator: it sets up, yields, does the measured work, and yields the finished run.
SHAPES = (
    *(chain, skipped_chain, chain_of_artifacts, chain_of_branches, chain_of_pushes, fan_in),
    *(long_loop, retry_after_an_end, fan_out, held_items, max_parallel, items_in_order),
    *(shared_worktree, branches_then_items, gates, deadlines_and_budgets, retry_of_all_items),
    *(deep_nesting, stored_and_audited, merged_shards),
)

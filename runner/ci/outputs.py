"""The values of a job's outputs. `OUTPUTS` in generate/wrappers.py declares them to the forge."""

from runner.engine.history import encode
from runner.engine.lineage import reported_branches
from runner.engine.refusals import refused_gates
from runner.engine.run import Run
from runner.engine.spending import PLACES
from runner.engine.summary import latest_nodes, run_status
from runner.secrets.masker import Masker

WITHOUT_RUN = {"status": "skipped", "run": "", "end": "", "refused": "false", "outputs": "{}"}
WITHOUT_RUN |= {"tokens": "0", "cost-usd": "0", "branches": "[]", "pr-urls": "[]", "shards": "[]"}


def outputs_of(run: Run, masker: Masker, max_shards: int) -> dict[str, str]:
    urls = dict.fromkeys(node.pr_url for node in latest_nodes(run) if node.pr_url)
    count = min(max_shards, len(run.root.scattered or ()))
    branches = sorted(reported_branches(run), key=lambda branch: run.branch_nodes[branch].order)
    cost = run.root.estimate.usd
    return {
        "run": run.id,
        "status": run_status(run, driver_at_work=False),
        "end": run.root.end or "",
        "refused": encode(bool(refused_gates(run))),
        "outputs": encode(masker.json(run.root.outputs or {})),
        "branches": encode(branches),
        "pr-urls": encode(masker.json(list(urls))),
        "tokens": str(run.root.spent),
        "cost-usd": "" if cost is None else f"{cost:.{PLACES}f}".rstrip("0").rstrip("."),
        "shards": encode([f"{index}/{count}" for index in range(1, count + 1)]),
    }

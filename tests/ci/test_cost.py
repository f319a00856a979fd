"""A run's cost over its jobs and shards, and wherever it is shown."""

import json

from tests.rigs.baton import Baton

CONFIG = """
tools: {default: mine}
custom_tools:
  mine: {command: 'head -n 1 > "$BATON_RESULT"'}
prices:
  ours: {input: 2, output: $10}
"""
FILES = {".baton/config.yaml": CONFIG}
USAGE = {"model": "ours", "input": 40_000, "cache_reads": 10_000, "output": 10_000}  # $0.20


def spending(name, usage=None, **more):
    return {"id": name, "prompt": json.dumps({"usage": usage or USAGE}), **more}


def flow(*steps, usd=None):
    return f"budget: {{usd: {usd}}}\n" * bool(usd) + f"steps: {json.dumps(steps)}".replace(
        "}}", "} }"
    )


def test_a_dollar_budget_holds_across_jobs_and_shards(pipeline):
    each = spending("each", needs="list", for_each="steps.list.outputs")
    steps = spending("a"), {"id": "list", "needs": "a", "command": "seq -s, 6 | sed 's/.*/[&]/'"}
    ci = pipeline(flow(*steps, each, usd=0.9), FILES)
    scatter = ci.job("scatter")
    scatter.run("flow", "--scatter", "--shards", "2")
    assert scatter.outputs["cost-usd"] == "0.2"
    shards = [ci.job(f"shard-{n}", given=[scatter]) for n in (1, 2)]
    for number, shard in enumerate(shards, 1):  # Each has $0.35, and stops after two items.
        shard.run("--shard", f"{number}/2", "--max-parallel", "1")
    merge = ci.job("merge", given=[scatter, *shards])
    run = merge.run().data

    assert "budget of the run is $0.90, and about $1.00 was spent when" in run["failure"]["message"]
    assert (run["cost_usd"], run["cost_complete"], merge.outputs["cost-usd"]) == (1, True, "1")
    assert "250,000 tokens (about $1.00)" in merge.summary.replace("\\", "")


def test_every_view_shows_the_estimate_and_says_that_some_is_unknown(tmp_path):
    unpriced = spending("b", USAGE | {"model": "mystery"}, needs="a")
    baton = Baton.with_workflow(tmp_path, flow(spending("a"), unpriced), FILES)
    text = " ".join(baton("run", "flow").out.split())

    assert "using 100,000 tokens (about $0.20, and more that is unknown)." in text
    assert "a succeeded 50,000 ~$0.20 b succeeded 50,000 unknown" in text
    assert baton("runs").out.endswith("~$0.20 + unknown\n")
    page = baton("page", "last").out
    assert '<dd>100,000</dd><dd class="quiet">about $0.20, and more that is unknown' in page
    assert "unknown: no price for mystery" in page


def test_an_outside_drivers_counts_are_priced_while_its_step_runs(tmp_path):
    baton = Baton.with_workflow(tmp_path, flow(spending("a"), usd=0.1), FILES)
    run = baton("start", "flow", "--json").data["run"]
    driver = {"kind": "test", "machine": "m", "workspace": "/w", "can": {"tokens": True}}
    lease = baton("next", run, "--json", json.dumps({"driver": driver})).data["lease"]
    running = [{"attempt": lease["attempt"], "usage": USAGE}]
    answer = baton("next", run, "--json", json.dumps({"driver": driver, "running": running})).data

    assert (lease["usdLeft"], answer["cancelled"]) == (0.1, [lease["attempt"]])
    assert "about $0.20 was spent" in answer["done"]["failure"]["message"]


def test_every_request_counts_where_there_is_no_secret_to_mask(tmp_path):
    """As on a laptop with a subscription. The tool is asked twice, since its answer is unfit."""
    step = spending("a", output={"n": "number"})
    config = CONFIG.replace("head -n 1", "cat usage.json")
    files = {".baton/config.yaml": config, "usage.json": step["prompt"]}
    run = Baton.with_workflow(tmp_path, flow(step), files)("run", "flow", "--json").data
    assert (run["tokens"], run["cost_usd"]) == (100_000, 0.4)


def test_gitlabs_dotenv_has_a_small_cost_as_a_plain_decimal(pipeline, tmp_path):
    ci = pipeline(flow(spending("a", {"cost_usd": 0.00001})), FILES, platform="gitlab")
    assert ci.job().run("flow", "--dotenv", tmp_path / "report.env").status == 0
    assert "BATON_COST_USD=0.00001" in (tmp_path / "report.env").read_text().splitlines()

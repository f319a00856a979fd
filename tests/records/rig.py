"""Workflows that cost known amounts, and a look at the records on a bare origin."""

import json

from runner.records.layout import ARCHIVE, PREFIX, RECORDS
from runner.store.run_ref import ADDED_RECORDS
from tests.rigs.repos import git

TOOL = """
tools: {default: mine}
custom_tools:
  mine: {command: 'head -n 1 > "$BATON_RESULT"'}
"""
REFUSE_RECORDS = f"! grep -q ' {PREFIX}'"


def config(usd=None):
    return {".baton/config.yaml": TOOL + f"daily_budget: {{usd: {usd}}}\n" * bool(usd)}


def spending(name, usd, model="ours", **more):
    result = {"tokens": 100, "usage": {"cost_usd": usd, "model": model}}
    return {"id": name, "prompt": json.dumps(result, indent=0).replace("\n", " "), **more}


def flow(*steps, head=""):
    return f"{head}\nsteps: {json.dumps(steps)}"


def added(ci):
    return ci.refs(ADDED_RECORDS)


def stored_lines(ci):
    """Return every record on origin, as its parsed line."""
    messages = (git(ci.origin, "log", "-1", "--format=%b", tip) for tip in added(ci).values())
    commits = git(ci.origin, "rev-list", ARCHIVE).split() if ci.refs(ARCHIVE) else []
    files = (git(ci.origin, "show", f"{commit}:{RECORDS}") for commit in commits)
    return [json.loads(line) for text in (*messages, *files) for line in text.splitlines() if line]


def stored_statuses(ci):
    """Return the status in the latest stored record of each run."""
    lines = sorted(stored_lines(ci), key=lambda line: line["revision"])
    return {line["run"]: line["record"]["status"] for line in lines}


def listed(clone, **env):
    done = clone("runs", "--remote", "--json", **env)
    assert done.status == 0, done
    runs = {run["run"]: run["status"] for run in done.data["runs"]}
    assert len(runs) == len(done.data["runs"])
    return runs


def put_added(ci, name, message):
    file = ci.folder / "message"
    file.write_text(f"Baton record\n\n{message}\n")
    tree = git(ci.origin, "hash-object", "-w", "-t", "tree", "/dev/null")
    git(
        ci.origin,
        "update-ref",
        ADDED_RECORDS + name,
        git(ci.origin, "commit-tree", "-F", file, tree),
    )


def forget_records(ci):
    """Leave origin as release 1.0 would have."""
    for name in ci.refs(PREFIX):
        git(ci.origin, "update-ref", "-d", PREFIX + name)

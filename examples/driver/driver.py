"""An example outside driver for command steps. Usage: python3 driver.py RUN (Python 3.11+)."""

import json
import os
import signal
import sys
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen, TimeoutExpired, run
from tempfile import TemporaryDirectory

DRIVER = {"kind": "example", "machine": os.uname().nodename, "workspace": str(Path.cwd())}
CAN = {"workspace": ["read-only", "new", "continue"], "env": True, "tools": []}


def baton(verb, run_id, payload):
    text = json.dumps({"driver": DRIVER | {"can": CAN}, **payload}).encode()
    return json.loads(run(["baton", verb, run_id, "--json", "-"], input=text, stdout=PIPE).stdout)


def git(folder, *words):
    return run(["git", *words], cwd=folder, stdout=PIPE, text=True, check=True).stdout.strip()


def failed(code, message):
    return {"outcome": "failed", "failure": {"code": code, "message": message}}


def execute(lease, folder, output):
    env = {k: v for k, v in os.environ.items() if k not in lease["envScope"]["withhold"]}
    env |= {f"BATON_{k.upper()}": str(lease[k]) for k in ("run", "step", "pass", "attempt")}
    env |= dict.fromkeys(("BATON_RUN_DIR", "TEAMAI_RUN_DIR"), lease.get("runDir", output.parent))
    env["TEAMAI_WORKFLOW_ATTEMPT"] = f"{lease['run']}/{lease['attempt']}"
    env.setdefault("TEAMAI_MODE", "unattended" if env.get("CI") else "attended")
    env |= lease["env"] | {"BATON_OUTPUT": str(output)}
    expiry = lease.get("expiresAt")
    seconds = expiry and (datetime.fromisoformat(expiry) - datetime.now(UTC)).total_seconds()
    argv = ["bash", "-e", "-o", "pipefail", "-c", lease["command"]]
    with Popen(argv, cwd=folder, env=env, stdin=DEVNULL, stdout=PIPE, process_group=0) as step:
        try:
            printed = step.communicate(timeout=seconds)[0]
        except TimeoutExpired:
            os.killpg(step.pid, signal.SIGKILL)
            return {"outcome": "released"}
    result = failed("command_failed", f"Exit {step.returncode}.") if step.returncode else {}
    with suppress(ValueError):
        result["outputs"] = json.loads(output.read_bytes() if output.exists() else printed)
    return {"outcome": "success"} | result


def work(lease, scratch):
    place, folder = lease["workspace"], Path.cwd()
    if place["start"]:
        git(folder, "worktree", "add", "--quiet", "--detach", scratch / "copy", place["start"])
        folder = scratch / "copy"
    for each in place["merge"]:
        if run(["git", "merge", "--quiet", "--no-edit", each["commit"]], cwd=folder).returncode:
            return failed("merge_conflict", f"{each['branch']} does not merge.")
    start, before = git(folder, "rev-parse", "HEAD"), git(folder, "status", "--porcelain")
    result = execute(lease, folder, scratch / "output")
    dirty = git(folder, "status", "--porcelain") != before
    if place["mode"] not in ("new", "continue"):
        return failed("read_only_dirty", "It changed files.") if dirty else result
    if dirty:
        git(folder, "add", "--all")
        git(folder, "commit", "--quiet", "--no-verify", "--message", lease["step"])
    git(folder, "branch", "--force", place["branch"], end := git(folder, "rev-parse", "HEAD"))
    commits = git(folder, "rev-list", "--reverse", f"{start}..{end}").split()
    names = {"branch": place["branch"], "base": place["base"]["commit"]}
    return result | {"changes": names | {"from": start, "to": end, "commits": commits}}


def drive(run_id):
    while lease := (answer := baton("next", run_id, {})).get("data", {}).get("lease"):
        with TemporaryDirectory() as scratch:
            result = work(lease, Path(scratch))
            if (copy := Path(scratch, "copy")).exists():
                git(".", "worktree", "remove", "--force", copy)
        reply = baton("report", run_id, result | {k: lease[k] for k in ("attempt", "revision")})
        if "error" in reply and reply["error"]["code"] != "lease_cancelled":
            return reply
    return answer


if __name__ == "__main__":
    print(json.dumps(last := drive(sys.argv[1])))
    sys.exit("error" in last)

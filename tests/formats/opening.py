"""Unpack a stored-run fixture into a clone, and inspect or finish it through the command line."""

import hashlib
import json
import tarfile
from pathlib import Path

from tests.rigs.jobs import Ci
from tests.rigs.repos import git

STATE_KEY = "the key of the fixtures"
NAMES = ("store", "handoff", "handoff-encrypted", "shard", "run-ref", "run-ref-claimed")


def environment(name: str) -> dict[str, str]:
    return {"BATON_STATE_KEY": STATE_KEY} if name.endswith(("encrypted", "claimed")) else {}


class Opened:
    """A new clone of the fixture's origin, with the fixture in its home or in `state`."""

    def __init__(self, ci: Ci, archive: Path) -> None:
        self.name, self.origin = archive.name.removesuffix(".tar.gz"), ci.origin
        files = ci.folder / "fixture"
        with tarfile.open(archive) as opened:
            opened.extraction_filter = getattr(tarfile, "data_filter", None)  # from Python 3.11.4
            opened.extractall(files)
        self.run, self.state = (files / "id").read_text(), files / "state"
        git(ci.origin, "fetch", "--quiet", files / "origin.bundle", "+refs/*:refs/*")
        self.baton = ci.laptop(**environment(self.name))
        self.repo, self.home = self.baton.repo, self.baton.home / "baton"
        if self.name == "store":
            git(self.repo, "fetch", "--quiet", files / "clone.bundle", "refs/*:refs/*")
            (files / "home").rename(self.home)
            # Folders in the home are named after the repository's path, which has changed.
            name = f"repo-{hashlib.sha256(bytes(self.repo.resolve() / '.git')).hexdigest()[:12]}"
            for folder in list(self.home.glob("*/repo-*")):
                folder.rename(folder.with_name(name))

    def job(self, *arguments):
        found = ("--run", self.run, "--from", self.state)
        return self.baton("ci", *found, "--takeover", *arguments, "--json")

    def look(self) -> dict:
        if self.state.exists():  # a job that runs no step imports the handoff into this home
            done = self.job("--no-push", "--handoff", "--only", "nothing")
            assert done.status == 0, done
        commands = [("status", self.run, "--json"), ("logs", self.run), ("diff", self.run, "grow")]
        status, logs, diff = (self.baton(*command) for command in commands)
        assert (status.status, logs.status, diff.status) == (0, 0, 0), (status, logs, diff)
        return {
            # `reason` is left out, since the job above words it anew.
            "status": json.loads(status.out, object_hook=_without_reason)["data"],
            "logs": sorted(line for line in logs.out.splitlines() if "printed by" in line),
            "diff": [line for line in diff.out.splitlines() if line.startswith("+")],
        }

    def finish(self):
        if self.name == "store":
            return self.baton("resume", self.run, "--auto-approve", "--push", "--json")
        return self.job("--auto-approve")


def _without_reason(fields: dict) -> dict:
    return {name: value for name, value in fields.items() if name != "reason"}

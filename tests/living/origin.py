"""Read and write origin as people and checks do. It uses only plumbing, which both tiers have."""

import json
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

RunGit = Callable[..., tuple[int, bytes]]  # (*arguments, stdin=b"") -> status, output
RUNS = "refs/baton/runs/"


class StoredRun(NamedTuple):
    """A run as its ref has it, read without the code under test."""

    id: str
    workflow: str
    thread: tuple[str, int]
    status: str
    knows_request: bool  # it has recorded a pull request as its delivery
    has_looked: bool  # at that pull request, or at its event's
    failures: list[tuple[str, str]]  # the code and message of each step that ever failed

    @property
    def has_ended(self) -> bool:
        return self.status in ("succeeded", "failed", "cancelled")


class OriginView:
    def __init__(self, run_git: RunGit) -> None:
        self._run_git = run_git
        self._runs: dict[str, StoredRun] = {}  # by the ref's commit

    def git(self, *arguments: str, stdin: str = "") -> str:
        status, output = self._run_git(*arguments, stdin=stdin.encode())
        assert not status, (arguments, output)
        return output.decode().removesuffix("\n")

    def refs(self, prefix: str = "refs/") -> dict[str, str]:
        listed = self.git("for-each-ref", "--format=%(refname) %(objectname)", prefix)
        return dict(map(str.split, listed.splitlines()))

    def tip(self, branch: str) -> str:
        return self.git("rev-parse", f"refs/heads/{branch}")

    def entries(self, commit: str) -> dict[str, str]:
        rows = (row.split("\t") for row in self.git("ls-tree", commit).splitlines())
        return {name: entry for entry, name in rows}

    def conflicts(self, ours: str, theirs: str) -> bool:
        return bool(self._run_git("merge-tree", "--write-tree", ours, theirs)[0])

    def tree(self, files: dict[str, str], entries: dict[str, str] | None = None) -> str:
        """Write a tree with these files, and with `entries` at its top."""
        entries, folders = dict(entries or {}), defaultdict(dict)
        for path, text in files.items():
            name, _, rest = path.partition("/")
            if rest:
                folders[name][rest] = text
            else:
                entries[name] = "100644 blob " + self.git(
                    "hash-object", "-w", "--stdin", stdin=text
                )
        entries |= {name: f"040000 tree {self.tree(inner)}" for name, inner in folders.items()}
        return self.git("mktree", stdin="".join(f"{e}\t{name}\n" for name, e in entries.items()))

    def push(self, branch: str, files: dict[str, str], onto: str | None = None) -> None:
        """Commit files to a branch. With `onto`, squash the branch onto that commit as well."""
        tip = self.refs(f"refs/heads/{branch}").get(f"refs/heads/{branch}")
        tree = self.tree(files, self.entries(tip) if tip else None)
        parent = ("-p", onto or tip) if tip else ()
        commit = self.git("commit-tree", *parent, "-m", f"Write {', '.join(files)}", tree)
        self.git("update-ref", f"refs/heads/{branch}", commit)

    def runs(self) -> list[StoredRun]:
        tips = self.refs(RUNS).values()
        self._runs = {tip: self._runs.get(tip) or self._read_run(tip) for tip in tips}
        return list(self._runs.values())

    def recorded(self) -> set[tuple[str, str]]:
        """Return the id and status in each record that has not been packed."""
        commits = self.refs("refs/baton/stats/v1/added/").values()
        lines = (self.git("cat-file", "commit", each).splitlines()[-1] for each in commits)
        return {(line["run"], line["record"]["status"]) for line in map(json.loads, lines)}

    def _read_run(self, commit: str) -> StoredRun:
        def read(name: str) -> bytes:
            return self._run_git("cat-file", "blob", f"{commit}:{name}")[1]

        segments = json.loads(read("run.json"))["history"]
        text = b"".join(read(each["name"])[: each["size"]] for each in segments)
        header, *events = map(json.loads, text.splitlines())
        status, failures = "pending", []
        for (path, _), _, facts in (patch for event in events for patch in event["nodes"]):
            if not path:
                status = facts.get("status", status)
            elif cause := facts.get("failure"):
                failures.append((cause["code"], cause["message"]))
        kind, number = header["origin"]["thread"].split(":")
        names, knows = (header["run"], header["workflow"]), (b'"pr_url":"', b'"watched":{')
        known = (each in text for each in knows)
        return StoredRun(*names, (kind, int(number)), status, *known, failures)

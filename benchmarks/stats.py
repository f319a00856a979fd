"""Benchmark `stats --remote` over many runs, which are copies of one real run."""

import hashlib
import re
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks import projects
from benchmarks.lab import BATON, Cost, Lab, expect
from benchmarks.projects import git
from benchmarks.table import Row, memory, ratio
from runner.ci.records import PACK_AT
from runner.engine import history
from runner.records.build import record_of
from runner.records.envelope import encode_line
from runner.records.layout import ARCHIVE, RECORDS
from runner.store.encryption import StateKey, encode_document
from runner.store.handoff import Handoff, read_handoff
from runner.store.run_ref import ADDED_RECORDS, PREFIX

_STEPS, _KEY = 10, "a passphrase"
_TOOL = "tools: {default: mine}\ncustom_tools: {mine: {command: 'head -n 1 > $BATON_RESULT'}}\n"
_PROMPT = """    prompt: '{"tokens": 100, "usage": {"cost_usd": 0.25, "model": "ours"} }'\n"""


class _Kept(NamedTuple):
    """What origin has of each run."""

    words: str
    has_record: bool = True
    has_ref: bool = False
    is_encrypted: bool = False


_CASES = (
    _Kept("after `clean`"),
    _Kept("after `clean`, encrypted", is_encrypted=True),
    _Kept("with their run refs", has_ref=True),
    _Kept("with run refs and no records, as 1.0 left them", has_record=False, has_ref=True),
)


def remote(lab: Lab) -> Iterator[Row]:
    few, many = lab.size(1000, 2), lab.size(10_000, PACK_AT + 2)
    steps = "".join(f"  - id: s{number}\n    needs: []\n{_PROMPT}" for number in range(_STEPS))
    source, state = projects.repository(lab, 100, projects.workflow(steps)), lab.folder()
    (source / ".baton/config.yaml").write_text(_TOOL)
    lab.run(source, BATON, "ci", "flow", "--state", state, "--best-effort")
    sample = read_handoff(state, None)
    for kept in _CASES:
        clones = {runs: _clone(lab, source, sample, runs, kept) for runs in (few, many)}
        readers = {runs: partial(_stats, lab, clone, runs) for runs, clone in clones.items()}
        small, large = lab.compare(readers, 3).values()
        calls = [_calls(lab, clone, runs) for runs, clone in clones.items()]
        work = f"`stats --remote`, {many:,} runs"
        yield ratio(f"{work} / {few:,}, {kept.words}", large.seconds, small.seconds, 11)
        yield Row(
            "Its calls to origin", "as many", f"{calls[1]} / {calls[0]}", "", calls[0] == calls[1]
        )
        yield memory("Its memory", large.peak, 300)


def _stats(lab: Lab, clone: Path, runs: int, *options: str) -> Cost:
    cost = lab.run(clone, BATON, "stats", "--remote", "--json", *options, BATON_STATE_KEY=_KEY)
    [group] = lab.answer()["groups"]
    expect((group["succeeded"], group["cost_usd"]) == (runs, runs * _STEPS / 4), "every run, once")
    return cost


def _calls(lab: Lab, clone: Path, runs: int) -> int:
    _stats(lab, clone, runs, "--verbose")
    return len(re.findall(r"git (?:ls-remote|fetch|push) ", lab.logged()))


def _clone(lab: Lab, source: Path, sample: Handoff, runs: int, kept: _Kept) -> Path:
    """Return a shallow clone of a new origin that has this many runs."""
    origin, clone = lab.folder(), lab.folder()
    git(lab, origin, "clone", "--quiet", "--bare", str(source), ".")
    names = [f"r{number:012x}" for number in range(runs)]
    if kept.has_ref:
        lines = "".join(f"{line}\n" for line in sample.lines())
        stream = "".join(_run_ref(sample, lines.replace(sample.run, run), run) for run in names)
        git(lab, origin, "fast-import", "--quiet", stdin=stream)
    if kept.has_record:
        listing = git(lab, origin, "for-each-ref", "--format=%(refname) %(objectname)", PREFIX)
        tips = dict(line.removeprefix(PREFIX).split() for line in listing.splitlines())
        key = StateKey(_KEY) if kept.is_encrypted else None
        git(
            lab, origin, "fast-import", "--quiet", stdin="".join(_records(sample, names, tips, key))
        )
    git(lab, origin, "gc", "--quiet")
    git(lab, clone, "clone", "--quiet", "--depth=1", origin.as_uri(), ".")
    return clone


def _run_ref(sample: Handoff, lines: str, run: str) -> str:
    digest, name = hashlib.sha256(lines.encode()).hexdigest(), sample.manifest["history"][0]["name"]
    segment = {"name": name, "size": len(lines.encode()), "sha256": digest}
    manifest = sample.manifest | {"run": run, "digest": digest, "history": [segment]}
    manifest |= {"logs": [], "sessions": [], "artifacts": []}
    index = encode_document(run, manifest, None).decode()
    return _commit(PREFIX + run, "Baton checkpoint", {"run.json": index, name: lines})


def _records(
    sample: Handoff, names: list[str], tips: dict[str, str], key: StateKey | None
) -> Iterator[str]:
    """Yield the records as jobs leave them: in batches, and the last ones with a ref each."""
    record = record_of(history.load(sample.lines()))
    lines = [encode_line(record | {"run": run}, tips.get(run, ""), key).decode() for run in names]
    packed = (len(lines) - 1) // PACK_AT * PACK_AT
    for start in range(0, packed, PACK_AT):
        yield _commit(ARCHIVE, "Baton records", {RECORDS: "".join(lines[start : start + PACK_AT])})
    for run, line in zip(names[packed:], lines[packed:], strict=True):
        yield _commit(ADDED_RECORDS + run, f"Baton record\n\n{line}", {})


def _commit(ref: str, message: str, files: dict[str, str]) -> str:
    """Return a commit in the language of `git fast-import`."""
    text = f"commit {ref}\ncommitter Bench <bench@example.invalid> {time.time():.0f} +0000\n"
    text += f"data {len(message)}\n{message}\n"
    for name, content in files.items():
        text += f"M 100644 inline {name}\ndata {len(content.encode())}\n{content}\n"
    return text

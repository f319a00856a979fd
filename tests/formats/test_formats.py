"""Baton opens everything that earlier releases stored, and never modifies a newer format."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.formats.make_refused import outputs
from tests.formats.opening import NAMES, Opened
from tests.rigs.jobs import Ci
from tests.rigs.repos import commit, git, write

FORMAT_1 = Path(__file__).parent / "1"
REFUSED = Path(__file__).parent / "1-refused"
NEWER = 999


@pytest.fixture
def opened(tmp_path):
    with Ci(tmp_path, None, platform="generic") as ci:
        yield lambda name, folder=FORMAT_1: Opened(ci, folder / f"{name}.tar.gz")


def known_fields(found, recorded):
    """Return `found` without the fields that `recorded` lacks, which later releases added."""
    if isinstance(found, dict) and isinstance(recorded, dict):
        return {key: known_fields(found[key], recorded[key]) for key in recorded if key in found}
    if isinstance(found, list) and isinstance(recorded, list) and len(found) == len(recorded):
        return list(map(known_fields, found, recorded))
    return found


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_format_1_run_shows_as_recorded_and_resumes_to_its_end(opened, name):
    fixture = opened(name)
    recorded = json.loads((FORMAT_1 / f"{name}.json").read_bytes())
    assert known_fields(fixture.look(), recorded) == recorded

    done = fixture.finish()
    assert (done.status, done.data["unpushed"]) == (0, []), done
    assert done.data["outputs"] == {"notes": "a b draft command_failed command_failed Café 東京"}
    assert done.steps["use"]["outputs"] == (None if "run-ref" in name else "remembered built")
    for step in recorded["status"]["steps"]:
        if step["outcome"]:
            assert known_fields(done.steps[step["path"]], step) == step


@pytest.mark.parametrize("name", ["store", "handoff", "run-ref"])
def test_run_whose_files_are_now_invalid_finishes_as_it_did_in_1_0(opened, name):
    fixture = opened(name, REFUSED)
    found = fixture.baton("check", "--json").data["diagnostics"]
    codes = {"invalid_template", "invalid_value", "missing_agent", "misplaced_file"}
    assert codes <= {each["code"] for each in found}
    assert outputs(fixture) == json.loads((REFUSED / f"{name}.json").read_bytes())


def test_runs_lists_a_format_1_store_which_has_no_table_of_cost(opened):
    fixture = opened("store")
    shown = fixture.baton("status", fixture.run, "--json").data
    (listed,) = fixture.baton("runs", "--json").data["runs"]
    assert shown["tokens"] and (listed["run"], listed["status"]) == (fixture.run, "waiting")
    assert (listed["cost_usd"], listed["cost_complete"]) == (None, False)


def test_a_run_that_waits_in_a_linked_worktree_finishes_and_is_cleaned(opened):
    fixture = opened("store")
    # The archive has no `.git`, so the worktree is linked to this clone as 1.0 linked it.
    slots = {file: json.loads(file.read_bytes()) for file in fixture.home.rglob("slot.json")}
    ((slot, branch),) = ((f.parent, it["branch"]) for f, it in slots.items() if "branch" in it)
    entry = fixture.repo / ".git/worktrees" / f"baton-{slot.name}"
    links = {"commondir": "../..\n", "gitdir": f"{slot}/tree/.git\n"}
    write(entry, links | {"HEAD": f"ref: refs/heads/{branch}\n"})
    write(slot / "tree", {".git": f"gitdir: {entry}\n"})
    assert branch in git(fixture.repo, "worktree", "list")

    assert fixture.finish().data["status"] == "succeeded"
    assert fixture.baton("clean", "--force").status == 0
    assert (entry.exists(), slot.exists()) == (False, False)
    assert len(git(fixture.repo, "worktree", "list").splitlines()) == 1


def test_last_valid_workflow_stored_in_format_1_still_starts(opened):
    fixture = opened("store")
    write(fixture.repo, {".baton/workflows/grow.yaml": "steps: ["})
    assert fixture.baton("pull", "--json").data["workflows"] == {"flow": "current", "grow": "kept"}
    start = ("run", "flow", "--last-valid", "--inputs", "{title: x, files: false}")
    done = fixture.baton(*start, "--dry-run", "--assume", "lint=failed")
    assert (done.status, "grown.txt" in done.out) == (0, True), done


def with_newer_format(text: str, which: int = 0) -> str:
    """Raise the version in one `format` field of the text. `which` counts from 0."""
    parts = text.split('"format"')
    parts[which + 1] = parts[which + 1].replace("1", str(NEWER), 1)
    return '"format"'.join(parts)


def contents(folder: Path) -> dict[Path, bytes]:
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_refused(done):
    assert f"format {NEWER}" in done.error["message"]


@pytest.mark.parametrize("name", ["handoff", "handoff-encrypted", "shard"])
def test_a_newer_handoff_is_refused(opened, name):
    fixture = opened(name)
    index = fixture.state / "run.json"
    index.write_text(with_newer_format(index.read_text()))
    before = contents(fixture.state)
    assert_refused(fixture.job("--state", fixture.state))
    assert contents(fixture.state) == before


@pytest.mark.parametrize("file", ["run.json", "claim.json"])
def test_a_newer_run_ref_is_refused(opened, tmp_path, file):
    fixture = opened("run-ref-claimed")
    ref, tree = f"refs/baton/runs/{fixture.run}", tmp_path / "ref"
    git(fixture.origin, "worktree", "add", "--detach", tree, ref)
    tip = commit(tree, {file: with_newer_format((tree / file).read_text())})
    git(fixture.origin, "update-ref", ref, tip)
    assert_refused(fixture.finish())
    assert git(fixture.origin, "rev-parse", ref) == tip


@pytest.mark.parametrize(
    "change",
    [
        f"PRAGMA user_version = {NEWER}",
        f"UPDATE history SET line = json_set(line, '$.format', {NEWER}) WHERE n = 0",
    ],
    ids=["database", "history"],
)
def test_a_newer_store_is_refused(opened, change):
    fixture = opened("store")
    (database,) = fixture.home.rglob("run.db")
    with closing(sqlite3.connect(database, isolation_level=None)) as connection:
        connection.execute(change)
    before = contents(database.parent)
    assert_refused(fixture.finish())
    assert contents(database.parent) == before


@pytest.mark.parametrize("which", [0, 1], ids=["file", "copies"])
def test_newer_last_valid_workflows_are_refused(opened, which):
    fixture = opened("store")
    (file,) = fixture.home.rglob("kept.json")
    file.write_text(text := with_newer_format(file.read_text(), which))
    assert_refused(fixture.baton("pull", "--json"))
    assert file.read_text() == text


def test_a_newer_pid_registry_is_refused(opened):
    fixture = opened("store")
    (entry,) = fixture.home.rglob("processes/1-*")
    entry = entry.rename(entry.with_name(f"{NEWER}{entry.name[1:]}"))
    assert_refused(fixture.finish())
    assert entry.exists()


def test_a_newer_worktree_is_refused_and_fails_no_step(opened):
    fixture = opened("store")
    texts = {file: with_newer_format(file.read_text()) for file in fixture.home.rglob("slot.json")}
    for file, text in texts.items():
        file.write_text(text)
    assert_refused(fixture.finish())
    assert {file: file.read_text() for file in texts} == texts
    assert fixture.baton("status", fixture.run, "--json").data["status"] == "waiting"


def test_a_newer_session_is_reported_and_not_resumed(opened):
    fixture = opened("store")
    (file,) = fixture.home.rglob("sessions/*.json")
    file.write_text(text := with_newer_format(file.read_text()))
    done = fixture.finish()
    assert f"format {NEWER}" in done.err
    assert done.steps["use"]["session"]["how"] == "fresh"
    assert file.read_text() == text

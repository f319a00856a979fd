"""Collecting a step's artifacts, and restoring them for a later step."""

import base64
import os
from contextlib import suppress

import pytest

from runner.errors import BatonError
from runner.secrets.masker import Masker
from runner.store.artifacts import collect_artifacts, is_stored, restore_artifacts

SECRET = b"correct-horse-battery"
MASKER = Masker([("KEY", SECRET.decode())])


@pytest.fixture
def store(tmp_path):
    return tmp_path / "run/artifacts"


@pytest.fixture
def work(tmp_path):
    for name in ["a.txt", "dist/app", "dist/.x", "dist/deep/b:?.txt", ".git/c.txt", "../out/d.txt"]:
        path = tmp_path / "work" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(name)
    work = tmp_path / "work"
    (work / "dist/app").chmod(0o4750)
    (work / "link").symlink_to(tmp_path / "out")
    (work / "dist/link.txt").symlink_to(tmp_path / "out/d.txt")
    os.mkfifo(work / "dist/pipe")
    return work


@pytest.mark.parametrize(
    ("glob", "paths"),
    [
        ("*.txt", ["a.txt"]),
        ("**/*.txt", ["a.txt", "dist/deep/b:?.txt"]),
        ("./dist/", ["dist/.x", "dist/app", "dist/deep/b:?.txt"]),
        ("dist/**", ["dist/.x", "dist/app", "dist/deep/b:?.txt"]),
        ("d*/a[op]p", ["dist/app"]),
        ("**/**/app", ["dist/app"]),
    ],
)
def test_artifact_globs_match_regular_files_inside_the_folder(work, store, glob, paths):
    assert [each["path"] for each in collect_artifacts(work, [glob, glob], store, MASKER)] == paths


@pytest.mark.parametrize(
    "glob",
    ["", "no", "../out/*", "/a.txt", "link/*", "link", "dist/link.txt", ".git/*", "dist/pipe",
     "a.txt/*"],
)  # fmt: skip
def test_artifact_glob_without_an_allowed_match_fails_as_missing_artifact(work, store, glob):
    with pytest.raises(BatonError, match="matches no file") as caught:
        collect_artifacts(work, ["a.txt", glob], store, MASKER)
    assert caught.value.code == "missing_artifact"


@pytest.mark.parametrize(
    ("name", "content"),
    [("z", b"." * (2**20 - 5) + SECRET), ("z", base64.b64encode(SECRET)), (SECRET.decode(), b"")],
    ids=["across blocks", "encoded", "in the name"],
)
def test_no_artifact_is_stored_if_one_contains_a_secret(work, store, name, content):
    (work / name).write_bytes(content)
    with pytest.raises(BatonError, match="holds a secret"):
        collect_artifacts(work, ["a.txt", name], store, MASKER)
    assert list(store.parent.rglob("*")) == [store]


def test_artifacts_are_restored_with_their_content_and_mode(work, store, tmp_path):
    found = collect_artifacts(work, ["dist"], store, MASKER)
    for _ in range(2):
        restore_artifacts({"build": found, "again": found}, store, tmp_path / "in")
    assert (tmp_path / "in/build/dist/app").stat().st_mode & 0o7777 == 0o750
    assert (tmp_path / "in/again/dist/deep/b:?.txt").read_text() == "dist/deep/b:?.txt"


@pytest.mark.parametrize(
    ("folder", "edit"),
    [
        ("..", {}),
        ("link", {}),
        ("b", {"path": "../../escaped"}),
        ("b", {"path": "/a"}),
        ("b", {"path": ".GIT/config"}),
        ("b", {"path": "a\0"}),
        ("b", {"sha256": "../../work/a.txt"}),
        ("b", {"sha256": "0" * 64}),
        ("b", {"size": 1}),
    ],
)
def test_tampered_artifact_record_writes_no_file(work, store, tmp_path, folder, edit):
    (artifact,) = collect_artifacts(work, ["a.txt"], store, MASKER)
    before = {path for path in tmp_path.rglob("*") if path.is_file()}
    with suppress(BatonError):
        assert restore_artifacts({folder: [artifact | edit]}, store, work) == [folder]
    assert {path for path in tmp_path.rglob("*") if path.is_file()} == before


def test_corrupted_artifact_is_reported_as_lost_and_removed(work, store, tmp_path):
    found, other = (collect_artifacts(work, [glob], store, MASKER) for glob in ("a.txt", "dist"))
    (store / found[0]["sha256"]).write_text("b.txt")
    assert is_stored(found, store)
    assert restore_artifacts({"a": other, "b": found}, store, tmp_path / "in") == ["b"]
    assert not is_stored(found, store)

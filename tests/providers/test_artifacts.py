"""Listing, downloading and safely unpacking CI artifacts."""

import stat
import zipfile

import pytest

from providers.archive import unpack
from providers.errors import ProviderError
from providers.records import CiArtifact
from tests.providers.forges import github_only
from tests.rigs.forge_server import zipped

ARTIFACT = CiArtifact(1, "baton", size=0)


def test_artifact_list_excludes_forks_expired_ones_and_other_names(server, forge):
    first = server.add_artifact("baton-work", 7, {})
    retried = server.add_artifact("baton-work", 7, {})
    server.add_artifact("baton-work", 7, {}, expired=True)
    server.add_artifact("coverage", 7, {})
    server.add_artifact("baton-work-2", 7, {})
    server.add_artifact("baton-work", 8, {})
    server.add_artifact("baton-work", 9, {}, fork=True)
    assert [a.id for a in forge.artifacts("7", "baton-work")] == [retried.id, first.id]
    assert forge.artifacts("9", "baton-work") == []


def test_download_unpacks_the_artifact_and_sends_no_token_to_the_store(server, forge, tmp_path):
    server.add_artifact("baton", 7, {"run.json": "{}", "history/漢": "x"})
    forge.download(forge.artifacts("7", "baton")[0], tmp_path / "a" / "b")
    assert (tmp_path / "a/b/history/漢").read_text() == "x"
    assert [path.name for path in (tmp_path / "a").iterdir()] == ["b"]
    [call] = server.store_calls
    assert server.token not in repr(call)


def test_download_error_omits_the_signed_url(server, forge, tmp_path):
    server.add_artifact("baton", 7, {"run.json": "{}"})
    [artifact] = forge.artifacts("7", "baton")
    server.fault = lambda call: "lost" if "sig" in call.query else None
    with pytest.raises(ProviderError, match="no whole answer") as caught:
        forge.download(artifact, tmp_path / "got")
    assert "signature" not in str(caught.value) and list(tmp_path.iterdir()) == []


@github_only
def test_artifact_that_differs_from_its_digest_is_refused(server, forge, tmp_path):
    stored = server.add_artifact("baton", 7, {"run.json": "{}"})
    [artifact] = forge.artifacts("7", "baton")
    stored.data = zipped({"run.json": "[]"})
    with pytest.raises(ProviderError, match="digest"):
        forge.download(artifact, tmp_path / "got")


def entry(name, **fields):
    info = zipfile.ZipInfo(name)
    for field, value in fields.items():
        setattr(info, field, value)
    return info


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (zipped({"ok": "x", "../out": "x"}), "path outside"),
        (zipped({"/out": "x"}), "path outside"),
        (zipped({"big": "0" * 1_000_000}), "limit of 10,000 bytes"),
        (b"x" * 10_001, "limit of 10,000 bytes"),
        (zipped({"a": "text"})[:-9], "not a whole zip"),
        (zipped({entry("a"): "text"}).replace(b"text", b"next"), "not a whole zip"),
        (zipped({entry("a", compress_type=zipfile.ZIP_BZIP2): "x"}), "compression"),
        (zipped({"a": "x", "a/b": "x"}), "cannot be unpacked"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_archive_is_refused_and_leaves_no_files(tmp_path, data, cause):
    with pytest.raises(ProviderError, match=cause):
        unpack(ARTIFACT, [data], tmp_path / "got", 10_000)
    assert list(tmp_path.iterdir()) == []


def test_unpack_skips_symlinks(tmp_path):
    link = entry("link", external_attr=(stat.S_IFLNK | 0o777) << 16)
    unpack(ARTIFACT, [zipped({link: "..", "link/file": "x"})], tmp_path / "got", 10_000)
    assert (tmp_path / "got/link/file").exists() and not (tmp_path / "file").exists()


def test_unpack_refuses_a_target_that_is_not_empty(tmp_path):
    (tmp_path / "mine").write_text("kept")
    with pytest.raises(ProviderError, match="is empty"):
        unpack(ARTIFACT, [zipped({"mine": "lost"})], tmp_path, 10_000)
    assert (tmp_path / "mine").read_text() == "kept"

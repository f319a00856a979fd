"""Atomic file writes."""

import pytest

from runner.fs.files import atomic_replace, write_atomic


def test_failed_atomic_write_keeps_the_old_content_and_removes_its_draft(tmp_path):
    (file := tmp_path / "file").write_text("old")
    with pytest.raises(OSError, match="Full"), atomic_replace(file) as draft:
        draft.write_text("half")
        raise OSError("Full")
    assert {each.name: each.read_text() for each in tmp_path.iterdir()} == {"file": "old"}


def test_atomic_write_replaces_a_symlink_without_changing_its_target(tmp_path):
    (target := tmp_path / "target").write_text("old")
    (link := tmp_path / "link").symlink_to(target)
    write_atomic(link, b"new")
    assert (link.read_text(), target.read_text()) == ("new", "old")


def test_atomic_write_does_not_follow_a_symlink_at_the_draft_path(tmp_path):
    (target := tmp_path / "target").write_text("old")
    (tmp_path / "next").symlink_to(target)
    with atomic_replace(tmp_path / "file", "next") as draft:
        draft.write_text("new")
    assert ((tmp_path / "file").read_text(), target.read_text()) == ("new", "old")

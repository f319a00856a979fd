"""The three-way merge of a single file."""

import asyncio
import os

import pytest

from runner.git.client import Git
from runner.workspace.file_merge import FileVersion, merge_file


def merged(folder, path, shown, edited, own):
    shown, edited, own = (
        FileVersion("file", each.encode()) if isinstance(each, str) else each
        for each in (shown, edited, own)
    )
    git = Git(folder, os.environ)
    return asyncio.run(merge_file(git, path, shown=shown, edited=edited, own=own))


@pytest.mark.parametrize(
    ("path", "shown", "edited", "own", "expected"),
    [
        ("x.json", "a\nb\nc\n", "a\nb\nC\n", "A\nb\nc\n", "A\nb\nC\n"),
        ("x.md", "a\n", "a\nsecond\n", "a\nfirst\n", "a\nfirst\nsecond\n"),
        ("x.md", "a\r\n", "a\r\nsecond\r\n", "a\r\nfirst\r\n", "a\r\nfirst\r\nsecond\r\n"),
        ("x.md", "team\n", "top\nteam\nend\n", "own\n", "top\nown\nend\n"),
        ("x.md", "a\n", "a\nfirst\nsecond\n", "a\nfirst\n", "a\nfirst\nsecond\n"),
        ("x.md", "team\n", "own\nend\n", "own\n", "own\nend\n"),
        ("x.md", "a\n", "a\n=======\n", "a\n<<<<<<< x\n", "a\n<<<<<<< x\n=======\n"),
        ("x.bin", "\0a", "\0b", "\0a", "\0b"),
        ("x.json", "a\n", "a\nsecond\n", "a\nfirst\n", None),
        ("x.md", "a\n", "second\n", "first\n", None),
        ("x.md", "team\nrules\n", "team\nlaws\n", "own\n", None),
        ("x.bin", "\0a", "\0b", "\0c", None),
        ("x.md", FileVersion("absent"), "second\n", "first\n", None),
        ("x.md", "a\n", FileVersion("absent"), "first\n", None),
        ("x.md", "a\n", "b\n", FileVersion("link", b"y.md"), None),
    ],
)
def test_merge_file_keeps_both_changes_or_fails(tmp_path, path, shown, edited, own, expected):
    result = merged(tmp_path, path, shown, edited, own)
    assert result == (expected and FileVersion("file", expected.encode()))


def test_merge_file_merges_the_executable_bit(tmp_path):
    script = FileVersion("file", b"\0a", executable=True)
    assert merged(tmp_path, "x", "\0a", script, "\0b") == script._replace(content=b"\0b")
    assert merged(tmp_path, "x", "\0a", "\0b", script) == script._replace(content=b"\0b")

"""Clean-up of temporary folders whose process was killed."""

import os
import signal
import subprocess
import sys
import tempfile
from contextlib import closing

import pytest

from runner.fs.temporary import TemporaryFolder, clear_abandoned
from tests.rigs.forked import Forked
from tests.rigs.repos import write

HOLDER = """
import pathlib, sys
from runner.fs.temporary import TemporaryFolder
with TemporaryFolder(pathlib.Path(sys.argv[1])) as folder:
    (folder / "index.lock").touch()
    print(folder, flush=True)
    input()
"""


def test_temporary_folder_is_cleared_only_after_its_process_dies(tmp_path):
    parent = tmp_path / "parent"
    parent.mkdir()
    command, pipe = [sys.executable, "-c", HOLDER, parent], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as holder:
        folder = parent / holder.stdout.readline().strip()
        clear_abandoned(parent)
        assert (folder / "index.lock").exists()
        holder.kill()
    clear_abandoned(parent)
    assert list(parent.iterdir()) == []


def test_clearing_keeps_live_folders_unrelated_files_and_symlink_targets(tmp_path):
    parent = tmp_path / "parent"
    write(parent, {"baton-notes/mine": "", "baton-tmp-file": ""})
    (parent / "baton-tmp-link").symlink_to(parent / "baton-notes")
    before = sorted(parent.rglob("*"))
    (parent / "baton-tmp-never-locked").mkdir()
    with TemporaryFolder(parent) as own:
        clear_abandoned(parent, tmp_path / "missing")
        assert own.is_dir()
    assert sorted(parent.rglob("*")) == before


def test_temporary_folder_is_recreated_if_cleared_before_it_is_locked(tmp_path, monkeypatch):
    make = tempfile.mkdtemp

    def cleared_at_once(**options):
        monkeypatch.setattr(tempfile, "mkdtemp", make)
        name = make(**options)
        clear_abandoned(tmp_path)
        return name

    monkeypatch.setattr(tempfile, "mkdtemp", cleared_at_once)
    with TemporaryFolder(tmp_path) as folder:
        assert os.listdir(folder) == []  # noqa: PTH208


@pytest.mark.parametrize("command", [("resume", "last"), ("run", "flow")])
def test_next_driver_removes_a_killed_drivers_temporary_index(tmp_path, monkeypatch, command):
    system = tmp_path / "system"
    system.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(system))
    body = "steps: [{id: a, workspace: checkout, command: hold a}]"
    with closing(Forked.with_workflow(tmp_path / "in", body)) as baton:
        driver = baton.begin(until="a")
        driver.signal(signal.SIGKILL)
        driver.finish()
        (copy,) = system.rglob("index")
        copy.with_suffix(".lock").touch()
        baton.release("a")
        assert baton(*command).status == 0
        assert not [path for path in system.iterdir() if copy.is_relative_to(path)]

"""Finding runs under $BATON_HOME, the workflow cache, and the driver lock."""

import subprocess
import sys

import pytest

from runner.errors import Code
from runner.store.database import Database
from runner.store.driver_lock import driver_lock, is_held
from runner.store.home import ProjectHome, home_folder
from tests.engine.harness import raises_code, start_run

OLD, NEW = "raa0000000000", "rab0000000000"


@pytest.fixture
def home(tmp_path):
    home = ProjectHome(tmp_path, "repo")
    for at, name in enumerate((OLD, NEW)):
        run = start_run("[{id: a, command: x}]")
        run.header["at"] = at
        Database.create(home.run_folder(name).database, run, lambda: 0.0).close()
    return home


def test_home_folder_comes_from_baton_home_unless_it_is_empty(tmp_path):
    assert home_folder({"BATON_HOME": str(tmp_path / "a/../b")}) == tmp_path.resolve() / "b"
    assert home_folder({"BATON_HOME": ""}).name == "baton"


def test_a_run_is_found_by_id_by_unique_prefix_or_as_the_last(home):
    assert [home.find(name).id for name in (OLD, "raa", "last")] == [OLD, OLD, NEW]


def test_unknown_or_malformed_run_name_finds_nothing(home):
    assert [home.find(name) for name in ("rf", "*", "../x", "")] == [None] * 4


def test_ambiguous_run_prefix_is_rejected_with_the_matching_ids(home):
    with raises_code(Code.RUN_NOT_FOUND, OLD):
        home.find("ra")


def test_run_folder_rejects_a_path_as_the_run_id(home):
    with raises_code(Code.RUN_NOT_FOUND):
        home.run_folder("../elsewhere")


def test_another_repositorys_run_is_found_only_on_request(home):
    other = ProjectHome(home.root, "other")
    assert (other.find(OLD), other.find("last", anywhere=True)) == (None, None)
    assert other.find(OLD, anywhere=True).path == home.run_folder(OLD).path


def test_run_list_marks_a_damaged_run_unreadable_and_omits_an_empty_one(home):
    home.run_folder(OLD).database.write_bytes(b"junk" * 100)
    home.run_folder(NEW).database.write_bytes(b"")
    assert [(folder.id, about.status) for folder, about in home.runs()] == [(OLD, "unreadable")]


def test_workflow_cache_is_separate_for_each_folder(home):
    home.write_workflow_cache(".baton", {"a": 1})
    home.write_workflow_cache("ci", {"b": 2})
    assert (home.read_workflow_cache(".baton"), home.read_workflow_cache("ci")) == (
        {"a": 1},
        {"b": 2},
    )


def test_damaged_workflow_cache_reads_as_empty(home):
    (home.path / "kept.json").write_text("{")
    assert home.read_workflow_cache(".baton") == {}


def test_workflow_cache_of_a_newer_format_is_rejected_and_left_unchanged(home):
    (path := home.path / "kept.json").write_text('{"format": 2}')
    with raises_code(Code.INVALID_STATE, "format 2"):
        home.write_workflow_cache(".baton", {"a": 1})
    assert path.read_text() == '{"format": 2}'


def test_a_second_driver_is_refused_until_the_first_is_dead(home):
    lock = home.run_folder(OLD).lock
    assert not is_held(lock)
    code = "import pathlib, sys; from runner.store.driver_lock import driver_lock\n"
    code += "with driver_lock(pathlib.Path(sys.argv[1]), 'r'): print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code, lock], **pipes) as first:
        first.stdout.readline()
        assert is_held(lock)
        with raises_code(Code.DRIVER_RUNNING, OLD), driver_lock(lock, OLD):
            pass
        first.kill()
    with driver_lock(lock, OLD):
        assert is_held(lock)

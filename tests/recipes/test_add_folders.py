"""`baton add` and `init` with workflows in folders and namespaces."""

import os

import pytest

from tests.driver.test_workflow_dir import JUDGE, in_folder
from tests.rigs.baton import workflow
from tests.rigs.repos import commit, seeded_repo, write

BODY = "steps: [{id: a, command: $BATON_WORKFLOW_DIR/bin/judge.sh}]"
FILES = in_folder(BODY, {"bin/judge.sh": JUDGE, "data": "", ".env": ""}, home="ci/workflows/team")


@pytest.fixture
def source(baton, tmp_path):
    seeded_repo(baton.repo)
    return seeded_repo(tmp_path / "shared", FILES)


def add(baton, source):
    return baton("add", f"{source.as_uri()}#main/ci/workflows/team/flow/WORKFLOW.yaml")


def test_a_folder_comes_whole_with_its_modes_and_is_updated(baton, source):
    assert add(baton, source).status == 0
    folder = baton.repo / ".baton/workflows/team/flow"
    assert {path.name for path in folder.iterdir()} == {"WORKFLOW.yaml", "bin", "data"}
    assert (baton.run().status, baton.marks) == (0, ["judge pinned"])

    (source / "ci/workflows/team/flow/data").chmod(0o755)
    commit(source, {"ci/workflows/team/flow/new": "text"})
    assert baton("add", "--update").status == 0
    assert (folder / "new").read_text() == "text" and os.access(folder / "data", os.X_OK)


@pytest.mark.parametrize("own", [workflow(BODY), in_folder(BODY, {}, "team")])
def test_nothing_is_added_beside_a_namesake_or_into_another_workflows_folder(baton, source, own):
    write(baton.repo, own)
    assert f"has its own {next(iter(own))}, so nothing was added" in add(baton, source).err
    assert not (baton.repo / ".baton/workflows/team/flow").exists()


def test_an_update_does_not_duplicate_a_workflow_that_was_moved(baton, source):
    add(baton, source)
    (baton.repo / ".baton/workflows/team").rename(baton.repo / ".baton/workflows/ours")
    commit(source, {"ci/workflows/team/flow/data": "new"})
    done = baton("add", "--update")
    assert done.status == 1 and "Move yours to match" in done.out + done.err
    assert baton("check").status == 0


def test_init_keeps_a_hello_that_is_a_folder(baton):
    seeded_repo(baton.repo, in_folder(BODY, {}, "hello"))
    assert baton("init").status == 0
    assert not (baton.repo / ".baton/workflows/hello.yaml").exists()

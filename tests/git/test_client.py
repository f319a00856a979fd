"""Running git, with the user's configuration and with a pinned one."""

import os

import pytest

from runner.errors import BatonError
from runner.git.client import Git
from runner.git.config import pin
from tests.rigs.repos import git
from tests.workspace.rig import in_loop, project


@in_loop
async def test_git_ignores_variables_that_point_at_another_repository(tmp_path):
    client = Git(project(tmp_path), {**os.environ, "GIT_INDEX_FILE": "/nowhere"})
    assert await client.items("ls-files", "-z") == [".gitignore", "a.txt", "src/b.txt"]


@in_loop
async def test_git_passes_binary_input_and_output_unchanged(tmp_path):
    client = Git(project(tmp_path), os.environ)
    blob = await client.text("hash-object", "-w", "--stdin", stdin=b"\xff\n")
    assert await client.run("cat-file", "blob", blob) == b"\xff\n"


@in_loop
async def test_failed_git_call_raises_with_gits_message_from_run_but_not_from_attempt(tmp_path):
    client = Git(project(tmp_path), os.environ)
    assert (await client.attempt("cat-file", "-e", "1" * 40)).returncode
    with pytest.raises(BatonError, match=r"git show failed .* unknown revision"):
        await client.run("show", "nothing")


@in_loop
async def test_pinned_settings_ignore_later_config_changes(tmp_path):
    checkout, odd = project(tmp_path), 'a "b" \\ ; # \n\tc '
    for key in ('filter.o"d.d.clean', "user.name"):
        git(checkout, "config", key, odd)
    pinned = await pin(checkout, os.environ, tmp_path / "scratch")
    for key in ('filter.o"d.d.clean', "user.name"):
        git(checkout, "config", key, "later")
        assert await pinned.git.text("config", key) == odd

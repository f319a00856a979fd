"""Files that git reports as modified right after a checkout do not count as a step's changes."""

from tests.rigs.repos import git, write
from tests.workspace.rig import MASKER, Job, changed_files, in_loop, project, sh

OLD = {"start.bat": "one\r\ntwo\r\n", "mixed.bat": "one\r\ntwo\n", "notes.up": "lower\n"}
REWRITE = "for file in *.bat *.up; do cp $file copy; mv copy $file; done"


def unnormalised_project(tmp_path):
    checkout = project(tmp_path, OLD)
    git(checkout, "config", "filter.up.clean", "tr a-z A-Z")
    write(checkout, {".gitattributes": "*.bat text eol=crlf\n*.up filter=up\n"})
    git(checkout, "add", ".gitattributes")
    git(checkout, "commit", "-qm", "Add attributes")
    return checkout


@in_loop
async def test_unnormalised_file_is_committed_only_if_the_step_changed_it(tmp_path):
    checkout = unnormalised_project(tmp_path)
    job = await Job.start(checkout)
    first = await job.step("work", "echo >new; git add -A; git commit -qm own")
    assert changed_files(checkout, first) == ["new"]
    script = rf"{REWRITE}; printf 'ONE\r\ntwo\r\n' >start.bat; chmod +x notes.up"
    second = await job.step("work", script, after=first)
    assert changed_files(checkout, second) == ["notes.up", "start.bat"]
    third = await job.step("work", "git add --renormalize .", after=second)
    assert changed_files(checkout, third) == ["mixed.bat"]


@in_loop
async def test_unnormalised_file_fails_neither_setup_nor_a_read_only_step(tmp_path):
    job = await Job.start(unnormalised_project(tmp_path))
    setup = {"command": "install", "env": [], "watch": []}
    async with job.open(None, mode="read-only", setup=setup) as worktree:
        await sh(worktree.path, REWRITE)
        await worktree.end_setup(True, None)
        await sh(worktree.path, REWRITE)
        assert (await worktree.finish(MASKER)).failure is None


@in_loop
async def test_unnormalised_file_does_not_block_a_merge(tmp_path):
    checkout = unnormalised_project(tmp_path)
    job = await Job.start(checkout)
    one, two = await job.step("one", "echo >new"), await job.step("two", "echo 3 >>start.bat")
    result = await job.step("both", "tail -1 start.bat", after=one, merge=[two])
    assert (job.stdout, result.failure, result.changes["commits"]) == ("3", None, [])

"""A file that git converts otherwise than when it was committed is no step's change."""

from tests.rigs.repos import git, write
from tests.workspace.rig import MASKER, Job, in_loop, project, sh

OLD = {"start.bat": "one\r\ntwo\r\n", "mixed.bat": "one\r\ntwo\n", "notes.up": "lower\n"}
REWRITE = "for file in *.bat *.up; do cp $file copy; mv copy $file; done"


def unnormalised(tmp_path):
    checkout = project(tmp_path, OLD)
    git(checkout, "config", "filter.up.clean", "tr a-z A-Z")
    write(checkout, {".gitattributes": "*.bat text eol=crlf\n*.up filter=up\n"})
    git(checkout, "add", ".gitattributes")
    git(checkout, "commit", "-qm", "Add attributes")
    return checkout


def changed(checkout, result):
    return git(
        checkout, "diff", "--name-only", result.changes["from"], result.changes["to"]
    ).split()


@in_loop
async def test_only_what_a_step_changed_is_committed(tmp_path):
    checkout = unnormalised(tmp_path)
    job = await Job.start(checkout)
    first = await job.step("copy", "echo >new; git add -A; git commit -qm own")
    assert changed(checkout, first) == ["new"]
    script = rf"{REWRITE}; printf 'ONE\r\ntwo\r\n' >start.bat; chmod +x notes.up"
    second = await job.step("copy", script, after=first)
    assert changed(checkout, second) == ["notes.up", "start.bat"]
    third = await job.step("copy", "git add --renormalize .", after=second)
    assert changed(checkout, third) == ["mixed.bat"]


@in_loop
async def test_it_fails_neither_a_setup_nor_a_read_only_step(tmp_path):
    job = await Job.start(unnormalised(tmp_path))
    setup = {"command": "install", "env": [], "watch": []}
    async with job.open(None, mode="read-only", setup=setup) as place:
        await sh(place.path, REWRITE)
        await place.end_setup(True, None)
        await sh(place.path, REWRITE)
        assert (await place.finish(MASKER)).failure is None


@in_loop
async def test_it_blocks_no_merge(tmp_path):
    checkout = unnormalised(tmp_path)
    job = await Job.start(checkout)
    one, two = await job.step("one", "echo >new"), await job.step("two", "echo 3 >>start.bat")
    result = await job.step("both", "tail -1 start.bat", after=one, merge=[two])
    assert (job.printed, result.failure, result.changes["commits"]) == ("3", None, [])

"""The new ignored files that a prompt wrote."""

import os

from runner.workspace.ignored import MOST_NAMES, IgnoredFiles, grouped
from tests.rigs.repos import write
from tests.workspace.rig import Job, in_loop, project, sh


@in_loop
async def test_a_prompts_own_new_files_are_named_and_no_others(tmp_path):
    job = await Job.start(project(tmp_path, {".baton/assets/team.log": "", ".baton/assets/x": ""}))
    setup = "mkdir -p build/old; touch build/old/a build/b old.log"
    assert (await job.step("copy", setup)).ignored_files == ()
    script = """echo >>old.log; echo >>build/b; touch build/old/new src/new.log forced.log
        git add -f forced.log; mkdir build/empty; echo edit >>x"""
    first = await job.step("copy", script, prompt=True)
    assert first.ignored_files == ("build/old/new", "src/new.log", "x")
    second = await job.step(
        "copy", "touch $'\\xff.log'", after=first, mode="read-only", prompt=True
    )
    assert second.ignored_files == (r"'\udcff.log'",)


@in_loop
async def test_what_an_attempt_wrote_before_a_crash_is_named_by_the_next(tmp_path):
    job = await Job.start(project(tmp_path))
    await job.step("copy", "mkdir build; touch build/old old.log")
    async with job.open("copy", prompt=True) as place:
        await sh(place.path, "touch build/new new.log")
    assert (await job.step("copy", "true", prompt=True)).ignored_files == ("build/new", "new.log")
    assert (await job.step("copy", "true", prompt=True)).ignored_files == ()


@in_loop
async def test_only_folders_that_changed_are_read_again(tmp_path, monkeypatch):
    checkout = project(tmp_path)
    write(checkout / "build", {f"package-{number}/index.js": "" for number in range(20)})
    job = await Job.start(checkout)
    ignored = IgnoredFiles(job.repository.git)
    await ignored.remember(2**63)
    write(checkout / "build", {"new/index.js": ""})
    read, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: read.append(path) or scandir(path))
    assert await ignored.added() == {"build/new/index.js": "build/"}
    assert [path for path in read if "build" in str(path)] == [
        checkout / "build",
        checkout / "build/new",
    ]


def test_many_files_are_named_by_their_folders():
    added = {f"node_modules/p{n}/index.js": "node_modules/" for n in range(5000)}
    added |= {f"src/p{n}/__pycache__/a.pyc": f"src/p{n}/__pycache__/" for n in range(50)}
    added |= {f"logs/{n}.log": f"logs/{n}.log" for n in range(9)} | {"lib/util.sh": "lib/"}
    assert grouped(added) == ["**/__pycache__/", "lib/util.sh", "logs/", "node_modules/"]
    added |= {f"src/p{n}/a.o": f"src/p{n}/a.o" for n in range(MOST_NAMES)}
    assert grouped(added) == ["**/__pycache__/", "lib/", "logs/", "node_modules/", "src/"]
    names = grouped({f"d{n}/a": f"d{n}/" for n in range(500)})
    assert (len(names), names[0], names[-1]) == (MOST_NAMES, "d0/", "./")

from runner.workspace.base_files import BaseFiles
from tests.workspace.rig import Job, contents, in_loop, project


@in_loop
async def test_the_base_is_written_once_and_again_if_a_step_changed_it(tmp_path):
    checkout = project(tmp_path, {"guard.sh": "base", ".baton/assets/src/team.txt": "asset"})
    job = await Job.start(checkout)
    (checkout / "guard.sh").write_text("uncommitted")
    before = contents(checkout, skip=())
    files = BaseFiles(job.repository, tmp_path, ".baton", None)

    first = await files.at(job.base)
    assert (first / "guard.sh").read_text() == "base"
    assert (first / "src/team.txt").read_text() == "asset"
    assert await files.at(job.base) == first

    (first / "guard.sh").write_text("edit")
    (first / "planted.py").touch()
    second = await files.at(job.base)
    assert (second / "guard.sh").read_text() == "base"
    assert not (second / "planted.py").exists()
    assert contents(checkout, skip=()) == before
    files.close()
    assert not files.root.exists()

"""A commit gives the same files outside Baton's folder as its checkout, symlinks included."""

from runner.language.folder import FileError
from runner.language.root_files import RootFiles
from runner.project.commit_files import folder_at
from tests.rigs.repos import git, write
from tests.workspace.rig import Job, in_loop, project


@in_loop
async def test_commit_and_checkout_give_the_same_root_files(tmp_path):
    files = {"shared/agents/a.md": b"\xef\xbb\xbfA\r\n", "shared/agents/notes.txt": "no"}
    root = project(tmp_path, files | {"docs/b.md": "B", "docs/mcp": "{}", "more/é/c.md": "C"})
    write(tmp_path, {"private.md": "outside"})
    (root / ".claude").mkdir()
    links = {
        ".claude/agents": "../shared/agents",
        ".mcp.json": "docs/mcp",
        "shared/agents/a-dangling.md": "gone.md",
        "shared/agents/a-leaves.md": str(tmp_path / "private.md"),
        "shared/agents/a-loop.md": "a-loop.md",
        "shared/agents/b.md": "../../docs/b.md",
        "shared/agents/team": "../../more",
    }
    for path, target in links.items():
        (root / path).symlink_to(target)
    git(root, "add", "--all")
    git(root, "commit", "-m", "Link")
    job = await Job.start(root)
    expected = {
        "/.claude/agents/a.md": "A\n",
        "/.claude/agents/b.md": "B",
        "/.claude/agents/team/é/c.md": "C",
        "/.mcp.json": "{}",
    }
    assert (await folder_at(job.repository, job.base, ".baton")).outside == expected
    on_disk = RootFiles(root)
    assert {k: v for k, v in on_disk.items() if not isinstance(v, FileError)} == expected
    assert "leaves the repository" in on_disk["/.claude/agents/a-leaves.md"].message

"""The files outside Baton's folder come from the same commit as its workflows."""

import asyncio
import os

import pytest

from runner.ci.triggers.trusted import use_files_at
from runner.engine import controls
from runner.errors import BatonError
from runner.language.folder import FileError
from runner.language.root_files import RootFiles
from runner.project.commit_files import folder_at
from runner.project.new_run import RunRequest, draft_run
from runner.project.project import Project
from runner.project.remote.verify import TrustedFacts, verify
from runner.secrets.masker import Masker
from tests.rigs.head_runs import HeadRun
from tests.rigs.repos import git, shallow_clone, write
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


def test_handoff_must_have_the_trusted_commits_agent_file(tmp_path, monkeypatch):
    path, text = ".claude/agents/r.md", "---\ntools: Read\n---\nReview."
    run = HeadRun(tmp_path, "steps: [{id: a, prompt: x, agent: r}]", {path: text})
    run.open(monkeypatch, {path: text.replace("Read", "Bash")})
    at_head = shallow_clone(run.origin, tmp_path / "head", "feature")

    async def check(trusted):
        source = await Project.open(at_head, os.environ, None)
        if trusted:
            await use_files_at(source, run.config)
        draft = await draft_run(source, RunRequest("flow"), Masker(()), keep=False)
        claimed = controls.start(draft.header, draft.definitions)
        project = await Project.open(at_head, os.environ, None)
        await verify(project, claimed, TrustedFacts(["feature"], [run.head], []))
        return claimed.definitions.agents["r"].tools

    assert asyncio.run(check(trusted=True)) == ("Read",)
    with pytest.raises(BatonError, match="workflow files differ"):
        asyncio.run(check(trusted=False))

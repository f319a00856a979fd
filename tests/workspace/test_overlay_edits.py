"""Which steps get the overlay, and how their edits of overlaid files are committed."""

import pytest

from tests.rigs.repos import git
from tests.workspace.rig import MASKER, Job, changed_files, in_loop, project, saved_ref, sh

BASE = {"AGENTS.md": "base\n", ".mcp.json": "base\n"}
STYLE = {"STYLE.md": "own\n", ".baton/assets/STYLE.md": "team\n"}


def show(checkout, result, path):
    return git(checkout, "show", f"{result.changes['to']}:{path}").split()


@in_loop
async def test_only_prompts_and_steps_with_a_secret_get_the_bases_configuration(tmp_path):
    job = await Job.start(project(tmp_path, BASE))
    edit = "echo branch >.mcp.json; git rm -q AGENTS.md; echo AGENTS.md >>.gitignore"
    first = await job.step("work", edit)
    seen = []
    for options in {"prompt": True}, {}, {"has_secrets": True}, {}:
        look = "cat .mcp.json AGENTS.md || true"
        result = await job.step("work", look, after=first, mode="read-only", **options)
        seen.append((job.stdout.split(), result.failure))
    assert seen == [(["base", "base"], None), (["branch"], None)] * 2


@pytest.mark.parametrize("setup_has_secrets", [True, False])
@in_loop
async def test_overlay_is_decided_separately_for_setup_and_step(tmp_path, setup_has_secrets):
    job = await Job.start(project(tmp_path, BASE))
    first = await job.step("one", "echo branch >.mcp.json")
    options = {"setup_has_secrets": setup_has_secrets, "has_secrets": not setup_has_secrets}
    setup = {"command": "install", "env": [], "watch": []}
    async with job.open("two", after=first, setup=setup, **options) as worktree:
        seen = [await sh(worktree.path, "cat .mcp.json")]
        await worktree.end_setup(True, None)
        seen.append(await sh(worktree.path, "cat .mcp.json"))
        assert (await worktree.finish(MASKER)).changes["commits"] == []
    assert seen == (["base", "branch"] if setup_has_secrets else ["branch", "base"])


@in_loop
async def test_asset_does_not_hide_a_tracked_file_from_a_command_without_secrets(tmp_path):
    files = {**STYLE, ".baton/assets/a.txt": "team\n", ".baton/assets/notes/team.md": "notes\n"}
    checkout = project(tmp_path, files)
    job = await Job.start(checkout)
    first = await job.step("one", "rm -r a.txt .baton")
    script = (
        "cat STYLE.md notes/team.md; test ! -e a.txt; echo more | tee -a STYLE.md >>notes/team.md"
    )
    second = await job.step("two", script, after=first)
    assert job.stdout.split() == ["own", "notes"]
    assert "STYLE.md, a.txt" in job.worktree.notes[0] and "notes/team.md" in second.notes[0]
    assert changed_files(checkout, second) == ["STYLE.md"]
    assert show(checkout, second, "STYLE.md") == ["own", "more"]


@pytest.mark.parametrize("ending", ["", "git add -A; git commit -qm own"])
@in_loop
async def test_edits_of_overlaid_files_are_merged_onto_the_branchs_versions(tmp_path, ending):
    checkout = project(tmp_path, {**BASE, **STYLE, ".gitattributes": "*.md text eol=crlf\n"})
    job = await Job.start(checkout)
    first = await job.step("work", r"printf 'one\r\n' >>AGENTS.md", prompt=True)
    script = rf"printf 'two\r\n' | tee -a AGENTS.md >>STYLE.md; echo >new; {ending}"
    second = await job.step("work", script, after=first, prompt=True)
    assert second.failure is None
    assert show(checkout, second, "AGENTS.md") == ["base", "one", "two"]
    assert show(checkout, second, "STYLE.md") == ["own", "two"]
    assert "team" not in git(checkout, "log", "-p", f"{job.base}..{second.changes['to']}")


@pytest.mark.parametrize(
    ("earlier", "later", "path"),
    [
        ("echo one >.mcp.json", "echo two >.mcp.json", ".mcp.json"),
        ("echo one >CLAUDE.md", "echo two >CLAUDE.md", "CLAUDE.md"),
        ("rm AGENTS.md", "echo two >AGENTS.md", "AGENTS.md"),
        ("rm -r .claude; ln -s src .claude", "echo two >.claude/new", ".claude/new"),
        ("true", "echo two >STYLE.md", "STYLE.md"),
    ],
)
@in_loop
async def test_conflicting_overlay_edit_fails_and_is_saved(tmp_path, earlier, later, path):
    checkout = project(tmp_path, {**BASE, **STYLE, ".claude/rule": "rule\n"})
    job = await Job.start(checkout)
    first = await job.step("one", earlier)
    second = await job.step("two", f"{later}; echo rest >new", after=first, prompt=True)
    assert (second.changes, second.failure["code"]) == (None, "merge_conflict")
    kept = saved_ref(second.failure["message"])
    assert path in second.failure["message"]
    assert git(checkout, "show", f"{kept}:{path}", f"{kept}:new").split() == ["two", "rest"]


@in_loop
async def test_editing_the_bases_text_does_not_resolve_a_configuration_conflict(tmp_path):
    checkout = project(tmp_path, BASE)
    job = await Job.start(checkout)
    one = await job.step("one", "echo one >>AGENTS.md")
    options = {"after": one, "merge": [await job.step("two", "echo two >>AGENTS.md")]}
    blind = await job.step("blind", "echo three >>AGENTS.md", prompt=True, **options)
    assert blind.failure["code"] == "merge_conflict"
    assert job.worktree.hidden_conflicts == ["AGENTS.md"]
    script = "for side in 2 3; do git show :$side:AGENTS.md | tail -1 >>AGENTS.md; done"
    both = await job.step("both", script, prompt=True, **options)
    assert show(checkout, both, "AGENTS.md") == ["base", "one", "two"]


@in_loop
async def test_ignored_configuration_is_removed_for_a_prompt_but_not_from_packages(tmp_path):
    ignores = "node_modules/\n*.local.*\n.codex/\n"
    job = await Job.start(project(tmp_path, {".gitignore": ignores}))
    loaded = [".claude/settings.local.json", ".codex/config.toml", "docs/CLAUDE.local.md"]
    shipped = ["node_modules/kit/.claude/settings.json", "src/node_modules/kit/AGENTS.md"]
    names = " ".join([*loaded, *shipped])
    await job.step("work", f"for file in {names}; do mkdir -p $(dirname $file); touch $file; done")
    await job.step("work", f"ls {names}")
    await job.step("work", f"ls {names} || true", prompt=True)
    assert job.stdout.split() == shipped

"""Which steps get the base's configuration and the assets, and what becomes of their edits."""

import pytest

from tests.rigs.repos import git
from tests.workspace.rig import MASKER, Job, in_loop, project, sh

BASE = {"AGENTS.md": "base\n", ".mcp.json": "base\n"}
STYLE = {"STYLE.md": "own\n", ".baton/assets/STYLE.md": "team\n"}


def show(checkout, result, path):
    return git(checkout, "show", f"{result.changes['to']}:{path}").split()


@in_loop
async def test_only_prompts_and_steps_with_a_secret_get_the_bases_configuration(tmp_path):
    job = await Job.start(project(tmp_path, BASE))
    edit = "echo branch >.mcp.json; git rm -q AGENTS.md; echo AGENTS.md >>.gitignore"
    first = await job.step("copy", edit)
    seen = []
    for options in {"prompt": True}, {}, {"has_secrets": True}, {}:
        look = "cat .mcp.json AGENTS.md || true"
        result = await job.step("copy", look, after=first, mode="read-only", **options)
        seen.append((job.printed.split(), result.failure))
    assert seen == [(["base", "base"], None), (["branch"], None)] * 2


@pytest.mark.parametrize("setup_has_secrets", [True, False])
@in_loop
async def test_a_setup_and_its_step_each_go_by_their_own_secrets(tmp_path, setup_has_secrets):
    job = await Job.start(project(tmp_path, BASE))
    first = await job.step("one", "echo branch >.mcp.json")
    options = {"setup_has_secrets": setup_has_secrets, "has_secrets": not setup_has_secrets}
    setup = {"command": "install", "env": [], "watch": []}
    async with job.open("two", after=first, setup=setup, **options) as place:
        seen = [await sh(place.path, "cat .mcp.json")]
        await place.end_setup(True, None)
        seen.append(await sh(place.path, "cat .mcp.json"))
        assert (await place.finish(MASKER)).changes["commits"] == []
    assert seen == (["base", "branch"] if setup_has_secrets else ["branch", "base"])


@in_loop
async def test_an_asset_hides_no_file_of_the_project_from_a_plain_command(tmp_path):
    files = {**STYLE, ".baton/assets/a.txt": "team\n", ".baton/assets/notes/team.md": "notes\n"}
    checkout = project(tmp_path, files)
    job = await Job.start(checkout)
    first = await job.step("one", "rm -r a.txt .baton")
    script = (
        "cat STYLE.md notes/team.md; test ! -e a.txt; echo more | tee -a STYLE.md >>notes/team.md"
    )
    second = await job.step("two", script, after=first)
    assert job.printed.split() == ["own", "notes"]
    assert "STYLE.md, a.txt" in job.place.notes[0] and "notes/team.md" in second.notes[0]
    changes = second.changes
    assert git(checkout, "diff", "--name-only", changes["from"], changes["to"]) == "STYLE.md"
    assert show(checkout, second, "STYLE.md") == ["own", "more"]


@pytest.mark.parametrize("ending", ["", "git add -A; git commit -qm own"])
@in_loop
async def test_a_prompts_edits_are_merged_onto_the_branchs_versions(tmp_path, ending):
    checkout = project(tmp_path, {**BASE, **STYLE, ".gitattributes": "*.md text eol=crlf\n"})
    job = await Job.start(checkout)
    first = await job.step("copy", r"printf 'one\r\n' >>AGENTS.md", prompt=True)
    script = rf"printf 'two\r\n' | tee -a AGENTS.md >>STYLE.md; echo >new; {ending}"
    second = await job.step("copy", script, after=first, prompt=True)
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
async def test_an_edit_that_cannot_be_merged_fails_and_is_kept(tmp_path, earlier, later, path):
    checkout = project(tmp_path, {**BASE, **STYLE, ".claude/rule": "rule\n"})
    job = await Job.start(checkout)
    first = await job.step("one", earlier)
    second = await job.step("two", f"{later}; echo rest >new", after=first, prompt=True)
    assert (second.changes, second.failure["code"]) == (None, "merge_conflict")
    kept = second.failure["message"].split()[-1].removesuffix(".")
    assert path in second.failure["message"]
    assert git(checkout, "show", f"{kept}:{path}", f"{kept}:new").split() == ["two", "rest"]


@in_loop
async def test_a_conflict_in_configuration_is_not_settled_by_an_edit_of_the_bases_text(tmp_path):
    checkout = project(tmp_path, BASE)
    job = await Job.start(checkout)
    one = await job.step("one", "echo one >>AGENTS.md")
    options = {"after": one, "merge": [await job.step("two", "echo two >>AGENTS.md")]}
    blind = await job.step("blind", "echo three >>AGENTS.md", prompt=True, **options)
    assert blind.failure["code"] == "merge_conflict"
    assert job.place.hidden_conflicts == ["AGENTS.md"]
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
    await job.step("copy", f"for file in {names}; do mkdir -p $(dirname $file); touch $file; done")
    await job.step("copy", f"ls {names}")
    await job.step("copy", f"ls {names} || true", prompt=True)
    assert job.printed.split() == shipped

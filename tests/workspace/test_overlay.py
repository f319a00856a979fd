"""A step's configuration comes from the base, and an earlier step's git config is not obeyed."""

import pytest

from runner.workspace.protected_paths import PathRules
from runner.workspace.readonly_check import CheckoutWatcher
from tests.rigs.repos import bare_origin, git, write
from tests.workspace.rig import Job, branch, in_loop, project, sh

BASE = {"AGENTS.md": "base\n", ".claude/rules/r.md": "rule\n", "ci/flows/w.yaml": "w\n"}
PLANT = """echo evil >AGENTS.md; echo evil >src/CLAUDE.md; echo evil >ci/flows/w.yaml
    rm -r .claude; ln -s src .claude; mkdir .codex; echo evil >.codex/config.log"""


@pytest.mark.parametrize("name", ["plant", "other"])
@pytest.mark.parametrize("ending", ["", "git add -A; git commit -qm own"])
@in_loop
async def test_base_configuration_is_overlaid_but_not_committed(tmp_path, name, ending):
    checkout = project(tmp_path, BASE)
    job = await Job.start(checkout, rules=PathRules("ci/flows"))
    first = await job.step("plant", PLANT)
    look = "cat AGENTS.md .claude/rules/r.md ci/flows/w.yaml; ! grep -rq evil .; ls src; echo >new"
    second = await job.step(name, f"{look}; {ending}", after=first, prompt=True)
    assert job.stdout.split() == ["base", "rule", "w", "b.txt"]
    assert git(checkout, "diff", "--name-only", first.changes["to"], second.changes["to"]) == "new"
    for prompt in True, False:
        looked = await job.step(name, "true", after=second, mode="read-only", prompt=prompt)
        assert looked.failure is None


@in_loop
async def test_assets_reach_a_prompt_and_are_never_committed(tmp_path):
    checkout = project(tmp_path, {".baton/assets/docs/team [1].md": "team\n"})
    write(tmp_path / "extra", {"a.txt": "extra\n", "link/x": "x\n"})
    (tmp_path / "outside").mkdir()
    job = await Job.start(checkout, assets=tmp_path / "extra")
    first = await job.step("one", f"ln -s {tmp_path}/outside link")
    script = "cat docs/* a.txt link/x; echo | tee -a docs/* >new; git add docs a.txt new || true"
    second = await job.step("two", f"{script}; git commit -qm own", after=first, prompt=True)
    assert job.stdout.split() == ["team", "extra", "x"]
    commits = f"{first.changes['to']}..{branch('two')}"
    assert git(checkout, "log", "--name-only", "--format=", commits) == "new"
    assert not list((tmp_path / "outside").iterdir())
    digest = job.worktree.assets_digest
    write(tmp_path / "extra", {"a.txt": "other\n"})
    await job.step("two", "true", after=second, prompt=True)
    assert digest.startswith("sha256:") and job.worktree.assets_digest != digest


TRAPS = """common=$(git rev-parse --path-format=absolute --git-common-dir)
    mkdir -p $common/hooks $common/info
    for hook in pre-commit post-commit post-checkout post-merge pre-push reference-transaction; do
        cp $TRAP $common/hooks/$hook; done
    echo '* filter=x merge=x diff=x' >$common/info/attributes
    git config filter.x.clean $TRAP; git config filter.x.smudge $TRAP
    git config merge.x.driver $TRAP; git config diff.x.textconv $TRAP
    git config --global commit.gpgsign true; git config --global gpg.program $TRAP
    git config -f $common/more core.fsmonitor $TRAP; git config include.path more
    git config remote.origin.pushurl $ELSEWHERE; git config remote.origin.receivepack $TRAP
    git config url.$ELSEWHERE.insteadOf $(git config remote.origin.url)"""


@pytest.mark.parametrize("same_process", [True, False])
@in_loop
async def test_steps_git_config_cannot_run_code_or_redirect_a_push(tmp_path, same_process):
    checkout, elsewhere = project(tmp_path), bare_origin(tmp_path / "elsewhere.git")
    write(tmp_path, {"trap": f'#!/bin/sh\necho "$0 $*" >>{tmp_path}/sprung\n'})
    job = await Job.start(checkout)
    side = await job.step("side", "echo top >src/b.txt; echo >side")
    plant = f"TRAP={tmp_path}/trap ELSEWHERE={elsewhere}; {TRAPS}"
    first = await job.step("next", f"{plant}; echo '* filter=x merge=x diff=x' >.gitattributes")
    watcher = CheckoutWatcher(job.repository.git, job.repository.guard)
    await sh(checkout, plant, await watcher.begin("plant"))
    await watcher.end("plant")
    if not same_process:
        job = await Job.start(checkout)
        assert "filter.x.clean" in job.repository.guard.warning()
    own = "echo z >a.txt; git status; git diff; git commit -qam own; git checkout -q .; echo >n"
    second = await job.step("next", own, after=first, merge=[side])
    watcher = CheckoutWatcher(job.repository.git, job.repository.guard)
    await sh(checkout, "touch a.txt; git status", await watcher.begin("look"))
    assert await watcher.end("look") is None
    assert (await job.push(second))[branch("next")].ok
    assert not (tmp_path / "sprung").exists()
    assert git(elsewhere, "for-each-ref") == ""
    assert git(tmp_path / "origin.git", "rev-parse", branch("next")) == second.changes["to"]
    await sh(checkout, "git status")
    assert (tmp_path / "sprung").exists(), "the traps work on a plain git"


@in_loop
async def test_users_failing_hook_does_not_block_a_steps_commit(checkout):
    write(checkout / ".git/hooks", {"pre-commit": "#!/bin/sh\nexit 1\n"})
    job = await Job.start(checkout)
    result = await job.step("edit", "echo z >a.txt; git commit -qam own || echo stopped")
    assert job.stdout == "" and len(result.changes["commits"]) == 1

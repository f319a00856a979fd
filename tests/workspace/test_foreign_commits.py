"""Commits that others push to a run's branches are merged or block the push, never reverted."""

import asyncio

import pytest

from runner.errors import BatonError
from runner.workspace.base_branch import BaseBranch, WorkToDeliver
from runner.workspace.branch_push import BranchPush
from runner.workspace.merging import RunInfo, write_commit
from runner.workspace.origin_merge import OriginMerger
from runner.workspace.pull_request_branch import PullRequestBranch, RecordedWork, TargetBranch
from tests.rigs.repos import git, shallow_clone, write
from tests.rigs.workflows_rule import lacks_workflows_permission
from tests.workspace.rig import Job, branch, in_loop, project

BY, A = RunInfo("r1", "flow"), branch("a")
CI_FILE = ".github/workflows/ci.yml"


class Team:
    """Jobs in fresh shallow clones, and a person, who all commit with the same name and time."""

    def __init__(self, folder, files):
        self.folder, self.origin = folder, folder / "origin.git"
        self.laptop = project(folder, files)
        self.base, self._jobs = git(self.laptop, "rev-parse", "HEAD"), 0

    async def job(self, ref="main"):
        self._jobs += 1
        clone = shallow_clone(self.origin, self.folder / f"job{self._jobs}")
        job = await Job.start(clone, self.base)
        await job.repository.fetch_missing(self.base)
        job.merger = OriginMerger(job.repository, BY, {"ref": ref, "commit": self.base})
        return job

    async def work(self, job, files, on=None):
        """Create a commit as a step would."""
        root, on = job.repository.root, on or self.base
        await job.repository.fetch_missing(on, base=self.base)
        git(root, "switch", "--quiet", "--detach", on)
        write(root, files)
        git(root, "add", "--all")
        made = await write_commit(job.repository, git(root, "write-tree"), [on], "Apply", BY)
        git(root, "reset", "--quiet", made)
        return made

    async def push(self, job, tip, last=None, name=A, records=True):
        pusher = BranchPush(job.publisher, job.merger, None, records=records)
        return (await pusher.push({name: tip}, {name: last})).get(name)

    async def land(self, job, name, tip, merge_others=False):
        assert not await self.push(job, tip, name=branch(name))
        landing = WorkToDeliver(
            branch(name), tip, await job.merger.merge_origin(branch(name), tip, tip)
        )
        main = BaseBranch(job.repository, job.publisher, "main", BY, self.base)
        return await main.add(landing, (), merge_others=merge_others)

    def push_by_hand(self, name, files, *first, amend=False):
        git(self.laptop, "fetch", "--quiet")
        git(self.laptop, "switch", "--quiet", "--detach", f"origin/{name}")
        if first:
            git(self.laptop, *first)
        write(self.laptop, files)
        git(self.laptop, "add", "--all")
        how = ["--amend", "--no-edit"] if amend else ["-m", "By hand"]
        git(self.laptop, "commit", "--quiet", "--allow-empty", *how)
        git(self.laptop, "push", "--quiet", "--force", "origin", f"HEAD:refs/heads/{name}")
        return self.tip(name)

    def tip(self, name=A):
        return git(self.origin, "rev-parse", name)

    def changed(self, name=A):
        paths = git(self.origin, "diff", "--name-only", self.base, name).split()
        return {path: git(self.origin, "show", f"{name}:{path}") for path in paths}


@pytest.fixture
def team(tmp_path, monkeypatch):
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "Same")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "same@example.invalid")
        monkeypatch.setenv(f"GIT_{role}_DATE", "@1700000000 +0000")
    return Team(tmp_path, {CI_FILE: "one", "CODEOWNERS": "* team"})


@pytest.mark.parametrize("amend", [False, True])
@in_loop
async def test_foreign_change_survives_later_pushes(team, amend):
    job = await team.job()
    await team.push(job, last := await team.work(job, {"kept": "1", "unwanted": "1"}))
    team.push_by_hand(A, {"fix": "mine", "unwanted": None}, amend=amend)
    for n in "23":
        job = await team.job()
        tip = await team.work(job, {"kept": n}, on=last)
        assert await team.push(job, tip, last) is None
        assert team.changed() == {"fix": "mine", "kept": n}
        last = tip


@in_loop
async def test_amended_branch_is_not_pushed_again_without_new_work(team):
    job = await team.job()
    await team.push(job, tip := await team.work(job, {"a": "1"}))
    theirs = team.push_by_hand(A, {"a": "mine"}, amend=True)
    job = await team.job()
    assert (await team.push(job, tip, tip), team.tip()) == (None, theirs)


@in_loop
async def test_crashed_jobs_work_is_replaced_and_foreign_commits_are_kept(team):
    for n in "123":
        job = await team.job()
        assert await team.push(job, await team.work(job, {"a": n, f"only{n}": ""})) is None
        if n == "1":
            team.push_by_hand(A, {"fix": "mine"})
    assert team.changed() == {"a": "3", "only3": "", "fix": "mine"}


@in_loop
async def test_foreign_commit_survives_when_a_crashed_job_built_on_it(team):
    job = await team.job()
    await team.push(job, first := await team.work(job, {"a": "1"}))
    team.push_by_hand(A, {"fix": "mine"})
    start = await job.merger.merge_origin(A, first, first)
    await team.push(job, await team.work(job, {"lost": ""}, on=start), first)
    job = await team.job()
    assert await team.push(job, await team.work(job, {"b": "2"}, on=first), first) is None
    assert team.changed() == {"a": "1", "b": "2", "fix": "mine"}


@pytest.mark.parametrize("how", ["amended", "picked", "unrecorded"])
@in_loop
async def test_commit_that_only_resembles_a_crashed_jobs_work_is_kept(team, how):
    job = await team.job()
    lost = await team.work(job, {"x": "1"})
    await team.push(
        job, lost, name=branch("b") if how == "picked" else A, records=how != "unrecorded"
    )
    if how == "amended":
        team.push_by_hand(A, {"x": "1", "y": ""}, amend=True)
    elif how == "picked":
        git(team.origin, "branch", A, team.base)
        team.push_by_hand(A, {}, "cherry-pick", lost, amend=True)
    job = await team.job()
    assert await team.push(job, await team.work(job, {"a": "2"})) is None
    assert team.changed().items() >= {"x": "1", "a": "2"}.items()


@in_loop
async def test_conflict_blocks_the_push_and_the_suggested_fix_works(team):
    job = await team.job()
    await team.push(job, first := await team.work(job, {"a": "1"}))
    theirs = team.push_by_hand(A, {"a": "mine"})
    second = await team.work(job, {"a": "2", "b": ""}, on=first)
    reason, aside = await team.push(job, second, first), f"origin/baton/r1/set-aside/{second[:12]}"
    assert f"in a. Nothing there was changed, and the work is kept. Merge {aside} into" in reason
    assert team.tip() == theirs
    team.push_by_hand(A, {}, "merge", "-X", "ours", aside)
    assert (await team.push(job, second, first), team.changed()) == (None, {"a": "mine", "b": ""})


@pytest.mark.parametrize(
    ("step", "undone"),
    [
        ({"a": "generated\n"}, "a"),
        ({"unwanted": ""}, "unwanted"),
        ({"a": "first\n  mended\nlast\n"}, None),
    ],
)
@in_loop
async def test_push_is_blocked_only_if_a_step_reverts_a_foreign_change(team, step, undone):
    job = await team.job()
    await team.push(job, first := await team.work(job, {"a": "faulty\n", "unwanted": ""}))
    theirs = team.push_by_hand(A, {"a": "mended\n", "unwanted": None})
    second = await team.work(job, step, on=await job.merger.merge_origin(A, first, first))
    reason = await team.push(job, second, first)
    if undone:
        assert f"in {undone}. Nothing there was changed" in reason and team.tip() == theirs
        assert reason.startswith("A step wrote over") and "drops their lines" in reason
        team.push_by_hand(A, {}, "merge", f"origin/baton/r1/set-aside/{second[:12]}")
        assert await team.push(job, second, first) is None
    third = await team.work(job, {"b": ""}, on=second)
    assert await team.push(job, third, second) is None
    assert team.changed().keys() >= {"a", "b"}


@in_loop
async def test_push_succeeds_when_origin_rejects_push_records(team):
    write(team.origin, {"hooks/pre-receive": "#!/bin/sh\n! grep -qv refs/heads/\n"})
    job = await team.job()
    assert await team.push(job, tip := await team.work(job, {"a": "1"})) is None
    assert team.tip() == tip


@pytest.mark.parametrize("how", ["opened", "squashed in"])
@in_loop
async def test_replacing_a_pull_requests_work_keeps_foreign_commits(team, how):
    job, name = await team.job(), branch("request")
    below = await team.work(job, {"old": ""})
    await team.push(job, first := await team.work(job, {"a": "1"}, on=below))
    team.push_by_hand(A, {"fix": "mine"})
    work = await team.work(job, {"b": "1"}, on=await job.merger.merge_origin(A, first, first))
    opening = work if how == "opened" else await team.work(job, {"other": ""})
    await team.push(job, opening, name=name)
    recorded = RecordedWork(team.base, opening)
    if how == "squashed in":
        await PullRequestBranch(job.repository, name, BY, team.base).add(work, below, recorded)
    job = await team.job()
    pull_request = PullRequestBranch(job.repository, name, RunInfo("r2", "flow"), team.base)
    new = await team.work(job, {"a": "2"})
    await pull_request.replace(new, recorded, TargetBranch("main", team.base, None), {})
    assert team.changed(name) == {"a": "2", "fix": "mine"}


@in_loop
async def test_concurrent_deliveries_are_merged_and_a_repeat_pushes_nothing(team):
    jobs = {name: await team.job() for name in "xyz"}
    tips = {name: await team.work(job, {name: name}) for name, job in jobs.items()}
    await asyncio.gather(*(team.land(job, name, tips[name]) for name, job in jobs.items()))
    assert team.changed("main") == {name: name for name in "xyz"}
    before = team.tip("main")
    await team.land(await team.job(), "x", tips["x"])
    assert team.tip("main") == before


@in_loop
async def test_conflicting_delivery_succeeds_once_resolved_on_the_steps_branch(team):
    job = await team.job()
    one, two = [await team.work(job, {"same": text}) for text in "12"]
    await team.land(job, "one", one)
    with pytest.raises(BatonError, match=f"in same. .* Merge main into {branch('two')} by hand"):
        await team.land(job, "two", two)
    team.push_by_hand(branch("two"), {"same": "both"}, "merge", "-X", "ours", "origin/main")
    await team.land(job, "two", two)
    assert team.changed("main") == {"same": "both"}


@in_loop
async def test_delivery_merges_foreign_commits_only_with_merge_others(team):
    job = await team.job()
    tip = await team.work(job, {"a": "1"})
    theirs = team.push_by_hand("main", {"theirs": ""})
    with pytest.raises(BatonError, match="It has moved"):
        await team.land(job, "a", tip)
    assert team.tip("main") == theirs
    await team.land(job, "a", tip, merge_others=True)
    assert team.changed("main") == {"a": "1", "theirs": ""}


@in_loop
async def test_delivery_rejects_a_protected_change_in_a_foreign_commit(team):
    job = await team.job()
    await team.push(job, tip := await team.work(job, {"a": "1"}))
    team.push_by_hand(A, {}, "mv", "CODEOWNERS", "elsewhere")
    with pytest.raises(BatonError, match="protected files: CODEOWNERS"):
        await team.land(job, "a", tip)
    assert team.tip("main") == team.base


@in_loop
async def test_push_merges_main_when_github_rejects_outdated_workflow_files(team):
    lacks_workflows_permission(team.origin)
    last = None
    for n in "23":
        team.push_by_hand("main", {CI_FILE: n})
        job = await team.job()
        tip = await team.work(job, {"a": n}, on=last)
        assert await team.push(job, tip, last) is None
        assert git(team.origin, "diff", "--name-only", f"main...{A}") == "a"
        assert team.changed() == {"a": n, CI_FILE: n}
        last = tip


@pytest.mark.parametrize("obstacle", ["conflict", "another base"])
@in_loop
async def test_push_error_names_the_workflows_permission_if_main_cannot_be_merged(team, obstacle):
    lacks_workflows_permission(team.origin)
    git(team.origin, "branch", "release", team.base)
    team.push_by_hand("main", {CI_FILE: "2"} | ({"a": "main's"} if obstacle == "conflict" else {}))
    job = await team.job("main" if obstacle == "conflict" else "release")
    tip = await team.work(job, {"a": "1"})
    assert "`token` has the `workflows` permission" in await team.push(job, tip)
    lacks_workflows_permission(team.origin, False)
    assert (await team.push(job, tip), team.tip()) == (None, tip)

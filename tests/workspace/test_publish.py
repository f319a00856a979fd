"""Pushes, bundles, delivery checks and clean-up."""

import base64
import os
from pathlib import Path

import pytest

from runner.errors import BatonError
from runner.workspace.bundle import read_bundle
from runner.workspace.clean import clean_pool, clean_run
from runner.workspace.protected_paths import PathRules
from tests.rigs.repos import commit, git, seeded_repo, shallow_clone, write
from tests.workspace.rig import SECRET, Job, branch, in_loop, project, reported, use_lfs


@in_loop
async def test_push_plan_and_bundle_leave_out_unsafe_branches(checkout, tmp_path):
    job = await Job.start(checkout, rules=PathRules(unprotected=[".github/workflows/free.yml"]))
    ci = "mkdir -p .github/workflows; echo >.github/workflows"
    scripts = {"empty": "true", "there": "echo >t", "ci": f"{ci}/x.yml", "free": f"{ci}/free.yml"}
    steps = {name: await job.step(name, script) for name, script in scripts.items()}
    further = await job.step("there", "echo >u", after=steps["there"])
    git(checkout, "push", "origin", branch("there"))
    leaky = commit(checkout, {"conf": SECRET})
    unrelated = git(checkout, "commit-tree", "-m", "x", "main~^{tree}")
    others = {branch("leak"): leaky, branch("alien"): unrelated, branch("lost"): "1" * 40}
    others |= dict.fromkeys(["main", "baton/r2/x/p1", "baton/r1/../x"], further.changes["to"])
    plan = await job.publisher.plan(reported(*steps.values()) | others)
    assert plan.ready == reported(steps["free"])
    assert plan.refused.keys() == {branch("ci"), *others}
    assert ".github/workflows/x.yml" in plan.refused[branch("ci")]
    assert plan.refused[branch("leak")] == "The value of API_KEY is in the file conf."
    await job.bundler.write(tmp_path / "bundle", reported(*steps.values()) | others)
    heads = git(checkout, "bundle", "list-heads", tmp_path / "bundle").split()[1::2]
    assert heads == [f"refs/heads/{branch(name)}" for name in ("ci", "free")]


@in_loop
async def test_bundle_carries_work_across_shallow_clones_while_main_moves(tmp_path):
    source, origin, bundle = project(tmp_path), tmp_path / "origin.git", tmp_path / "bundle"
    base, results = git(source, "rev-parse", "HEAD"), []
    for n in range(4):
        job = await Job.start(shallow_clone(origin, tmp_path / f"job{n}"), base)
        if n > 1:
            await read_bundle(job.repository, bundle, "r1", base)
        results.append(await job.step(f"s{n}", f"echo >f{n}", after=results[-1] if n else None))
        if n in (0, 3):
            assert all(pushed.ok for pushed in (await job.push(*results)).values())
        assert await job.bundler.write(bundle, reported(*results)) == (n in (1, 2))
        git(job.repository.root, "fsck")
        commit(source, {"a.txt": str(n)})
        git(source, "push")
    names = git(origin, "diff", "--name-only", base, branch("s3"))
    assert names.split() == ["f0", "f1", "f2", "f3"]


async def bundle_with_an_unpushed_base(tmp_path):
    """Write `tmp_path / "bundle"`. Return a job in a fresh clone, and the bundled result."""
    source = project(tmp_path)
    base = commit(source, {"local": ""})
    job = await Job.start(source)
    first = await job.step("edit", "echo >one")
    await job.bundler.write(tmp_path / "bundle", reported(first))
    return await Job.start(shallow_clone(tmp_path / "origin.git", tmp_path / "job2"), base), first


@in_loop
async def test_bundle_carries_a_base_that_origin_lacks(tmp_path):
    job, first = await bundle_with_an_unpushed_base(tmp_path)
    await read_bundle(job.repository, tmp_path / "bundle", "r1", job.base)
    assert (await job.step("next", "test -f local -a -f one", after=first)).failure is None


@in_loop
async def test_truncated_bundle_is_rejected(tmp_path):
    job, _ = await bundle_with_an_unpushed_base(tmp_path)
    for size in (5, 40, -10):
        (tmp_path / "cut").write_bytes((tmp_path / "bundle").read_bytes()[:size])
        with pytest.raises(BatonError) as caught:
            await read_bundle(job.repository, tmp_path / "cut", "r1", job.base)
        assert caught.value.code == "run_unreadable"


def store_token(clone, url, token, method):
    """Store a token in the clone, as a CI system's checkout would."""
    key = f"http.{url[: url.index('/', 8)]}/.extraheader"
    header = "AUTHORIZATION: basic " + base64.b64encode(f"x-access-token:{token}".encode()).decode()
    git(clone, "remote", "set-url", "origin", url)
    if method == "header":
        git(clone, "config", key, header)
    elif method == "include":
        git(clone, "config", "--file", f"{clone}.config", key, header)
        git(clone, "config", f"includeIf.gitdir:{clone}/.git.path", f"{clone}.config")
    elif method == "url":
        git(clone, "remote", "set-url", "origin", url.replace("://", f"://ci:{token}@"))
    return clone


@pytest.mark.parametrize("method", ["header", "include", "url", "none"])
@in_loop
async def test_work_is_pushed_by_the_next_job_after_a_token_expires(tmp_path, gitea, method):
    url, bundle, expired = gitea.new_repo(), tmp_path / "bundle", gitea.new_token()
    source = seeded_repo(tmp_path / "source", origin=gitea.with_token(url))
    first, second = (shallow_clone(gitea.with_token(url), tmp_path / name) for name in "12")
    job = await Job.start(store_token(first, url, expired, method))
    result = await job.step("edit", "echo >one")
    gitea.revoke(expired)
    [refused] = (await job.push(result)).values()
    assert not refused.ok and "fatal:" in refused.reason and expired not in refused.reason
    await job.bundler.write(bundle, reported(result))
    job = await Job.start(store_token(second, url, gitea.token, method))
    await read_bundle(job.repository, bundle, "r1", job.base)
    assert (await job.push(result))[branch("edit")].ok == (method != "none")
    # An explicit token takes precedence over a stored one.
    job = await Job.start(first, token=gitea.token)
    further = await job.step("edit", "echo >two", after=result)
    assert (await job.push(further))[branch("edit")].ok
    assert further.changes["to"] in git(source, "ls-remote", "origin")
    encodings = [gitea.token.encode(), base64.b64encode(f"x-access-token:{gitea.token}".encode())]
    files = [path for path in Path(os.environ["BATON_HOME"]).rglob("*") if path.is_file()]
    assert not [path for path in files if any(s in path.read_bytes() for s in encodings)]


@in_loop
async def test_lfs_objects_travel_in_the_bundle_and_are_pushed(tmp_path, gitea):
    use_lfs()
    url, bundle = gitea.new_repo(), tmp_path / "bundle"
    files = {".gitattributes": "*.bin filter=lfs -text\n"}
    job = await Job.start(seeded_repo(tmp_path / "source", files, gitea.with_token(url)))
    result = await job.step("edit", "echo large >new.bin")
    await job.bundler.write(bundle, reported(result))
    second = store_token(shallow_clone(gitea.with_token(url), tmp_path / "2"), url, "old", "header")
    job = await Job.start(second, token=gitea.token)
    await read_bundle(job.repository, bundle, "r1", job.base)
    assert (await job.push(result))[branch("edit")].ok
    third = store_token(
        shallow_clone(gitea.with_token(url), tmp_path / "3"), url, gitea.token, "url"
    )
    job = await Job.start(third)
    await job.step("look", "cat new.bin", after=result)
    assert job.stdout == "large"


@pytest.mark.parametrize(
    "path",
    [
        *(".github/workflows/ci.yml", ".gitlab-ci.yml", "docs/CODEOWNERS", ".husky/pre-commit"),
        *("a/b/claude.md", "a/.claude", ".baton/config.yaml", "deploy/x/y", "a\n/AGENTS.md"),
    ],
)
def test_protected_paths_are_told_apart_from_similar_names(path):
    plain = ["README.md", "src/deploy/x", "NOT_AGENTS.md", ".github/dependabot.yml", ".batons"]
    rules = PathRules(".baton", ["deploy/**", "[z-a]["], [".github/dependabot.yml"])
    assert rules.protected([path, *plain]) == [path]


@in_loop
async def test_clean_removes_only_batons_branches_and_keeps_unsaved_work(checkout):
    git(checkout, "branch", branch("by-hand"))
    job = await Job.start(checkout)
    base = {"ref": "main", "commit": job.base}
    names = ("merged", "pushed", "edited", "local")
    merged, pushed, edited, _ = [await job.step(name, f"echo >{name}") for name in names]
    await job.step("empty", "true")
    await job.manager.release(branch("empty"))
    await job.push(merged, pushed, edited)
    git(job.repository.root, "push", "origin", f"{merged.changes['to']}:refs/heads/main")
    write(job.manager.path(branch("edited")), {"by-hand": ""})

    def branches_in(repo):
        listing = git(repo, "for-each-ref", "--format=%(refname)", "refs/heads/baton")
        return [ref.split("/")[4] for ref in listing.split()]

    assert len((await clean_run(job.repository, "r1", base)).kept) == 2
    assert branches_in(checkout) == ["by-hand", "edited", "local"]
    await clean_run(job.repository, "r1", base, force=True)
    assert await clean_pool(job.repository) == 1
    assert branches_in(checkout) == ["by-hand"] and not list(job.repository.home.glob("*/tree"))


@in_loop
async def test_explicit_token_is_used_to_fetch_a_partial_clones_missing_blobs(tmp_path, gitea):
    url, clone = gitea.new_repo(), tmp_path / "clone"
    source = seeded_repo(tmp_path / "source", {"a.txt": "old\n"}, gitea.with_token(url))
    base = git(source, "rev-parse", "HEAD")
    commit(source, {"a.txt": "new\n"})
    git(source, "push")
    git(tmp_path, "clone", "--depth=1", "--filter=blob:none", gitea.with_token(url), clone)
    job = await Job.start(store_token(clone, url, "", "none"), base, token=gitea.token)
    await job.step("look", "cat a.txt")
    assert job.stdout == "old"

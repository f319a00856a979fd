"""Hand-written pipelines, the examples among them, run unchanged under both forges' runners."""

import base64
import json
import subprocess

import pytest

from tests.e2e.teams import folder_contents, team_on
from tests.rigs import repos
from tests.rigs.forge_server import Token
from tests.rigs.model_script import Answer, Say, Shell
from tests.rigs.tools import need

pytestmark = pytest.mark.timeout(900)


@pytest.fixture(params=["github", "gitlab"])
def team(request, act, gitlab, warm, tmp_path):
    with team_on(request.param, {"github": act, "gitlab": gitlab}, tmp_path) as made:
        yield made


def job_results(pipeline):
    return {name: job.ok for name, job in pipeline.jobs.items()}


@pytest.mark.cold
def test_sign_example_builds_without_the_secret_and_signs_without_running_make(team, tmp_path):
    def shell(script, cwd=tmp_path):
        subprocess.run(["sh", "-ec", script], cwd=cwd, check=True)

    keygen = need("ssh-keygen")
    shell(f'{keygen} -q -t ed25519 -N "" -f key; echo "release $(cat key.pub)" > signers')
    key = team.secrets["SIGNING_KEY"] = base64.b64encode((tmp_path / "key").read_bytes()).decode()
    makefile = (
        f"test:\n\techo $$GITHUB_JOB$$CI_JOB_NAME >> {tmp_path}/ran-make\n"
        "dist: test\n\tmkdir dist; echo built > dist/app.tar\n"
    )
    team.copy("sign", {"Makefile": makefile, ".gitignore": "/dist/\n"})

    if team.platform == "github":
        pipeline = team.run("push", GITHUB_REF="refs/tags/v1.0.0")
    else:
        pipeline = team.run("push", CI_COMMIT_TAG="v1.0.0", CI_COMMIT_REF_NAME="v1.0.0")

    assert job_results(pipeline) == {"build": True, "sign": True}, pipeline.log
    release = pipeline.artifacts.get("release") or pipeline.artifacts["sign"] / "dist"
    assert (release / "app.tar").read_text() == "built\n"
    verify = f"{keygen} -Y verify -f {tmp_path}/signers -I release -n file -s SHA256SUMS.sig"
    shell(f"{verify} < SHA256SUMS; grep app.tar SHA256SUMS | sha256sum --check", release)
    assert set((tmp_path / "ran-make").read_text().split()) == {"build"}
    assert team.git("for-each-ref", "--format=%(refname)") == "refs/heads/main"
    uploads = [
        data for each in pipeline.artifacts.values() for data in folder_contents(each).values()
    ]
    assert not any(key.encode() in data for data in [*uploads, pipeline.log.encode()])


CART = {
    "Makefile": "test:\n\tsh test.sh\n",
    "cart.sh": "total() { echo $(($1 + $2)); }\n",
    "test.sh": '. ./cart.sh\n[ "$(total 2 3)" = 5 ]\n',
}
ISSUE = {
    "number": 12,
    "title": 'Totals ignore "discounts": $(touch pwned)',
    "body": "Steps:\r\n- add 2 and 3\r\nnumber: 99\r\n$ANTHROPIC_API_KEY ${{ github.token }} 割引",
}


def label_issue(team, label):
    if team.platform == "github":
        return team.run("issues", {"action": "labeled", "label": {"name": label}, "issue": ISSUE})
    payload = {
        "object_kind": "issue",
        "project": {"id": 1},
        "user": {"username": "writer"},
        "object_attributes": {"iid": 12, "title": ISSUE["title"], "description": ISSUE["body"]},
        "changes": {"labels": {"previous": [], "current": [{"title": label}]}},
    }
    repos.write(team.folder, {"payload.json": json.dumps(payload)})
    return team.run("trigger", TRIGGER_PAYLOAD=str(team.folder / "payload.json"))


def approve(team, run, note):
    if team.platform == "gitlab":
        return team.run("web", RUN=run, ANSWER="approval=yes", NOTE=note)
    comment = team.forge.add_comment(12, "writer", f"/baton approve\n{note}")
    return team.run("issue_comment", team.forge.comment_event(comment))


def test_a_labelled_issue_parks_for_approval_and_resumes_the_same_session(team):
    model, forge = team.model, team.forge
    model.on("Triage this issue", Answer({"verdict": "ready", "reason": "Small and clear."}))
    model.on("Plan the change", Answer({"title": "Apply discounts", "plan": "Subtract them."}))
    write = """
        echo 'total() { echo $(($1 + $2 + ${3:-0})); }' > cart.sh
        echo '[ "$(total 2 3 1)" = 4 ] || { echo wrong total; exit 1; }' >> test.sh
    """
    model.on("The plan is approved", Shell(write), Say("Written."))
    model.on("wrong total", Shell("sed -i 's/+ ${3/- ${3/' cart.sh"), Say("Repaired."))
    model.on("Review this change", Answer({"verdict": "sound", "review": "Nothing is amiss."}))
    if team.platform == "gitlab":
        team.secrets["GITLAB_TOKEN"] = "read-only-token"
        forge.tokens["read-only-token"] = Token(forge.login, {"scope": "read_api"})
    team.copy("issue", CART)

    ignored = label_issue(team, "bug")
    assert ignored.ok, ignored.log
    assert not (model.requests or forge.comments)

    first = label_issue(team, "baton")
    assert job_results(first) == {"agent": True, "publish": True}, first.log
    for text in ISSUE["title"], ISSUE["body"].splitlines()[-1]:
        assert json.dumps(text, ensure_ascii=False)[1:-1] in model.requests[0].text
    [status] = forge.comments
    assert (status.number, "Subtract them" in status.body) == (12, True)
    # The pipeline has ended, and the run exists only on its run ref.
    [run] = team.git("for-each-ref", "--format=%(refname:lstrip=3)", "refs/baton/runs").split()
    assert (team.branches(), forge.requests) == (["main"], [])
    asked = len(model.requests)

    second = approve(team, run, "Keep the name total.")
    assert second.ok, second.log
    resumed = model.requests[asked].body["messages"]
    replies = [json.dumps(each["content"]) for each in resumed if each["role"] == "assistant"]
    assert "Small and clear." in replies[0]
    assert any("Subtract them." in each for each in replies)
    assert "Keep the name total." in model.requests[asked].text
    assert "Subtract them" in model.requests[-1].text
    assert "Small and clear" not in model.requests[-1].text  # The reviewer starts afresh.

    [request] = forge.requests
    assert (request.title, request.target) == ("Apply discounts", "main")
    assert "Closes #12." in request.body
    assert "Nothing is amiss" in request.body
    assert team.changed("main", request.branch) == ["cart.sh", "test.sh"]
    assert "- ${3" in team.git("show", f"{request.branch}:cart.sh")
    assert team.git("rev-parse", "main") == team.base
    assert [each for each in forge.comments if each.author != "writer"] == [status]
    assert f"/{request.number}" in status.body
    assert int(team.output(second.jobs["publish"], "tokens")) == model.tokens


PACKAGES = [f"lib-{letter}" for letter in "abc"]


def node_project(versions):
    """Return package.json and its lock file, given each package's registry entry."""
    wanted = {"devDependencies": {name: entry["version"] for name, entry in versions.items()}}
    locked = {f"node_modules/{name}": entry | {"dev": True} for name, entry in versions.items()}
    return {
        "package.json": json.dumps({"name": "shop", "scripts": {"test": "sh test.sh"}, **wanted}),
        "package-lock.json": json.dumps({"lockfileVersion": 3, "packages": {"": wanted, **locked}}),
    }


def test_shards_survive_one_failure_and_open_the_other_pull_requests(team):
    old = {name: team.npm.publish(name, "1.0.0", {"api": "old"}) for name in PACKAGES}
    breaking = {"lib-b": "renamed", "lib-c": "broken"}
    for name in PACKAGES:
        team.npm.publish(name, "2.0.0", {"api": breaking.get(name, "old")})
    tests = "grep -q old node_modules/lib-b/api && grep -q old node_modules/lib-c/api\n"
    team.model.on("since lib-b went", Shell("sed -i s/old/renamed/ test.sh"), Say("Adapted."))
    team.model.on("since lib-c went", Say("This release is broken."))
    team.copy("upgrade", node_project(old) | {"test.sh": tests, ".gitignore": "node_modules/\n"})

    first = team.run("schedule")
    jobs = job_results(first)
    assert (jobs.pop("list"), jobs.pop("publish", None)) == (True, False), first.log
    assert list(jobs.values()) == [True] * 2, first.log
    assert "loop_exhausted" in first.jobs["publish"].log
    requests = {request.title.split()[1]: request for request in team.forge.requests}
    assert sorted(requests) == [name for name in PACKAGES if name != "lib-c"]
    for name, request in requests.items():
        manifest = json.loads(team.git("show", f"{request.branch}:package.json"))
        assert [n for n, version in manifest["devDependencies"].items() if "2." in version] == [
            name
        ]
        adapted = ["test.sh"] if name == "lib-b" else []
        assert team.changed("main", request.branch) == [
            "package-lock.json",
            "package.json",
            *adapted,
        ]
        assert (request.target, request.labels) == ("main", ["dependencies"])


def update_pull_request(team, request):
    """Run the pipeline for a push to a pull request. GitHub runs it on a test merge commit."""
    head = team.git("rev-parse", request.branch)
    if team.platform == "gitlab":
        return team.run(
            "merge_request_event",
            request.branch,
            CI_MERGE_REQUEST_IID=str(request.number),
            CI_MERGE_REQUEST_PROJECT_ID="1",
            CI_MERGE_REQUEST_SOURCE_PROJECT_ID="1",
            CI_MERGE_REQUEST_SOURCE_BRANCH_NAME=request.branch,
        )
    ref = f"refs/pull/{request.number}/merge"
    repos.git(team.clone, "pull", "--quiet", "--no-rebase", "origin", request.branch)
    repos.git(team.clone, "push", "--quiet", "origin", f"HEAD:{ref}")
    home = {"repo": {"full_name": team.forge.path}}
    sides = {"head": {"ref": request.branch, "sha": head, **home}, "base": {"ref": "main", **home}}
    payload = {"action": "synchronize", "pull_request": {"number": request.number, **sides}}
    return team.run("pull_request", payload, GITHUB_REF=ref, SHA_REF=team.git("rev-parse", ref))


def test_repair_example_pushes_one_fix_to_the_failing_pull_request(team):
    team.model.on("The tests fail", Shell("sed -i 's/$1 - /$1 + /' cart.sh"), Say("Repaired."))
    team.copy("repair", CART)
    repos.git(team.clone, "switch", "--quiet", "--create", "feature")
    broken = repos.commit(team.clone, {"cart.sh": "total() { echo $(($1 - $2)); } # Faster\n"})
    repos.git(team.clone, "switch", "--quiet", "main")
    main = repos.commit(team.clone, {"later.txt": "Main has moved on.\n"})
    repos.git(team.clone, "push", "--quiet", "origin", "main", "feature")
    request = team.forge.add_request("feature")

    first = update_pull_request(team, request)
    assert job_results(first) == {"test": False, "agent": True, "publish": True}, first.log
    assert team.git("rev-parse", "feature^@", "main").split() == [broken, main]
    assert team.changed(broken, "feature") == ["cart.sh"]
    assert team.git("show", "feature:cart.sh") == "total() { echo $(($1 + $2)); } # Faster"
    assert team.forge.requests == [request]
    assert [(each.kind, each.number) for each in team.forge.comments] == [
        ("request", request.number)
    ]

    assert job_results(update_pull_request(team, request)) == {"test": True}

    # If the fix's own pipeline fails too, for a reason outside the branch, there is no second fix.
    fixed, asked = team.git("rev-parse", "feature"), len(team.model.requests)
    team.env["MAKEFLAGS"] = "SHELL=false"
    second = update_pull_request(team, request)
    assert team.output(second.jobs["agent"], "status") == "skipped", second.log
    assert (team.git("rev-parse", "feature"), len(team.model.requests)) == (fixed, asked)


def test_rounds_example_takes_its_goal_literally_and_pushes_from_the_second_job(team):
    goal = 'Say "hi": $HOME'
    team.model.on("Split this goal", Answer({"tasks": []}))
    team.model.on("These tasks were done", Shell("echo hi > hi.txt"), Say("Done."))
    team.copy("rounds", CART)

    if team.platform == "github":
        pipeline = team.run("workflow_dispatch", {"inputs": {"goal": goal}})
    else:
        pipeline = team.run("web", GOAL=goal.replace("$", "$$"))  # GitLab expands what is typed

    assert job_results(pipeline) == {"agent": True, "publish": True}, pipeline.log
    assert json.dumps(goal)[1:-1] in team.model.requests[0].text
    branch = json.loads(team.output(pipeline.jobs["publish"], "outputs"))["branch"]
    assert team.changed("main", branch) == ["hi.txt"]

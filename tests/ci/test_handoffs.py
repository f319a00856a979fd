"""A run passes from one job to the next through a handoff or the run ref."""

import json

from runner.store import handoff_writer
from tests.ci.forges import on_both_forges
from tests.rigs.repos import commit, git

TWO_JOBS = """
steps:
  - {id: write, workspace: new, command: mark write; echo one > one.txt}
  - id: look
    needs: write
    workspace: checkout
    requires: {env: [SIGNING_KEY]}
    command: mark look; test ! -e later.txt
  - id: sign
    needs: look
    workspace: new
    requires: {env: [SIGNING_KEY]}
    command: mark sign; cat one.txt > signed.txt; echo "with $SIGNING_KEY"
"""
SECRET = "the-signing-key-4711"
WITH_SECRET = ("--env", "SIGNING_KEY")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_signed(ci, done):
    """Each step ran once, and its range on origin is its own work."""
    assert (done.status, ci.marks) == (0, ["write", "look", "sign"]), done
    for step, file in (("write", "one.txt"), ("sign", "signed.txt")):
        changes = done.steps[step]["changes"]
        assert ci.refs("refs/heads/")[changes["branch"]] == changes["to"]
        assert git(ci.fetched(), "diff", "--name-only", changes["from"], changes["to"]) == file


@on_both_forges
def test_second_job_continues_and_pushes_the_first_jobs_work_after_main_moves(pipeline, platform):
    ci = pipeline(TWO_JOBS, platform=platform)
    first = ci.job()
    done = first.run("flow", "--handoff", "--no-push")
    assert (done.status, done.data["status"], list(ci.refs())) == (0, "waiting", ["heads/main"])
    assert [each["branch"] for each in done.data["unpushed"]] == json.loads(
        first.outputs["branches"]
    )
    commit(ci.repo, {"later.txt": "x"})
    git(ci.repo, "push", "--quiet")

    second = ci.job("release", given=[first], SIGNING_KEY=SECRET)
    done = second.run(*WITH_SECRET)
    assert_signed(ci, done)
    assert second.outputs["run"] == first.outputs["run"]
    assert not (second.state / "branches.bundle").exists()
    stored = b"".join(contents(second.folder).values()).decode(errors="replace")
    assert "with <REDACTED:SIGNING_KEY>" in done.err
    assert SECRET not in done.out + done.err + stored + git(ci.origin, "log", "--all", "--patch")


def test_unfinished_run_fails_the_job_and_names_what_is_missing(pipeline):
    ci = pipeline(TWO_JOBS)
    for flags in [(), ("--park",)]:
        done = ci.job(SIGNING_KEY=SECRET).run("flow", *flags, as_json=False)
        assert done.status == 3
        assert "::error::The run is unfinished. Missing: env.SIGNING_KEY" in done.err
    done = ci.job(SIGNING_KEY="").run(*WITH_SECRET, "--handoff")
    assert (done.status, done.steps["look"]["code"], ci.marks) == (1, "missing_env", ["write"])


def test_job_runs_only_steps_that_its_capabilities_allow(pipeline):
    ci = pipeline("""
    setup: {command: mark setup}
    steps: [{id: a, workspace: new, requires: {labels: [gpu]}, command: mark a}]
    """)
    job = ci.job()
    done = job.run("flow", "--no-push", "--no-setup")
    assert (done.status, sorted(done.data["held"][0]["missing"])) == (3, ["label.gpu", "setup"])
    assert (job.run("--no-push", "--labels", "gpu").status, ci.marks) == (0, ["setup", "a"])


def test_job_that_runs_no_step_still_pushes(pipeline):
    ci = pipeline(TWO_JOBS, platform="generic")
    (first := ci.job()).run("flow", "--no-push")
    done = ci.job(given=[first], SIGNING_KEY=SECRET).run(*WITH_SECRET, "--only", "none")
    assert (done.status, done.data["unpushed"], ci.marks) == (3, [], ["write"])
    assert done.data["held"][0]["missing"] == ["only"]


def test_truncated_or_newer_handoff_is_refused_and_left_unchanged(pipeline):
    ci = pipeline(TWO_JOBS)
    (first := ci.job()).run("flow", "--handoff", "--no-push")
    index, segment = first.state / "run.json", next(first.state.glob("history/*"))
    corruptions = [
        (index, index.read_bytes()[:-40], "cut off"),
        (segment, segment.read_bytes()[:-40], "history/"),
        (first.state / "branches.bundle", b"", "branches.bundle"),
        (index, json.dumps(first.index | {"format": 2}).encode(), "format 2"),
    ]
    for path, data, cause in corruptions:
        whole = path.read_bytes()
        path.write_bytes(data)
        before = contents(first.state)
        error = first.run("flow", *WITH_SECRET, SIGNING_KEY=SECRET).error
        assert error["code"] == "run_unreadable"
        assert cause in error["message"].replace(str(first.state), "")
        assert (contents(first.state), list(ci.refs())) == (before, ["heads/main"])
        path.write_bytes(whole)
    assert ci.marks == ["write"]


def test_next_job_pushes_a_rejected_branch_from_the_run_ref(pipeline):
    ci = pipeline(TWO_JOBS)
    ci.hook("if grep -q refs/heads/; then echo 'ask the owner first'; exit 1; fi")
    done = ci.job(SIGNING_KEY=SECRET).run("flow", *WITH_SECRET)
    assert (done.status, done.data["status"]) == (3, "succeeded")
    assert ["ask the owner first" in each["reason"] for each in done.data["unpushed"]] == [True] * 2
    assert "Missing: a push" in done.err
    ci.hook(None)
    assert_signed(ci, ci.job("later").run())


def test_next_job_pushes_the_work_of_a_job_whose_token_was_revoked(pipeline, gitea):
    url, token = gitea.new_repo(), gitea.new_token()
    ci = pipeline(
        TWO_JOBS.replace("mark write", "hold write; mark write"), origin=gitea.with_token(url)
    )
    first, second = ci.job(BATON_INPUT_TOKEN=token), ci.job("release", SIGNING_KEY=SECRET)
    git(first.repo, "remote", "set-url", "origin", url)  # as with persist-credentials: false
    process = first.start("flow", "--handoff", until="write")
    gitea.revoke(token)
    ci.release("write")
    done = process.finish()
    assert (done.status, len(done.data["unpushed"])) == (0, 1)
    assert "the run ref lacks this job's last reports" in done.err
    assert token not in done.out + done.err

    done = second.run(*WITH_SECRET, "--from", first.state)
    assert_signed(ci, done)
    assert "Waiting" not in done.err  # the unreleased claim belongs to the handoff's writer


def test_state_folder_inside_the_checkout_does_not_count_as_a_change(pipeline):
    ci = pipeline("steps: [{id: a, command: hold a}, {id: b, needs: [], command: echo b}]")
    job = ci.job()
    job.state = job.repo / "state"
    process = job.start("flow", until="a")
    ci.release("a")
    assert process.finish().status == 0


def test_generic_ci_hands_off_through_a_folder_without_an_origin(pipeline):
    ci = pipeline(TWO_JOBS, platform="generic")
    first, second = ci.job(), ci.job(SIGNING_KEY=SECRET)
    for job in (first, second):
        git(job.repo, "remote", "remove", "origin")
    second.state = first.state
    assert first.run("flow", "--handoff").status == 0
    done = second.run(*WITH_SECRET)
    assert (done.status, len(done.data["unpushed"]), len(ci.marks)) == (0, 2, 3)


def test_job_warns_when_logs_outgrow_the_handoff(pipeline, monkeypatch):
    monkeypatch.setattr(handoff_writer, "SIZE_LIMIT", 50_000)
    job = pipeline("steps: [{id: a, command: seq 20000}]").job()
    done = job.run("flow", "--no-push")
    assert (done.status, job.index["logs"]) == (0, [])
    assert done.err.count("the run's logs have outgrown the handoff's limits") == 1


EVERY_SHAPE = """
outputs: {total: steps.total.outputs}
steps:
  - id: build
    command: mark build; mkdir out; echo built > out/app; chmod +x out/app
    artifacts: [out/app]
  - id: rounds
    needs: build
    workspace: new
    workflow:
      steps:
        - {id: add, workspace: continue, command: mark add; echo x >> tally}
        - id: count
          needs: add
          command: mark count; wc -l < tally
          loop: {back_to: add, max_iterations: 3, while: steps.count.outputs < 2}
  - id: list
    needs: rounds
    command: mark list; echo '["a", "b"]'
  - id: each
    needs: list
    for_each: steps.list.outputs
    workspace: new
    env: {ITEM: "{{ item }}"}
    command: mark $ITEM; cp tally $ITEM
  - id: total
    needs: [build, each]
    workspace: read-only
    command: mark total; test -x $BATON_ARTIFACTS/build/out/app; cat a b $BATON_ARTIFACTS/build/out/app | wc -l
"""  # noqa: E501


def test_run_survives_handoffs_in_a_loop_a_child_workflow_and_a_fan_out(pipeline):
    """Each job may take just one step, and none may push, so all travels in the handoff."""
    ci, given = pipeline(EVERY_SHAPE, {".gitignore": "out\n"}), []
    turns = ["build", *["rounds.add", "rounds.count"] * 2, "list,each?0?", "each?1?"]
    for number, only in enumerate(turns):
        job = ci.job(f"job-{number}", given=given)
        done = job.run("flow", "--handoff", "--no-push", "--only", only)
        assert (done.status, done.data["status"]) == (0, "waiting"), done
        given = [job]
    done = ci.job("last", given=given).run()
    assert (done.status, done.data["outputs"]) == (0, {"total": 5}), done
    assert ci.marks == ["build", "add", "count", "add", "count", "list", "a", "b", "total"]
    assert len(ci.refs("refs/heads/baton/")) == 3


def test_park_fails_the_job_when_the_run_cannot_succeed(pipeline):
    ci = pipeline("""
    steps:
      - {id: test, command: exit 1}
      - {id: ask, needs: [], approve: Publish the docs}
    """)
    done = ci.job().run("flow", "--park", as_json=False)
    assert done.status == 3
    assert 'It cannot succeed, whatever the answer: step "test" did not.' in done.err

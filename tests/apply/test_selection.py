"""Which of a run's work `baton apply` takes, and from where."""

from tests.apply.rig import LINES, applied, editing, follow, read, refused, subjects
from tests.rigs.baton import workflow
from tests.rigs.repos import commit, git


def files(baton, *step):
    return applied(baton, *step, "--dry-run")["files"]


def test_a_failed_run_gives_its_finished_work_and_a_named_step_gives_its_own(project):
    baton = project("""
        workspace: new
        steps:
          - { id: one, workspace: continue, command: touch one }
          - { id: two, needs: one, workspace: continue, command: touch two }
          - { id: bad, needs: two, workspace: continue, command: touch half; false }
          - { id: look, needs: [], command: "true" }
    """)
    assert "baton apply" not in baton("run", "flow").out
    assert (files(baton, "one"), files(baton, "bad")) == (["one"], ["half", "one", "two"])
    assert applied(baton, "look")["result"] == "nothing"
    done = baton("apply", "last")
    assert "The run has not succeeded" in done.out and "bad is part of a failure" in done.out
    assert git(baton.repo, "ls-files", ":!.baton") == "one\ntwo"


def test_a_fan_out_leaves_out_its_failed_and_refused_items(project):
    item = """
        inputs: { name: string }
        steps:
          - { id: edit, workspace: continue, env: { N: '{{ inputs.name }}' }, command: touch $N }
          - { id: test, needs: edit, command: test ! -e c }
          - { id: ask, needs: test, approve: Keep it }
    """
    flow = """
        inputs: { names: [string] }
        steps:
          - { id: prepare, workspace: new, command: touch shared }
          - id: each
            needs: prepare
            for_each: inputs.names
            workspace: new
            workflow: item
            with: { name: "{{ item }}" }
    """
    baton = project(flow, workflow(item, "item"))
    assert baton.run("--inputs", "{names: [a, b, c, d]}").data
    for index, answer in ((0, "yes"), (1, "no"), (3, "yes")):
        assert baton("respond", "last", f"each[{index}].ask", answer).status == 0
    baton.resume()
    assert files(baton, "each") == ["a", "d", "shared"]
    assert files(baton, "each[1]") == files(baton, "each[1].edit") == ["b", "shared"]
    result = applied(baton)
    assert result["files"] == ["a", "d", "shared"]
    assert result["left_out"] == [
        {"step": "each[1].edit", "reason": "refused"},
        {"step": "each[2].edit", "reason": "failed"},
    ]


def test_a_refusal_covers_what_came_before_the_gate_and_what_builds_on_that(project):
    baton = project("""
        steps:
          - { id: one, workspace: new, command: touch one }
          - { id: two, needs: one, workspace: new, command: touch two }
          - { id: more, needs: two, workspace: new, command: touch more }
          - { id: ask, needs: two, approve: Keep it }
    """)
    baton.run()
    assert files(baton) == ["more", "one", "two"]
    baton("respond", "last", "ask", "no")
    assert "baton apply" not in baton("resume", "last").out
    error = refused(baton)
    assert error["code"] == "invalid_state" and "was refused" in error["message"]
    assert files(baton, "two") == ["one", "two"]


def test_a_retry_replaces_a_pass_and_a_loop_carries_one(project):
    baton = project("""
        steps:
          - { id: flaky, workspace: new, command: 'touch "try$N"; test $N = 2' }
          - { id: test, needs: [], command: test -e fixed, allow_failure: true }
          - id: repair
            needs: test
            if: steps.test.outcome == 'failed'
            workspace: new
            command: touch fixed
            loop: { back_to: test, while: steps.test.outcome == 'failed', max_iterations: 3 }
    """)
    assert baton.run(N=1).status == 1
    baton("retry", "last")
    assert baton.resume(N=2).steps["repair"]["status"] == "skipped"
    assert files(baton, "repair") == ["fixed"]
    result = applied(baton)
    assert (result["files"], result["left_out"]) == (["fixed", "try2"], [])


def test_a_branch_that_lacks_the_base_gets_only_the_runs_own_commits(project):
    own = "for n in 1 2; do sed -i s/$n/x/ a; git commit -qam Own$n --author 'Bo <b@c>'; done"
    baton = project(editing(own), {"a": LINES})
    git(baton.repo, "switch", "-c", "feature")
    commit(baton.repo, {"private": "mine\n"})
    baton.run()
    git(baton.repo, "switch", "main")
    commit(baton.repo, {"a": LINES.replace("1", "uno")})
    assert follow(baton.repo, refused(baton)["message"]) == 1
    assert git(baton.repo, "status", "--short") == "UU a"
    git(baton.repo, "reset", "--hard", "main~")
    result = applied(baton)
    assert (result["result"], result["files"]) == ("copied", ["a"])
    assert git(baton.repo, "log", "-2", "--format=%an %s") == "Bo Own2\nBo Own1"
    commit(baton.repo, {"a": "rewritten since\n"})
    assert applied(baton)["result"] == "already_applied"


def test_work_on_a_pull_request_goes_only_to_its_branch(project, tmp_path):
    baton = project(editing("touch fix"))
    git(baton.repo, "switch", "-c", "topic")
    head = commit(baton.repo, {"theirs": "theirs\n"})
    git(baton.repo, "switch", "main")
    event = tmp_path / "event.yaml"
    event.write_text(f"pr: {{ head: topic, base: main, commit: '{head}' }}")
    assert "pull request" in baton.run("--dirty", "--event", f"@{event}").error["message"]
    assert baton.run("--event", f"@{event}").status == 0
    assert "git switch topic" in refused(baton)["message"]
    git(baton.repo, "switch", "topic")
    assert applied(baton)["result"] == "fast_forward"


def test_a_ci_run_is_fetched_into_a_shallow_clone(pipeline):
    ci = pipeline(editing("echo a > a", "mkdir .circleci; echo never pushed > .circleci/x"))
    run = ci.job().run("flow", "--park").data["run"]
    for number in range(3):
        commit(ci.repo, {"later": f"{number}\n"}, "Later")
    git(ci.repo, "push", "origin", "main")
    laptop = ci.laptop()
    assert git(laptop.repo, "rev-parse", "--is-shallow-repository") == "true"
    assert laptop("apply", run, "--allow-protected", "--json").data["result"] == "merged"
    assert read(laptop, "a") == "a\n" and read(laptop, ".circleci/x") == "never pushed\n"
    assert subjects(laptop)[0] == f"Merge step s1 of flow, run {run}"

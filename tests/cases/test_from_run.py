"""`baton test --from`, on runs that really ran."""

import pytest
import yaml

from tests.ci.conftest import _no_api_pauses, pipeline  # noqa: F401
from tests.formats.test_formats import opened  # noqa: F401
from tests.rigs import repos
from tests.rigs.baton import workflow
from tests.rigs.repos import write
from tests.waiting.conftest import following  # noqa: F401
from tests.waiting.rig import flow, on_gitlab

FLOW = r"""
    inputs: { names: [string], text: string }
    ends: { shipped: succeeded }
    outputs: { count: steps.count.outputs.n, commit: steps.fix.changes.to }
    steps:
      - id: count
        if: event.kind == 'issue'
        command: echo "{\"n\":2,\"extra\":1,\"word\":\"1e3\",\"key\":\"$LATER\"}" > $BATON_OUTPUT
        output: { n: number, word: string, key: string }
      - id: fix
        needs: count
        if: steps.count.outputs.n == 2 && steps.count.outputs.word == '1e3'
        workspace: new
        workflow:
          steps:
            - { id: test, command: "echo no fix; test -e fixed" }
            - id: repair
              needs: test
              if: steps.test.outcome == 'failed' && steps.test.log
              workspace: continue
              command: touch fixed
              loop: { back_to: test, max_iterations: 2 }
      - id: each
        needs: fix
        for_each: inputs.names
        env: { NAME: "{{ item }}" }
        command: test $NAME = a || test -e $STAGE/retried
      - { id: ship, needs: each, approve: Ship?, command: "true", end: shipped }
      - { id: never, needs: each, if: steps.count.outputs.n > 5, command: "true" }
"""
SECRET = "declared-only-later"


def written(baton, run="last", **env):
    done = baton("test", "--from", run, "--json", **env)
    assert done.status == 0 and done.data["passed"] == 1, done
    text = (baton.repo / done.data["written"]).read_text()
    return done.data, text, yaml.safe_load(text)["cases"][0]


def test_a_local_run_at_each_stage(baton):
    repos.seeded_repo(baton.repo, workflow(FLOW) | {"event.yaml": "kind: issue"})
    env = {"STAGE": baton.stage, "LATER": SECRET}
    inputs = f"{{names: [a, b], text: {'x' * 995}{SECRET}}}"
    assert baton.run("--inputs", inputs, "--event", "@event.yaml", **env).status == 1
    first, first_text, case = written(baton)
    assert case["assume"]["each[1]"] == "failed" and "run.status == 'failed'" in case["expect"]

    (baton.stage / "retried").touch()
    baton("retry", "last")
    assert baton.resume(**env).status == 3
    assert written(baton)[2]["assume"]["ship"] == "waiting"

    baton("respond", "last", "ship", "yes")
    assert baton.resume(**env).status == 0
    write(baton.repo, {".baton/env/secrets.yaml": "secrets: [{key: LATER}]"})
    data, text, case = written(baton, **env)
    assert SECRET[:5] not in text and "<REDACTED:LATER>" in text
    assert case["event"] == {"kind": "issue"} and "each[1]" not in case["assume"]
    assert {"run.end == 'shipped'", "run.outputs.count == 2"} < set(case["expect"])
    assert "length(steps.fix.test.passes) == 2" in case["expect"]
    assert (baton.repo / first["written"]).read_text() == first_text != text
    assert written(baton, **env)[0]["written"] == data["written"]
    assert baton("check").status == 0

    edits = [
        ("n == 2", "n != 2"),
        ("n > 5", "n < 5"),
        ("== 'issue'", "== 'push'"),
        ("== 'failed'", "== 'success'"),
        ("approve: Ship?, ", ""),
        ("loop: { back_to: test, max_iterations: 2 }", ""),
    ]
    for edit in edits:
        write(baton.repo, workflow(FLOW.replace(*edit)))
        assert baton("test", data["written"]).status == 1, edit
    done = baton("test", "--from", "last", **env)
    assert done.status == 1 and "Changed since that run: .baton/workflows/flow.yaml" in done.out


def test_many_items_that_did_the_same_take_one_line(baton):
    body = "inputs: { n: [number] }\nsteps: [{ id: a, for_each: inputs.n, command: exit 1 }]"
    repos.seeded_repo(baton.repo, workflow(body))
    baton.run("--input", f"n={list(range(25))}")
    case = written(baton)[2]
    assert case["assume"] == {"a": "failed"} and "length(steps.a.items) == 25" in case["expect"]


def test_a_rerun_gives_the_steps_that_it_kept_too(baton):
    body = """
        steps:
          - id: w
            workspace: new
            workflow:
              steps:
                - { id: a, command: echo 3 > $BATON_OUTPUT, output: number }
                - { id: edit, needs: a, workspace: continue, command: touch new }
          - { id: b, needs: w, if: "steps.w.changes.commits[0]", command: exit 1 }
    """
    repos.seeded_repo(baton.repo, workflow(body))
    assert baton.run().status == 1
    write(baton.repo, workflow(body.replace("exit 1", "exit 0")))
    assert baton("rerun", "last").status == 0
    data, _, case = written(baton)
    assert (data["notes"][1:], case["assume"]) == ([], {"w.a": {"outputs": 3}})
    assert "steps.b.outcome == 'success'" in case["expect"]


def test_from_takes_no_selection_and_needs_a_run(baton):
    assert baton("test", "--from", "last", "flow", "--json").error["code"] == "invalid_usage"
    assert baton("test", "--from", "last", "--json").error["code"] == "run_not_found"
    assert not (baton.repo / ".baton").exists()


@pytest.mark.parametrize("name", ["store", "run-ref-claimed"])
def test_a_run_that_release_1_0_stored(opened, name):  # noqa: F811
    fixture = opened(name)
    assert "run.status == 'waiting'" in written(fixture.baton, fixture.run)[2]["expect"]
    assert fixture.finish().status == 0
    assert "run.status == 'succeeded'" in written(fixture.baton, fixture.run)[2]["expect"]


@on_gitlab
def test_a_ci_run_that_follows_its_pull_request_from_a_laptop(following):  # noqa: F811
    project = following(flow("{for: [feedback]}"))
    project.start()
    project.say("/baton rename it")
    project.go_on()
    data, _, case = written(project.laptop, project.run)
    assert data["notes"][1:] == [] and "rename it" in str(case["assume"])
    assert any(each.endswith(".deliver.kind == 'pr'") for each in case["expect"])

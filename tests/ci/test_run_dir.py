"""The run folder passes from job to job in the handoff."""

import json
import shutil
import signal

import pytest

from runner.store.handoff import read_handoff
from runner.store.handoff_writer import HandoffWriter
from tests.rigs.baton import wait_until

TWO_JOBS = """
steps:
  - id: make
    command: |
      mark make; cd "$BATON_RUN_DIR"; mkdir -p empty bin; echo old > gone; ln -sf /etc/hostname link
      printf '#!/bin/sh\\necho plain-content' > bin/tool; chmod +x bin/tool
  - id: name
    needs: make
    command: rm "$BATON_RUN_DIR/gone"; echo "{\\"tool\\":\\"$BATON_RUN_DIR/bin/tool\\"}"
  - {id: other, needs: name, requires: {labels: [late]}, command: mark other}
  - id: use
    needs: [name, other]
    requires: {labels: [late]}
    env: {TOOL: "{{ steps.name.outputs.tool }}"}
    command: cd "$BATON_RUN_DIR"; mark $($TOOL) *
"""


def content_of(state):
    return b"".join(path.read_bytes() for path in state.rglob("*") if path.is_file())


@pytest.mark.parametrize("env", [{}, {"BATON_STATE_KEY": "a long random passphrase"}])
def test_a_later_job_with_another_home_gets_the_files_and_their_paths(pipeline, env):
    ci = pipeline(TWO_JOBS)
    first = ci.job("first", **env)
    assert "Other machines will not get link" in first.run("flow", "--handoff").err
    assert (b"plain-content" in content_of(first.state)) == (not env)
    shutil.rmtree(first.home)

    done = ci.job("second", given=[first], **env).run("--labels", "late")
    assert done.status == 0, done.err
    assert ci.marks == ["make", "other", "plain-content bin empty"]


def test_a_laptop_gets_the_files_from_a_handoff(pipeline):
    ci = pipeline(TWO_JOBS)
    first = ci.job("first")
    run = first.run("flow", "--handoff").data["run"]
    done = ci.laptop()("resume", run, "--from", first.state, "--labels", "late")
    assert (done.status, ci.marks[-1]) == (0, "plain-content bin empty")


@pytest.mark.parametrize("mend", ["handoff", "writer"])
def test_with_only_the_run_ref_a_step_that_uses_the_folder_fails_until_mended(pipeline, mend):
    ci = pipeline(TWO_JOBS)
    first = ci.job("first")
    run = first.run("flow", "--handoff").data["run"]
    laptop = ci.laptop()
    done = laptop("resume", run, "--labels", "late", "--json")

    assert "The run folder lacks bin/tool" in done.err
    assert (ci.marks, done.steps["use"]["code"]) == (
        ["make", "other"],
        "missing_artifact",
    )
    assert f"`baton retry {run} 'make'`" in done.steps["use"]["message"]
    assert laptop("retry", run, *["make"] * (mend == "writer"), "--json").status == 0
    given = ["--from", first.state] * (mend == "handoff")
    done = laptop("resume", run, "--labels", "late", *given)
    assert done.status == 0, done.err
    assert ci.marks[-1].startswith("plain-content bin empty")


def test_a_killed_jobs_handoff_has_the_files_of_its_finished_steps_only(pipeline):
    ci = pipeline("""
        steps:
          - {id: a, command: 'mark a; echo 1 > "$BATON_RUN_DIR/log"'}
          - {id: b, needs: a, command: 'echo 2 >> "$BATON_RUN_DIR/log"; hold b'}
          - {id: c, needs: b, command: 'mark $(cat "$BATON_RUN_DIR/log")'}
    """)
    first = ci.job("work")
    process = first.start("flow", "--no-checkpoint", until="b")
    wait_until(lambda: any("run_files" in line for line in read_handoff(first.state, None).lines()))
    process.signal(signal.SIGKILL)
    process.finish()
    ci.release("b")
    second = ci.job("work", given=[first], attempt=2)
    assert second.run("flow", "--no-checkpoint").status == 0
    assert ci.marks == ["a", "1 2"]


def test_a_later_job_drops_the_versions_that_were_replaced(pipeline):
    ci = pipeline("""
        steps:
          - {id: a, command: 'printf "%s-version" first > "$BATON_RUN_DIR/f"'}
          - {id: b, needs: a, command: 'printf "%s-version" second > "$BATON_RUN_DIR/f"'}
          - {id: c, needs: b, requires: {labels: [never]}, command: "true"}
    """)
    first = ci.job("first")
    first.run("flow", "--handoff")
    second = ci.job("second", given=[first])
    second.run("--handoff")
    assert b"second-version" in content_of(second.state)
    assert b"first-version" not in content_of(second.state)


@pytest.mark.parametrize("name", ["$N", "all"])
def test_shards_folders_merge_and_a_file_that_they_share_is_not_passed_off(pipeline, name):
    ci = pipeline(f"""
        steps:
          - id: plan
            command: cd "$BATON_RUN_DIR"; mkdir out; echo 10 > base; touch old; echo '[1, 2, 3]'
          - id: each
            needs: plan
            for_each: steps.plan.outputs
            env: {{N: "{{{{ item }}}}"}}
            command: |
              cd "$BATON_RUN_DIR"; echo $((N + $(cat base))) >> out/{name}
              test $N != 2 || rm old
          - {{id: sum, needs: each, command: 'cd "$BATON_RUN_DIR"; mark * $(cat out/*)'}}
    """)
    scatter = ci.job("scatter")
    scatter.run("flow", "--scatter", "--shards", 2)
    shards = [ci.job(f"shard-{index}", given=[scatter]) for index in range(2)]
    for job, share in zip(shards, json.loads(scatter.outputs["shards"]), strict=True):
        assert job.run("--shard", share).status == 0
    merge = ci.job("merge", given=shards[::-1])
    done = merge.run()

    if name == "$N":
        assert (done.status, ci.marks) == (0, ["base out 11 12 13"])
    else:
        assert "Several shards wrote one file" in done.steps["sum"]["message"]
        versions = merge.home.glob("baton/repos/*/runs/*/run-dir/out/all.shard-*")
        assert sorted("".join(each.read_text() for each in versions).split()) == ["11", "12", "13"]


def test_a_handoff_that_names_a_path_outside_the_folder_is_refused(pipeline, tmp_path):
    ci = pipeline(TWO_JOBS)
    first = ci.job("first")
    first.run("flow", "--handoff", "--no-checkpoint")
    handoff = read_handoff(first.state, None)
    lines = [each.replace('"path":"bin/tool"', '"path":"../tool"') for each in handoff.lines()]
    HandoffWriter(tmp_path / "forged", handoff.run, handoff.writer, None, None).update(
        lines, bundle=None
    )
    done = ci.job("second", given=[tmp_path / "forged"]).run("--labels", "late", "--no-checkpoint")
    assert done.error["code"] == "handoff_untrusted"
    assert "outside the run folder" in done.error["message"]

"""A shard delivers and is lost. Its items run again, and their work still lands only once."""

import pytest

from tests.rigs.repos import commit, git

BODY = """
    inputs: {names: [string]}
    steps:
      - {id: first, workspace: new, command: echo 1 > first, deliver: KIND}
      - id: each
        needs: first
        for_each: inputs.names
        workspace: new
        env: {NAME: "{{ item }}"}
        command: echo "$NAME" > "$NAME"
        deliver: push
      - id: edit
        needs: each
        workspace: new
        command: echo more | tee -a x y
        deliver: push
"""


@pytest.mark.parametrize("kind", ["push", "pr"])
def test_repeated_work_moves_no_target_and_a_later_step_can_edit_it(pipeline, kind):
    ci = pipeline(BODY.replace("KIND", kind))
    git(ci.origin, "config", "core.logAllRefUpdates", "true")
    scatter = ci.job("scatter")
    assert scatter.run("flow", "--scatter", "--input", 'names=["x", "y"]').status == 0
    shard = ci.job("shard", given=[scatter], GIT_COMMITTER_DATE="1800000000 +0000")
    assert shard.run("--shard", "1/1").status == 0
    done = ci.job("merge", given=[scatter]).run()
    assert done.status == 0, done.err
    target = done.steps["edit"]["delivery"]["branch"]
    assert git(ci.origin, "show", f"{target}:x", f"{target}:y").split() == [
        "x",
        "more",
        "y",
        "more",
    ]
    trees = git(ci.origin, "log", "--walk-reflogs", "--format=%T", target).split()
    assert len(trees) == len(set(trees)) == 4


def test_repeated_work_counts_as_delivered_after_someone_else_has_pushed(pipeline):
    ci = pipeline(BODY.replace("KIND", "push").partition("      - id: edit")[0])
    scatter = ci.job("scatter")
    scatter.run("flow", "--scatter", "--input", 'names=["x"]')
    ci.job("shard", given=[scatter], GIT_COMMITTER_DATE="1800000000 +0000").run("--shard", "1/1")
    theirs = commit(person := ci.laptop().repo, {"other": ""})
    git(person, "push", "--quiet")
    done = ci.job("merge", given=[scatter]).run()
    assert (done.status, ci.refs()["heads/main"]) == (0, theirs), done.err


def test_nor_does_it_move_a_target_that_stands_at_the_lost_shards_own_commit(pipeline):
    ci = pipeline(BODY.replace("KIND", "push").replace("tee -a x y", "tee -a x"))
    git(ci.origin, "config", "core.logAllRefUpdates", "true")
    scatter = ci.job("scatter")
    assert scatter.run("flow", "--scatter", "--input", 'names=["x"]').status == 0
    shard = ci.job("shard", given=[scatter], GIT_COMMITTER_DATE="1800000000 +0000")
    assert shard.run("--shard", "1/1").status == 0
    assert ci.job("merge", given=[scatter]).run().status == 0
    assert git(ci.origin, "show", "main:x").split() == ["x", "more"]
    trees = git(ci.origin, "log", "--walk-reflogs", "--format=%T", "main").split()
    assert len(trees) == len(set(trees)) == 3

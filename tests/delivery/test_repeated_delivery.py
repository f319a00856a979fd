"""When a shard is lost after delivering, its items run again but their work lands only once."""

import json

import pytest

from tests.ci.forges import push_by_hand
from tests.rigs.repos import git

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
        command: echo more | tee -a FILES
        deliver: push
"""


# With one item, the target stands at the lost shard's own commit.
@pytest.mark.parametrize(
    ("kind", "names", "moves"), [("push", ["x", "y"], 4), ("pr", ["x", "y"], 4), ("push", ["x"], 3)]
)
def test_repeated_delivery_lands_once_and_allows_later_edits(pipeline, kind, names, moves):
    ci = pipeline(BODY.replace("KIND", kind).replace("FILES", " ".join(names)))
    git(ci.origin, "config", "core.logAllRefUpdates", "true")
    scatter = ci.job("scatter")
    assert scatter.run("flow", "--scatter", "--input", f"names={json.dumps(names)}").status == 0
    shard = ci.job("shard", given=[scatter], GIT_COMMITTER_DATE="1800000000 +0000")
    assert shard.run("--shard", "1/1").status == 0
    done = ci.job("merge", given=[scatter]).run()
    assert done.status == 0, done.err
    target = done.steps["edit"]["delivery"]["branch"]
    assert target == "main" or kind == "pr"
    for name in names:
        assert git(ci.origin, "show", f"{target}:{name}").split() == [name, "more"]
    trees = git(ci.origin, "log", "--walk-reflogs", "--format=%T", target).split()
    assert len(trees) == len(set(trees)) == moves


def test_repeated_delivery_succeeds_after_someone_else_pushes(pipeline):
    ci = pipeline(BODY.replace("KIND", "push").partition("      - id: edit")[0])
    scatter = ci.job("scatter")
    scatter.run("flow", "--scatter", "--input", 'names=["x"]')
    ci.job("shard", given=[scatter], GIT_COMMITTER_DATE="1800000000 +0000").run("--shard", "1/1")
    theirs = push_by_hand(ci, "main", {"other": ""})
    done = ci.job("merge", given=[scatter]).run()
    assert (done.status, ci.refs()["heads/main"]) == (0, theirs), done.err

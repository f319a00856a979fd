"""The run that every trial drives, and the ways in which its drivers share it."""

from typing import NamedTuple

# Commands append, so work that is done twice, or on top of half of itself, shows in a tree. Not so
# the prompt, which may go on from its own edits, or an ignored file, which Baton leaves alone.
WORKFLOW = """
outputs: {files: steps.join.outputs.files}
setup: {command: '. "$RIG"; put one .deps; pause; put two .ready'}
steps:
  - id: plan
    command: . "$RIG"; begin; pause; echo '{"items":["a","b"]}'
  - id: left
    needs: [plan]
    workspace: new
    artifacts: [.built]
    command: |
      . "$RIG"; begin; put first left.txt; try git add left.txt; try git commit -qm Left
      pause; put second left.txt; try write built .built; echo done
  - id: right
    needs: [plan]
    workspace: new
    prompt: Write the right side.
  - id: grow
    needs: [left, right]
    workspace: new
    workflow:
      steps:
        - id: edit
          workspace: continue
          command: |
            . "$RIG"; begin; put more grown.txt; pause; echo "{\\"lines\\":$(wc -l < grown.txt)}"
          loop: {back_to: edit, max_iterations: 3, while: steps.edit.outputs.lines < 2}
  - id: each
    needs: [plan, grow]
    for_each: steps.plan.outputs.items
    workspace: new
    env: {ITEM: "{{ item }}"}
    command: . "$RIG"; begin; put "$ITEM" "$ITEM.txt"; pause; echo done
  - id: join
    needs: [each, left]
    workspace: read-only
    command: |
      . "$RIG"; begin; pause
      echo "{\\"files\\":\\"$(echo $(cat *.txt .ready "$BATON_ARTIFACTS/left/.built"))\\"}"
"""
FILES = {
    ".gitignore": ".deps\n.ready\n.built\n",
    "README.md": "A project.\n",
    ".baton/config.yaml": """
tools: {default: mine}
custom_tools:
  mine:
    command: |
      . "$RIG"; begin; try write right right.txt; put said "$BATON_SESSION_DIR/chat"; pause
      put '{"outputs": {"side": "right"}, "tokens": 7, "session": "s1"}' "$BATON_RESULT"
""",
}
ANSWER = {"files": "a b more more first second right two built"}

# The steps of one stage need all of those before it.
STAGES = (("plan",), ("left", "right"), ("grow.edit",), ("each[0]", "each[1]"), ("join",))

# A step whose own write fails has really failed. These make room instead, so that every failure
# that a trial finds is Baton's. A step that has outlived its driver stays until it is stopped.
LIBRARY = """
begin() { echo "$DRIVER $BATON_STEP $BATON_PASS" >> "$STAGE/marks"; }
try() { "$@" 2>/dev/null || { mount -o remount,size=64m,nr_inodes=64k "$DISK"; "$@"; }; }
write() { echo "$1" > "$2"; }
append() { echo "$1" >> "$2"; }
put() { try append "$@"; }
pause() { test ! -e "$STAGE/dead.$DRIVER" || exec sleep 1000; }
"""


class Turn(NamedTuple):
    """One command of a pipeline, which is given again until it has done its part."""

    name: str
    arguments: tuple[str, ...]


# Built files travel only in a handoff, so they are made by a job that leaves nothing else.
_BUILD = Turn("build", ("flow", "--no-push", "--handoff", "--only", "plan,left"))

SHAPES = {
    "local": (Turn("laptop", ("--push",)),),
    "jobs": (
        _BUILD,
        Turn("grow", ("--handoff", "--only", "right,grow.*")),
        Turn("finish", ()),
    ),
    "shards": (
        _BUILD,
        Turn("scatter", ("--scatter",)),
        Turn("shard1", ("--shard", "1/2")),
        Turn("shard2", ("--shard", "2/2")),
        Turn("merge", ()),
    ),
}

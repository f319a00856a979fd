"""The workflow that every crash trial runs, and how it is split among jobs."""

from typing import NamedTuple

from tests.crash.features import Features

# Commands append, so that repeated or half-repeated work shows in the tree. The exceptions are the
# prompt, which may resume from its own edits, and ignored files, which Baton does not reset.
_WORKFLOW = """
inputs: {word: string}
defaults: {inputs: {word: tidy}}
outputs: {files: steps.join.outputs.files, word: steps.tell.outputs.word}
setup: {command: '. "$RIG"; put one .deps; pause; put two .ready'}
steps:
  - id: plan
    command: . "$RIG"; begin; note; pause; note; echo "$PRIVATE" >&2; echo '{"items":["a","b"]}'
  - id: left
    needs: [plan]
    workspace: new
    artifacts: [.built]
    command: |
      . "$RIG"; begin; put first left.txt; try git add left.txt; try git commit -qm Left
      pause; put second left.txt; try write "$PRIVATE" .built; echo done
  - id: right
    needs: [plan]
    workspace: new
    prompt: Write the right side.
  - id: grow
    needs: [left, right]
    workspace: new
    # deliver grow
    workflow:
      steps:
        - id: edit
          # deliver edit
          workspace: continue
          command: |
            . "$RIG"; begin; put more grown.txt; pause; echo "{\\"lines\\":$(wc -l < grown.txt)}"
          loop: {back_to: edit, max_iterations: 3, while: steps.edit.outputs.lines < 2}
        - id: last
          needs: [edit]
          workspace: continue
          command: . "$RIG"; begin; note; put last grown.txt; pause; note; echo done
  - id: each
    needs: [plan, grow]
    for_each: steps.plan.outputs.items
    workspace: new
    # deliver each
    env: {ITEM: "{{ item }}"}
    command: . "$RIG"; begin; put "$ITEM" "$ITEM.txt"; pause; echo done
  - id: join
    needs: [each, left]
    workspace: read-only
    command: |
      . "$RIG"; begin; pause; look
      echo "{\\"files\\":\\"$(echo $(cat *.txt .ready "$BATON_ARTIFACTS/left/.built"))\\"}"
finally:
  - id: sweep
    env: {WORD: "{{ inputs.word }}"}
    command: . "$RIG"; begin; pause; look; echo "{\\"word\\":\\"$WORD\\"}"
  - id: tell
    needs: [sweep]
    env: {SWEPT: "{{ steps.sweep.outputs }}"}
    command: . "$RIG"; begin; pause; echo "$SWEPT"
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
# Appears in an output, a log and an artifact, but in no commit.
PRIVATE = "confidential"
ANSWER = {"files": f"a b more more last first second right two {PRIVATE}", "word": "tidy"}
BUILDER = ("left", 1)
# These steps run alone, and each leaves a file of its own name in the run folder.
NOTE = "scribbled"
NOTES = {step: f"{NOTE}:{step}\n" * 2 for step in ("plan", "grow.last")}

# The items push to wherever `grow` was delivered: main, or its pull request.
_DELIVERIES = {
    "push": {"grow": "push", "each": "push"},
    "request": {"grow": "pr", "each": "push"},
    "inner request": {"edit": "pr", "grow": "pr", "each": "push"},
}
TARGETS = {
    "push": "main",
    "request": "baton/RUN/grow/p1",
    "inner request": "baton/RUN/grow.edit/p1",
}

# The steps of a stage depend on all earlier stages.
STAGES = (
    ("plan",),
    ("left", "right"),
    ("grow.edit",),
    ("grow.last",),
    ("each[0]", "each[1]"),
    ("join",),
    ("finally.sweep",),
    ("finally.tell",),
)

# Shell functions for the steps. `try` frees disk space and retries, so that any failure in a trial
# is Baton's and not the step's. `pause` keeps a step that outlives its driver running until killed.
# Only these functions name the run folder: a step that did would fail if a file there was lost.
LIBRARY = f"PRIVATE={PRIVATE} NOTE={NOTE} NOTED='{' '.join(NOTES)}'"
LIBRARY += """
begin() { echo "$DRIVER $BATON_STEP $BATON_PASS" >> "$STAGE/marks"; }
try() { "$@" 2>/dev/null || { mount -o remount,size=64m,nr_inodes=64k "$DISK"; "$@"; }; }
write() { echo "$1" > "$2"; }
append() { echo "$1" >> "$2"; }
put() { try append "$@"; }
note() { put "$NOTE:$BATON_STEP" "$BATON_RUN_DIR/$BATON_STEP"; }
look() { for name in $NOTED; do
           echo $DRIVER $name $(cat "$BATON_RUN_DIR/$name" 2>/dev/null) >> "$STAGE/looks"; done; }
git() { test "$1" = "${FATAL_GIT-}" && { prlimit --core=0 --fsize=0: git "$@"; eval "$DIE"; pause; }
        command git "$@"; }
pause() { test ! -e "$STAGE/dead.$DRIVER" || exec sleep 1000; }
"""


class Turn(NamedTuple):
    """One job or local command of a trial. It is repeated until it has done its part of the run."""

    name: str
    arguments: tuple[str, ...]


def workflow(delivery: str | None) -> str:
    text = _WORKFLOW
    for step, kind in _DELIVERIES.get(delivery, {}).items():
        text = text.replace(f"# deliver {step}", f"deliver: {kind}")
    return text


def turns(features: Features) -> list[Turn]:
    if features.setup.shape == "local":
        return [Turn("laptop", ("--push",))]
    # If the build's report is on the run ref, its artifacts can be lost while the report survives.
    no_push = ["--no-push"] * (features.built_files_lost != "with a runner")
    build = Turn("build", ("flow", *no_push, "--handoff", "--only", "plan,left"))
    if features.setup.shape == "jobs":
        return [build, Turn("grow", ("--handoff", "--only", "right,grow.edit")), Turn("finish", ())]
    shards = (Turn(f"shard{number}", ("--shard", f"{number}/2")) for number in (1, 2))
    return [build, Turn("scatter", ("--scatter",)), *shards, Turn("merge", ())]

"""A scorer, and two custom tools. `worker` runs its prompt's first line as a command.

`judge` prints its prompt, runs the rubric's line that starts with "RUN ", and answers "good", or
else the name of its model.
"""

from textwrap import dedent

WORKER = """#!/bin/sh
sh -ec "$(head -n 1)" && echo '{"outputs": {"said": "done"}, "tokens": 7}' > "$BATON_RESULT"
"""
JUDGE = """#!/bin/sh
prompt=$(cat); printf '%s\\n' "$prompt"
result='{"outputs": {"reason": "It is fine.", "label": "good"}, "tokens": 40,
  "usage": {"cost_usd": 0.25, "model": "wise-1"}}'
test -z "$BATON_MODEL" || result=$(echo "$result" | sed "s/good/$BATON_MODEL/")
eval "$(printf '%s\\n' "$prompt" | sed -n 's/^RUN //p' | head -n 1)"
echo "$result" > "$BATON_RESULT"
"""
CONFIG = """
tools: {default: worker}
custom_tools:
  worker: {command: sh worker.sh, tokens: true}
  judge: {command: sh judge.sh, tokens: true}
"""
LABELS = """\
labels:
  - {value: good, score: 1, description: It does the job.}
  - {value: weak, score: 0.5}
  - {value: bad, score: 0}
passingScore: 1
"""


def scorer(keys="", run=None, name="quality", *, sandboxed=False, tool="judge"):
    """Outside the sandbox, a judge or a check can `mark` and `hold`."""
    keys = dedent(keys).strip() + f"\ntool: {tool}" + "\nisolation: worktree" * (not sandboxed)
    keys += "\nsamplingRate: 100" * ("samplingRate" not in keys)
    rubric = "Is it good work?\n" + f"RUN {run}\n" * bool(run)
    path = f".baton/scorers/{name}" + ".md" * (not name.endswith(".md"))
    return {path: f"---\n{LABELS}{keys}\n---\n{rubric}"}


FILES = {"worker.sh": WORKER, "judge.sh": JUDGE, ".baton/config.yaml": CONFIG} | scorer()
FIX = "steps: [{id: fix, workspace: new, prompt: echo fixed > a.txt, scorers: [quality]}]\n"


def results(step):
    """Return each scorer's label, or its code, for a step of a summary."""
    return {each["scorer"]: each.get("label") or each["code"] for each in step["scores"]}

"""Create runs whose files 1.0 accepted and later releases reject. Run it in 1.0: see README.md."""

import sys
from pathlib import Path

from tests.formats import make
from tests.rigs.jobs import Ci

WORKFLOW = r"""
inputs: {bug: string}
setup: {command: "true", watch: ['lock\files']}
steps:
  - {id: edit, workspace: new, command: echo edited > edited.txt}
  - {id: gate, needs: edit, approve: "Go on with ${{ inputs.bug }}?"}
  - id: braces
    needs: gate
    env:
      TEXT: '${{ inputs.bug }} {{ input.bug }} {{ bug }} {{ run.id }} C:\{{ inputs.bug }} \{{ x }}'
    command: |
      printf '%s\n' "$TEXT" '{{ run.id }} \{{ input.bug }}' |
        sed 's/\\/|/g' | tr '\n' ' ' | sed 's/.*/"&"/'
  - id: ask
    needs: gate
    workspace: checkout
    agent: reveiwer
    model: "{{ inputs.bug }}"
    prompt: Fix ${{ inputs.bug }}.
  - {id: review, needs: gate, workspace: checkout, agent: reviewer, prompt: Review.}
  - {id: list, needs: gate, command: "echo [1]"}
  - {id: each, needs: [edit, list], for_each: steps.list.outputs, workspace: new, command: touch x}
  - id: test
    needs: [edit, each]
    command: test -e edited.txt && echo '"sees the work"' || echo '"sees the checkout"'
  - {id: build, needs: gate, workspace: new, artifacts: ["a[b"], command: "touch 'a[b'"}
"""
FILES = {
    "README.md": "A project.\n",
    ".baton/agents/reviewer.md": "Mind {{ inputs.bug }}.\n",
    ".baton/config.yml": "tools: {default: codex}\n",
    ".baton/env/secrets.yml": "secrets: [{key: LICENCE}]\n",
    ".baton/workflows/flow/WORKFLOW.yaml": "schemaVersion: v1alpha1\n",
    ".baton/config.yaml": """
protected: ["!docs"]
tools: {default: mine}
custom_tools:
  mine:
    command: |
      echo "{\\"outputs\\": \\"$BATON_MODEL $(echo $(cat))\\"}" > "$BATON_RESULT"
""",
}
START = ("flow", "--input", "bug=totals")


def store(ci: Ci, into: Path) -> str:
    laptop = ci.laptop()
    run = laptop("run", *START, "--json").data["run"]
    make.copy_home(laptop, into)
    return run


def handoff(ci: Ci, into: Path) -> str:
    job = ci.job()
    done = job.run(*START, "--no-push", "--handoff")
    make.copy_state(job, into)
    return done.data["run"]


def run_ref(ci: Ci, into: Path) -> str:
    return ci.job().run(*START, "--park").data["run"]


def outputs(fixture) -> dict:
    """Finish the run, and return each step's outputs."""
    done = fixture.finish()
    assert done.status == 0, done
    return {path: step["outputs"] for path, step in done.steps.items()}


if __name__ == "__main__":
    makers = {"store": store, "handoff": handoff, "run-ref": run_ref}
    make.main(Path(sys.argv[1]).resolve(), make.Samples(WORKFLOW, FILES, makers, outputs))

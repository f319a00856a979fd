"""The history, and so the run ref, holds only the logs that an expression reads."""

import pytest

from tests.engine.harness import Harness

STEPS = """
steps:
  - {id: a, command: cat build.log}
  - {id: group, needs: a, workflow: {steps: [{id: x, command: x}, {id: y, needs: x, command: x}]}}
  - {id: call, needs: group, workflow: child}
  - {id: last, needs: call, %s}
"""


@pytest.mark.parametrize(
    ("last", "kept"),
    [
        ("command: cat steps.a.log", []),
        ("prompt: '{{ steps.a.outputs.log }} and steps.a.log'", []),
        ("prompt: '{{ steps.a.log }}'", ["a"]),
        ("prompt_file: prompts/why.md", ["a"]),
        ("command: x, if: steps.a.log != null", ["a"]),
        ("command: x, env: {L: '{{ steps.group.log }}'}", ["group.x", "group.y"]),
        ("command: x, env: {L: '{{ steps.call.log }}'}", ["call.a"]),
        ("workflow: {steps: [{id: z, prompt: '{{ steps.a.log }}'}]}", ["a"]),
        (
            "workflow: {outputs: {o: steps.z.log}, steps: [{id: z, command: x}]}",
            ["last.z"],
        ),
    ],
)
def test_history_stores_only_the_logs_that_an_expression_reads(last, kept):
    files = {"prompts/why.md": "Why? {{ steps.a.log }}"}
    harness = Harness(STEPS % last, files=files, child="[{id: a, command: x}]")
    harness.play(log="printed")
    assert [node.path for node in harness.run.root.descendants() if node.log] == kept

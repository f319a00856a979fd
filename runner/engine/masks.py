"""Keeping a mask from reaching a command in place of an output's value."""

from runner.engine.messages import Failure
from runner.engine.node import Node
from runner.engine.run import Run
from runner.engine.scope import NodeScope
from runner.engine.transitions import failure
from runner.errors import Code
from runner.language.templates import Placeholder
from runner.language.values import Json, to_text


class _WithoutLogs(NodeScope):
    """A mask in a log is part of the log, and stands in for nothing."""

    def step(self, step_id: str, field: str) -> Json:
        return None if field == "log" else super().step(step_id, field)


def masked_input(run: Run, node: Node) -> Failure | None:
    """The failure of a command whose `env` reads a value that masking has altered."""
    if not run.masked_keys:
        return None
    reads = _WithoutLogs(run, node)
    for name, template in node.step.env.items():
        for placeholder in (part for part in template.parts if isinstance(part, Placeholder)):
            text = to_text(placeholder.expression.evaluate(reads))
            for key in sorted(run.masked_keys):
                if f"<REDACTED:{key}>" in text:
                    message = (
                        f"Its `env` would set {name} to a mask: {placeholder.written} held the "
                        "secret "
                        f"{key}, and a run stores no secret. Keep the secret out of that output. "
                        "A step that needs it must list it under `requires.env`, or fetch it."
                    )
                    return failure(Code.MASKED_OUTPUT, message)
    return None

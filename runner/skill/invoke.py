"""What a coding agent's session may do: `invoke`, and no answer to a required gate.

A session is known by its variables. So this stops an agent's mistakes, and not one that hides them.
"""

from collections.abc import Mapping
from typing import NamedTuple

from runner.agents.registry import session_of
from runner.driver.step_variables import attendance
from runner.engine.run import Run
from runner.errors import BatonError, Code
from runner.language.definition import Definitions


class Caller(NamedTuple):
    """Whoever gave the command."""

    sign: str | None  # what shows that it is an agent; None for a person or a script
    is_attended: bool = True

    @classmethod
    def of(cls, env: Mapping[str, str], *, otherwise: str | None = None) -> "Caller":
        """`otherwise` is the sign of a command that only agents use."""
        session = session_of(env)
        sign = f"{session.variable} is set" if session else otherwise
        return cls(sign, attendance(env) == "attended")

    def check_invoke(self, definitions: Definitions, *, confirmed: bool) -> None:
        """Raise unless the caller may start or continue the workflow. Its children have no say."""
        name = definitions.name
        invoke = definitions.workflows[name].invoke
        if not self.sign or invoke in (None, "allow"):
            return
        rule = f'The workflow "{name}" says `invoke: {invoke}`, and {self._who}.'
        if invoke == "deny":
            fix = "Ask the user to run it in a terminal of their own."
            raise BatonError(Code.INVOKE_DENIED, f"{rule} {fix}")
        if not self.is_attended:
            fix = "It is unattended, so nobody can confirm. A person has to run it."
            raise BatonError(Code.UNATTENDED_DENIED, f"{rule} {fix}")
        if not confirmed:
            fix = "Ask the user whether to run it. If they agree, repeat this with --confirmed."
            raise BatonError(Code.CONFIRM_NEEDED, f"{rule} {fix}")

    def check_answer(self, run: Run, step: str | None) -> None:
        """Raise if the caller is an agent, and the step is a required gate."""
        gate = run.latest.get(step) if step else None
        if self.sign and gate and gate.is_required_gate:
            raise BatonError(Code.AGENT_IN_PATH, self.refusal_at(gate.path))

    def refusal_at(self, step: str) -> str:
        return (
            f'Only a person may answer the required gate "{step}", and {self._who}. Ask the user '
            "to run `baton respond` in a terminal of their own."
        )

    @property
    def _who(self) -> str:
        return f"this is a coding agent's session ({self.sign})"

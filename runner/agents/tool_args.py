"""Add the project's `tool_args` to the arguments that Baton gives a tool."""

from collections.abc import Collection

from runner.agents.tool import PromptJob
from runner.errors import BatonError, Code


def with_tool_args(job: PromptJob, own: list[str], repeatable: Collection[str] = ()) -> list[str]:
    """Put them before `own`, whose first option ends any list of values that they begin.

    An option that both have is refused, since the tool would drop one of the two.
    """
    given = job.lease.get("toolArgs", [])
    taken = {each.partition("=")[0] for each in own if each.startswith("--")} | {"--"}
    if job.lease.get("model"):  # Some tools get it in a file, which an option would outrank.
        taken |= {"--model", "-m"}
    for option in (each.partition("=")[0] for each in given):
        if option in taken and option not in repeatable:
            raise BatonError(
                Code.TOOL_FAILED,
                f"`tool_args.{job.lease['tool']}` in config.yaml has {option}, which Baton sets "
                "itself for this step. Remove it there, and start a new run.",
            )
    return [*given, *own]

"""Keep a model that a template gave from sending the project to a provider that nobody chose."""

from collections.abc import Mapping

from runner.agents.registry import tool_info
from runner.errors import BatonError, Code
from runner.language.definition import CustomTool


def check_provider(
    tool: str, env: Mapping[str, str], custom_tools: Mapping[str, CustomTool], model: str | None
) -> None:
    """Some tools take the provider from the model's name, and some providers need no key."""
    chosen = tool_info(tool, env, custom_tools).endpoints
    for host, port in tool_info(tool, env, custom_tools, model).endpoints:
        if (host, port) not in chosen:
            raise BatonError(
                Code.MODEL_UNAVAILABLE,
                f'Its `model` was filled in as "{model}", which {tool} would ask of {host}, and '
                "this job has no key or login for that. Give it one, or let the template name an "
                "alias for that model.",
            )

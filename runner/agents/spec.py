"""The description of a built-in agent that is available without importing its code."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, cast

if TYPE_CHECKING:
    from runner.agents.builtin import BuiltInTool


class Setting(NamedTuple):
    """Something in a project's files that configures one tool."""

    file: str  # From the project's root.
    key: str  # Such as "permissions.deny", or empty for the whole file.
    # Why it is off even in a step of its own tool, and how to turn it on. Empty if it is on there.
    off: str = ""
    # Set if it guards the project. It is named in another tool's step, unless that has its own.
    guard: Literal["", "hooks", "deny rules"] = ""
    servers: tuple[str, ...] = ()  # The MCP servers that it defines, which Baton does not read.
    is_unreadable: bool = False  # So it may hold anything.


class ToolSpec(NamedTuple):
    name: str  # Its name in workflows, and its executable.
    package: str  # Its npm package.
    version: str  # The version that Baton installs and is tested with.
    tool_class: str  # "module:Class"
    # Files and folders that it loads automatically, at any depth. They are protected paths.
    config_paths: tuple[str, ...] = ()
    # A regex for the variables that configure its model endpoint. They may contain a password.
    setting_variables: str = ""
    temp_variables: tuple[str, ...] = ()  # The variables that it reads instead of TMPDIR.
    install_note: str = ""  # For the manual: what it needs besides its package.
    key_variable: str = ""  # The secret that a generated pipeline gives it to log in with.
    key_follows_model: bool = False  # If a step names a model, that model's vendor decides the key.
    limits_tools: bool = False  # It enforces a lease's `allowedTools` and `deniedTools`.
    limits_reads: bool = True  # Also their patterns for the paths that it may read.
    # "module:function". Given a project's root as a Path, it yields a Setting for each of this
    # tool's settings there that a step may leave off.
    survey: str = ""
    # Likewise. It returns the project's rules that deny MCP tools, which hold in every tool.
    mcp_denials: str = ""
    # What it sets for its shell commands, and a person's terminal lacks. Any one shows a session.
    session_variables: tuple[str, ...] = ()
    skills_folder: str = ""  # Where it finds a project's skills, from the project's root.
    # For a skill: how it gets to run Baton, and to work in a worktree, outside the project.
    access_note: str = ""

    def settings_in(self, root: Path) -> list[Setting]:
        return _listed(self.survey, root)

    def mcp_denials_in(self, root: Path) -> list[str]:
        return _listed(self.mcp_denials, root)

    def load(self) -> "type[BuiltInTool]":
        module, _, name = self.tool_class.partition(":")
        return cast("type[BuiltInTool]", getattr(import_module(module), name))


def _listed(function: str, root: Path) -> list[Any]:
    module, _, name = function.partition(":")
    return list(getattr(import_module(module), name)(root)) if module else []

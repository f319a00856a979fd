"""What the rest of Baton knows about a built-in agent without importing its code."""

from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple, cast

if TYPE_CHECKING:
    from runner.agents.json_events import BuiltIn


class ToolSpec(NamedTuple):
    name: str  # in a workflow, and of its program
    package: str  # on npm
    version: str  # that Baton is tested with, and installs
    tool_class: str  # "module:Class"
    # Files and folders that it loads by itself, at any depth. They are protected paths.
    config_paths: tuple[str, ...] = ()
    # A pattern for the variables that lead it to its model. They may hold a password.
    setting_variables: str = ""
    temp_variables: tuple[str, ...] = ()  # what it reads instead of TMPDIR
    install_note: str = ""  # for the manual: what it needs besides its package

    def load(self) -> "type[BuiltIn]":
        module, _, name = self.tool_class.partition(":")
        return cast("type[BuiltIn]", getattr(import_module(module), name))

"""Reads the configuration files: project, machine, secrets and variables.

The `check_` functions add diagnostics to `found`, and the `read_` functions raise on an error.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from runner.errors import Code
from runner.language.definition import CustomTool, ProjectConfig, Secret
from runner.language.diagnostics import Diagnostic, DiagnosticCode, SourceLocation, raise_errors
from runner.language.folder import Folder, read_file
from runner.language.misplaced_files import has_key, is_named_like, misplaced_files
from runner.language.prices import price_of
from runner.language.template_checks import check_setting
from runner.language.template_typos import unescape
from runner.language.types import as_declared
from runner.language.validation import MACHINE_KEYS, check_globs, validate_map

CONFIG, SECRETS, VARIABLES = "config.yaml", "env/secrets.yaml", "env/env.yaml"
_TOOL_PLACEHOLDERS = ("prompt", "prompt_file", "model", "instructions", "result", "output")


class MachineConfig(NamedTuple):
    max_parallel: int | None = None
    auto_approve: bool = False
    best_effort: bool = False
    tools: Mapping[str, str] = {}
    sandbox: bool = False
    allow_network: bool = True
    allow_env: tuple[str, ...] | None = None  # None allows every secret


def read_machine_config(path: Path, likely_folders: Iterable[Path] = ()) -> MachineConfig:
    """Read the machine's config. Raise if it seems to be misnamed, or in `likely_folders`."""
    entry = read_file(path)
    _refuse_misplaced(path, likely_folders if entry is None else ())
    if entry is None:
        return MachineConfig()
    folder = Folder(str(path.parent), {path.name: entry})
    found: list[Diagnostic] = []
    given, _ = parse_config(folder, path.name, "MachineFile", found)
    raise_errors(Code.INVALID_CONFIG, found)
    allow = given.pop("allow", {})
    secrets = tuple(allow["env"]) if "env" in allow else None
    return MachineConfig(**given, allow_network=allow.get("network", True), allow_env=secrets)


def _refuse_misplaced(expected: Path, others: Iterable[Path]) -> None:
    found: list[Diagnostic] = []
    for folder in (expected.parent, *others):
        names: list[str] = []
        with suppress(OSError):
            names = [each.name for each in folder.iterdir()]
        if "workflows" in names and folder != expected.parent:
            continue  # a project's folder
        for path in (folder / name for name in names if not name.startswith(".")):
            if path != expected and _is_machine_config(path, is_in_home=folder == expected.parent):
                message = f"is not read; this machine's settings go in {expected}"
                SourceLocation(found, str(path)).error(DiagnosticCode.MISPLACED_FILE, message)
    raise_errors(Code.INVALID_CONFIG, found)


def _is_machine_config(path: Path, *, is_in_home: bool) -> bool:
    """Whether a file seems to be a machine config. Outside Baton's home, its keys decide."""
    is_config = is_named_like(path.name, "config")
    if is_in_home and is_config and path.suffix:
        return True
    is_near = is_config or is_named_like(path.name, "settings")
    return is_near and has_key(read_file(path), "|".join(MACHINE_KEYS))


def read_secrets(folder: Folder) -> dict[str, Secret]:
    found: list[Diagnostic] = []
    secrets = check_secrets(folder, found)
    raise_errors(Code.INVALID_CONFIG, found)
    return secrets


def refuse_misplaced_secrets(folder: Folder) -> None:
    found: list[Diagnostic] = []
    for each in misplaced_files(folder):
        if each.belongs_at == SECRETS:
            each.report(folder, found)
    raise_errors(Code.INVALID_CONFIG, found)


def read_variables(folder: Folder) -> dict[str, str]:
    """Read env/env.yaml. It is not pinned, so checks that could break old runs are skipped."""
    found: list[Diagnostic] = []
    variables, _ = _variables(folder, found)
    raise_errors(Code.INVALID_CONFIG, found)
    return variables


def check_project_config(folder: Folder, found: list[Diagnostic]) -> ProjectConfig:
    given, root = parse_config(folder, CONFIG, "ProjectFile", found)
    custom_tools = {}
    for name, tool in given.get("custom_tools", {}).items():
        command = unescape(tool.get("command") or tool.get("acp", ""), folder.run_format)
        custom_tools[name] = CustomTool(
            command, tuple(tool.get("env", ())), tool.get("tokens", False), "acp" in tool
        )
    globs = {key: tuple(given.get(key, ())) for key in ("protected", "unprotected")}
    if root:
        for key, each in globs.items():
            check_globs(each, root, key)
        for key in (*globs, "tools", "tool_args"):
            check_setting(root.at(key))
        for name, tool in given.get("custom_tools", {}).items():
            _check_custom_tool(tool, root.at("custom_tools").at(name))
    servers = {}
    if root and "mcp" in given:
        from runner.language.mcp_entries import from_config

        servers = from_config(given["mcp"], root.at("mcp"))
    return ProjectConfig(
        tools=given.get("tools", {}),
        tool_args={
            name: [unescape(each, folder.run_format) for each in arguments]
            for name, arguments in given.get("tool_args", {}).items()
        },
        custom_tools=custom_tools,
        protected=globs["protected"],
        unprotected=globs["unprotected"],
        signoff=given.get("commit", {}).get("signoff", False),
        hooks=given.get("hooks", True),
        mcp=servers,
        ci=as_declared(given.get("ci", {}), None),
        prices={model: price_of(each) for model, each in given.get("prices", {}).items()},
        daily_budget=given.get("daily_budget", {}).get("usd"),
    )


def _check_custom_tool(tool: Mapping[str, Any], location: SourceLocation) -> None:
    if ("command" in tool) == ("acp" in tool):
        message = "takes either a `command`, or as `acp` the command of an agent that speaks ACP"
        location.error(DiagnosticCode.INVALID_VALUE, message)
    for key in filter(tool.__contains__, ("command", "acp")):
        hint = "read the BATON_ variables that a tool gets"
        check_setting(location.at(key), _TOOL_PLACEHOLDERS, hint)


def check_secrets(folder: Folder, found: list[Diagnostic]) -> dict[str, Secret]:
    entries = _by_key(*parse_config(folder, SECRETS, "SecretsFile", found), "secrets")
    return {key: Secret(each.get("description"), each.get("url")) for key, each in entries.items()}


def check_variables(folder: Folder, found: list[Diagnostic]) -> None:
    variables, root = _variables(folder, found)
    if root:
        for index in range(len(variables)):
            check_setting(root.at("variables").at(index).at("value"))


def _variables(
    folder: Folder, found: list[Diagnostic]
) -> tuple[dict[str, str], SourceLocation | None]:
    given, root = parse_config(folder, VARIABLES, "VariablesFile", found)
    entries = _by_key(given, root, "variables").items()
    return {key: unescape(each["value"], folder.run_format) for key, each in entries}, root


def parse_config(
    folder: Folder, path: str, shape: str, found: list[Diagnostic]
) -> tuple[dict[str, Any], SourceLocation | None]:
    """Return the valid keys of an optional file, and its root. `shape` is in `config_shapes`."""
    text = folder.text(path, found)
    root = folder.parse_yaml(path, text, found) if text else None
    return _validated(shape, root), root


def _validated(shape: str, root: SourceLocation | None) -> dict[str, Any]:
    if root is None or root.value is None:
        return {}
    from runner.language import config_shapes  # lazy: most runs have none of these files

    return validate_map(getattr(config_shapes, shape), root)


def _by_key(
    given: dict[str, Any], root: SourceLocation | None, name: str
) -> dict[str, dict[str, Any]]:
    """Index the list under `name` by each entry's `key`, and report duplicates."""
    entries: dict[str, dict[str, Any]] = {}
    for index, entry in enumerate(given.get(name, ())):
        if root and entries.setdefault(entry["key"], entry) is not entry:
            message = f'"{entry["key"]}" is listed twice; remove one of the two'
            root.at(name).at(index).at("key").error(DiagnosticCode.DUPLICATE_KEY, message)
    return entries

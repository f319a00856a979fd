"""Choose a project's setup, test and outdated commands from the files at its root."""

import json
import re
import shlex
import tomllib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from runner.language.folder import read_file

_TEST_GROUPS = ("test", "tests", "testing", "dev")
_REQUIREMENTS = ("requirements.txt", "requirements/base.txt")
_TEST_REQUIREMENTS = ("requirements-{}.txt", "requirements_{}.txt", "{}-requirements.txt")
_PIP_CACHE = "~/.cache/pip"
# Before Python 3.13 a virtual environment does not hide itself from git.
_VENV = "python3 -m venv .venv && echo '*' > .venv/.gitignore"


class ProjectCommands(NamedTuple):
    """An empty command was not found."""

    setup: str = ""
    test: str = ""
    outdated: str = ""
    cache: tuple[str, ...] = ()  # the folders where `setup` keeps its downloads


def detect_commands(root: Path) -> ProjectCommands:
    """Take the first toolchain that has tests, or else the first that is there at all."""
    found = [each for detect in (_python, _go, _rust, _node) if (each := detect(root))]
    commands = next((each for each in found if each.test), found[0] if found else ProjectCommands())
    if not commands.test and re.search(r"(?m)^test *:", _text(root / "Makefile")):
        return commands._replace(test="make test")
    return commands


def _node(root: Path) -> ProjectCommands | None:
    if not (root / "package.json").is_file():
        return None
    if (root / "pnpm-lock.yaml").exists():
        tool, install = "npx --yes pnpm", "install --frozen-lockfile"
    elif (root / "yarn.lock").exists():
        tool, install = "npx --yes --package corepack yarn", "install --frozen-lockfile"
    else:
        is_locked = any((root / n).exists() for n in ("package-lock.json", "npm-shrinkwrap.json"))
        tool, install = "npm", "ci" if is_locked else "install --no-package-lock"
    script = _table(_parsed(root / "package.json", json.loads), "scripts").get("test")
    has_tests = script and "no test specified" not in str(script)  # what `npm init` writes
    # It exits with 1 when it finds any.
    outdated = f"{tool if 'pnpm' in tool else 'npm'} outdated || test $? = 1"
    test = f"{tool} test" if has_tests else ""
    return ProjectCommands(f"{tool} {install}", test, outdated, ("~/.npm",))


def _python(root: Path) -> ProjectCommands | None:
    project = _parsed(root / "pyproject.toml", tomllib.loads)
    groups = [name for name in _TEST_GROUPS if name in _table(project, "dependency-groups")]
    extras = [n for n in _TEST_GROUPS if n in _table(project, "project", "optional-dependencies")]
    test = ".venv/bin/python -m pytest" if _has_python_tests(root, project) else ""
    if (root / "manage.py").is_file() and not _uses_pytest(root, project):
        test = ".venv/bin/python manage.py test"
    if (root / "uv.lock").exists():
        chosen = [*(f"--group {n}" for n in groups[:1]), *(f"--extra {n}" for n in extras[:1])]
        setup = f"{_install_tool('uv')} && {' '.join(['uv sync --frozen', *chosen])}"
        test = test if _uses_pytest(root, project) else test.replace("pytest", "unittest")
        outdated = "uv tree --frozen --outdated --depth 1 --all-groups"
        return ProjectCommands(setup, test, outdated, (_PIP_CACHE, "~/.cache/uv"))
    if (root / "poetry.lock").exists():
        setup = f"{_install_tool('poetry')} && {_VENV} && poetry install"
        test = test if _uses_pytest(root, project) else test.replace("pytest", "unittest")
        outdated = "poetry show --outdated --top-level"
        return ProjectCommands(setup, test, outdated, (_PIP_CACHE, "~/.cache/pypoetry"))
    arguments = _pip_arguments(root, project, groups, extras)
    if not arguments and not test:
        return None
    pip = ".venv/bin/pip install --quiet"
    steps = [_VENV, *[f"{pip} --upgrade pip"] * bool(groups)]  # for --group
    steps.append(f"{pip} {shlex.join([*arguments, *['pytest'] * ('pytest' in test)])}")
    return ProjectCommands(" && ".join(steps), test, ".venv/bin/pip list --outdated", (_PIP_CACHE,))


def _install_tool(name: str) -> str:
    """Install a Python program in the sandbox's home, whose ~/.local/bin is on PATH."""
    return f"python3 -m venv ~/.local && ~/.local/bin/pip install --quiet {name}"


def _pip_arguments(root: Path, project: Any, groups: list[str], extras: list[str]) -> list[str]:
    arguments = []
    if (
        _table(project, "project")
        or _table(project, "build-system")
        or (root / "setup.py").exists()
    ):
        arguments += ["--editable", f".[{extras[0]}]" if extras else "."]
    arguments += ["--group", groups[0]] if groups else []
    forms = (*_TEST_REQUIREMENTS, "requirements/{}.txt")
    for names in (_REQUIREMENTS, (form.format(name) for name in _TEST_GROUPS for form in forms)):
        arguments += ["-r", first] if (first := _first_file(root, names)) else []
    return arguments


def _has_python_tests(root: Path, project: Any) -> bool:
    patterns = ("test_*.py", "tests.py", "test*/**/*.py", "*/tests/**/*.py", "src/*/tests/**/*.py")
    return _uses_pytest(root, project) or any(next(root.glob(each), None) for each in patterns)


def _uses_pytest(root: Path, project: Any) -> bool:
    return "pytest" in str(project) or bool(_first_file(root, ("pytest.ini", "conftest.py")))


def _go(root: Path) -> ProjectCommands | None:
    if not (root / "go.mod").is_file():
        return None
    outdated = r"go list -u -m all | sed -n '/\[/p'"
    return ProjectCommands("go mod download", "go test ./...", outdated, ("~/go/pkg/mod",))


def _rust(root: Path) -> ProjectCommands | None:
    if not (root / "Cargo.toml").is_file():
        return None
    return ProjectCommands("", "cargo test", "cargo update --dry-run --verbose")


def _first_file(root: Path, names: Iterable[str]) -> str | None:
    return next((name for name in names if (root / name).is_file()), None)


def _text(path: Path) -> str:
    text = read_file(path)
    return text if isinstance(text, str) else ""


def _parsed(path: Path, parse: Callable[[str], Any]) -> Any:
    try:
        return parse(_text(path))
    except ValueError:
        return {}


def _table(value: Any, *keys: str) -> dict[str, Any]:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}

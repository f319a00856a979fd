"""Find the files that a hook runs: its script, and whatever that sources, imports or starts.

This reads text, so it misses a name that is computed. To make up for that, all code in a folder of
hooks counts. A file that is only an argument of another program, such as a test, does not.
"""

import ast
import glob
import json
import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from runner.agents.hooks.work_copy import INSTALLED, HookCode
from runner.fs.files import walk

_MODULES = (".js", ".mjs", ".cjs", ".ts", ".mts", ".cts", ".tsx", ".jsx")
_SUFFIXES = (*_MODULES, ".sh", ".bash", ".zsh", ".py", ".rb", ".pl", ".php", ".lua", ".jq", ".awk")
_TASK_RUNNERS = ("make", "just", "npm", "pnpm", "yarn")
_MAX_BYTES = 500_000
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*\+?=")
# Words that the name of another command follows.
_PREFIX = re.compile(
    r"if|then|else|elif|do|while|until|!|exec|command|env|time|nohup|xargs|timeout|sudo|npx|bunx"
    r"|uvx?|run|poetry|pipenv|pdm|bundle|local|export|readonly|declare|-.*|\d+\w?"
)
_INTERPRETER = re.compile(
    r"\.|source|(ba|da|z|k)?sh|python[\d.]*|node|bun|deno|tsx|ts-node|ruby|perl|php|lua|jq|awk"
    r"|uv|\$.*"
)
_JS_IMPORT = re.compile(r"""\b(?:from|import|require)[\s(]*["'`](\.\.?/[^"'`\n]*)""")
_STRING = re.compile(r"""(["'`])([^"'`\n]*[./][^"'`\n]*)\1""")


class CodeFinder:
    def __init__(self, base: Path) -> None:
        self.base = base.resolve()

    @cached_property
    def paths(self) -> list[str]:
        found = (each for each in walk(self.base) if not each.is_dir(follow_symlinks=False))
        return [each.path.removeprefix(f"{self.base}/") for each in found]

    def find(self, command: str, cwd: str = "", scripts: Iterable[str] = ()) -> HookCode:
        """Return the code of a shell command that runs in the folder `cwd`, and of `scripts`."""
        search = _Search(self, cwd)
        search.read_shell(command, cwd)
        for path in scripts:
            search.add(path)
        return HookCode(
            globs=sorted(search.globs), folders=sorted(search.folders), names=sorted(search.names)
        )


class _Search:
    def __init__(self, finder: CodeFinder, cwd: str) -> None:
        self._finder, self._base, self._cwd = finder, finder.base, cwd
        self.globs: set[str] = set()
        self.folders: set[str] = set()
        self.names: set[str] = set()
        self._seen: set[object] = set()

    def add(self, path: str) -> None:
        """Add a path, even one that the base lacks, since a step could create it."""
        path = posixpath.normpath(path)
        if not _is_project_path(path) or (self._base / path).is_dir() or self._is_seen(path):
            return
        self.globs.add(glob.escape(path))
        file, folder = self._base / path, posixpath.dirname(path)
        real = os.path.relpath(os.path.realpath(file), self._base)
        if real != path:
            self.add(real)
        if real != path or not os.path.isfile(file):  # noqa: PTH113 (it never raises)
            return
        if own := re.match(r"(?:.*?/)??(?:\.[^/]+/(?:.*?/)??(?:hooks|scripts)|[^/]*-hooks)/", path):
            self.globs.update(f"{glob.escape(own[0])}**/*{suffix}" for suffix in _SUFFIXES)
        with file.open("rb") as opened:
            text = opened.read(_MAX_BYTES).decode("utf-8-sig", "replace")
        first = text.partition("\n")[0] if text.startswith("#!") else ""
        if "\0" in text:
            return
        if path.endswith(".py") or re.search(r"python|\buv\b", first):
            self.folders.add(folder)
            self._read_python(text, folder)
        elif path.endswith(_MODULES) or re.search("node|bun|deno|tsx", first):
            self._read_javascript(text, folder)
        elif path.endswith((".rb", ".pl", ".php", ".lua")):
            for name in re.findall(r"""require_relative[\s(]*["']([^"']+)""", text):
                self.add(posixpath.join(folder, f"{name.removesuffix('.rb')}.rb"))
            self._read_strings(text, folder)
        else:
            self.read_shell(text, folder)

    def read_shell(self, text: str, folder: str) -> None:
        for words in _commands(text):
            self._read_command(words, folder)
        if re.search(r"""\bpython[\d.]*\s+(-\w+\s+)*(-c|-\s|<<)""", text):
            self.folders.add(self._cwd)
            for name in re.findall(r"\b(?:import|from)\s+([\w., ]+)", text):
                for each in re.findall(r"[\w.]+", name):
                    self._add_module(each, [self._cwd])
        if re.search(r"\b(node|bun)\s+(-\S+\s+)*(-e|-p|--eval)", text):
            self._read_javascript(text.replace("\\", ""), self._cwd)

    def _read_command(self, words: list[str], folder: str) -> None:
        runs_script = False
        for index, word in enumerate(words):
            name, rest = posixpath.basename(word), words[index + 1 :]
            if found := _ASSIGNMENT.match(word):
                self._add_word(word[found.end() :], folder, is_started=False)
            elif word == "for":
                for each in rest:
                    self._add_word(each, folder, is_started=False, globs=(".sh", ".bash"))
                return
            elif word in ("-m", "-c", "-lc", "-ec", "--test") and runs_script and rest:
                self._read_option(word, rest[0], folder)
                return
            elif name in _TASK_RUNNERS or [name, *rest[:1]] == ["bun", "run"]:
                self._add_tasks(name, rest)
                if name != "bun" and "exec" not in rest:
                    return
                runs_script = True
            elif _INTERPRETER.fullmatch(name) and not name.endswith(_SUFFIXES):
                runs_script = True
                self._add_word(word, folder, is_started="/" in word)
            elif not _PREFIX.fullmatch(word):
                is_option_value = index and words[index - 1].startswith("-")
                is_script = self._add_word(word, folder, is_started=runs_script or "/" in word)
                if is_script and any('"$@"' in t or "$1" in t for t in self._text_of(word, folder)):
                    continue  # A wrapper, which may start its arguments.
                if not is_option_value:
                    return

    def _read_option(self, option: str, value: str, folder: str) -> None:
        """Read an interpreter's option that takes the place of a script."""
        if option == "-m":
            self.folders.add(self._cwd)
            self._add_module(f"{value}.__main__", [self._cwd])
        elif option.endswith("c"):
            self.read_shell(value, folder)

    def _add_word(
        self, word: str, folder: str, *, is_started: bool, globs: tuple[str, ...] = _SUFFIXES
    ) -> bool:
        """Add the files that a word may stand for. Return whether the base has any."""
        found = False
        for pattern in self._patterns(word, folder):
            is_glob = "*" in pattern
            if is_glob and not (pattern.endswith(globs) or (is_started and "/" in pattern)):
                continue
            if is_glob and pattern.strip("*/"):
                self.globs.add(pattern)
            for path in self._matches(pattern) if is_glob else [pattern]:
                exists = os.path.isfile(self._base / path)  # noqa: PTH113
                is_code = path.endswith(_SUFFIXES) or os.access(self._base / path, os.X_OK)
                if (exists and is_code) or (is_started and (exists or re.search("[./]", path))):
                    self.add(path)
                    found |= exists
        return found

    def _patterns(self, word: str, folder: str) -> list[str]:
        """Return where a word may lead. A variable at its start may be any folder."""
        tail = re.sub(r"^.*\$\w*/", "", word)
        if not re.fullmatch(r"[\w.$*@+/ -]*\w[\w.$*@+/ -]*", tail) or re.match(r"\$\w*$", tail):
            return []
        tail = re.sub(r"\$\w*", "*", tail)
        near = [posixpath.normpath(posixpath.join(each, tail)) for each in (self._cwd, "", folder)]
        near = [path for path in dict.fromkeys(near) if _is_project_path(path)]
        if "*" in tail:
            return [each for each in near if self._matches(each) and not each.startswith("*")]
        if tail.startswith("/") or any(os.path.lexists(self._base / path) for path in near):
            return near
        ending = "/" + re.sub(r"^(\.\.?/)+", "", tail)
        is_path = "/" in word or tail.endswith(_SUFFIXES)
        return near + [path for path in self._finder.paths if is_path and path.endswith(ending)]

    def _matches(self, pattern: str) -> list[str]:
        return glob.glob(pattern, root_dir=self._base)  # noqa: PTH207

    def _text_of(self, word: str, folder: str) -> Iterator[str]:
        for path in self._patterns(word, folder):
            with suppress(OSError):
                yield (self._base / path).read_text("utf-8", "replace")

    def _add_tasks(self, runner: str, words: list[str]) -> None:
        """Add a task runner's file, and the commands of the named tasks."""
        names = {"make": ("GNUmakefile", "makefile", "Makefile"), "just": ("justfile", "Justfile")}
        for name in names.get(runner, ("package.json",)):
            path, text = posixpath.normpath(posixpath.join(self._cwd, name)), ""
            with suppress(OSError):
                text = (self._base / path).read_text("utf-8-sig", "replace")
            tasks = _recipes(text) if runner in names else _package_scripts(text)
            wanted = [f"{when}{word}" for word in words for when in ("", "pre", "post")]
            if runner in names or any(task in tasks for task in wanted):
                self.globs.add(glob.escape(path))
            while wanted:
                if (task := wanted.pop()) in tasks and not self._is_seen((path, task)):
                    wanted += tasks[task][0]
                    self.read_shell(tasks[task][1], self._cwd)

    def _read_python(self, text: str, folder: str) -> None:
        self._read_strings(text, folder)
        try:
            nodes = list(ast.walk(ast.parse(text)))
        except (SyntaxError, ValueError, RecursionError):  # It may be for a newer Python.
            names = re.findall(r"(?m)^\s*(?:from|import)\s+(\w[\w.]*)", text)
            nodes = [ast.Import([ast.alias(name) for name in names])]
        roots = [folder, *sorted(self.folders)]
        if "sys.path" in text:
            roots += (path for path in _ancestors(folder))
        for node in nodes:
            if isinstance(node, ast.Import):
                for each in node.names:
                    self._add_module(each.name, roots, anywhere="sys.path" in text)
            elif isinstance(node, ast.ImportFrom):
                here = [posixpath.join(folder, *[".."] * (node.level - 1))] if node.level else roots
                for each in node.names:
                    name = f"{node.module or ''}.{each.name}".lstrip(".")
                    self._add_module(name, here, anywhere="sys.path" in text)

    def _add_module(self, name: str, roots: list[str], *, anywhere: bool = False) -> None:
        """Add a Python module and its packages. With `anywhere`, any folder may be on the path."""
        parts = name.split(".")
        self.names.add(parts[0])
        if anywhere:
            top = re.compile(rf"(.*)/{re.escape(parts[0])}(\.py|/__init__\.py)")
            roots = [*roots, *(m[1] for m in map(top.fullmatch, self._finder.paths) if m)]
        for root in dict.fromkeys(roots):
            stem = posixpath.normpath(posixpath.join(root, parts[0]))
            if not any(os.path.exists(self._base / (stem + end)) for end in ("", ".py")):  # noqa: PTH110
                continue
            self.folders.add(posixpath.dirname(stem))
            for end in range(1, len(parts) + 1):
                stem = posixpath.join(root, *parts[:end])
                self.add(f"{stem}.py")
                self.add(f"{stem}/__init__.py")

    def _read_javascript(self, text: str, folder: str) -> None:
        for module in _JS_IMPORT.findall(text):
            path = posixpath.join(folder, module)
            stems = (path, posixpath.splitext(path)[0], f"{path}/index")
            for each in (path, *(stem + suffix for stem in stems for suffix in _MODULES)):
                self.add(each)
        self._read_strings(text, folder)

    def _read_strings(self, text: str, folder: str) -> None:
        """Add the scripts that a program may start: any of the base's that a string names."""
        for _, string in _STRING.findall(text):
            for word in re.sub(r"\$?\{[^}]*\}", "$", string).split():
                if "*" not in word and "$" not in posixpath.basename(word):
                    self._add_word(word, folder, is_started=False)

    def _is_seen(self, key: object) -> bool:
        seen = key in self._seen
        self._seen.add(key)
        return seen


def _commands(text: str) -> Iterator[list[str]]:
    """Split shell text into commands of unquoted words. A substitution becomes a bare `$`."""
    text = re.sub(r"(?m)(^|\s)#[^\n'\"]*$|^\s*#.*", r"\1", text).replace("\\\n", " ")
    text = re.sub(r"\$\{\w+:?[-=]([^{}]*/[^{}]*)\}", r"\1", text)
    pieces = []
    while found := re.search(r"\$\(([^()]*)\)|`([^`]*)`|\$\{[^{}]*\}", text):
        pieces.append(found[1] or found[2] or "")
        text = f"{text[: found.start()]}${text[found.end() :]}"
    for piece in (*pieces, text):
        words: list[str] = []
        is_redirected = False
        token = r"""(?:'[^'\n]*'|"(?:\\.|[^"\\\n])*"|\\.|[^\s;&|()<>'"])+|[;&|()\n]|[<>]+&?"""
        for word in (*re.findall(token, piece), "\n"):
            if word in tuple(";&|(){}\n"):
                yield words
                words = []
            elif not is_redirected and word[0] not in "<>":
                words.append(re.sub(r"""'([^']*)'|"((?:\\.|[^"\\])*)"|\\(.)""", r"\1\2\3", word))
            is_redirected = word[0] == ">"


def _recipes(text: str) -> dict[str, tuple[list[str], str]]:
    """Return the prerequisites and the commands of each rule in a Makefile or justfile."""
    rules = re.findall(r"(?m)^@?([\w.-]+)[^:=\n]*:(?!=)(.*)\n((?:[ \t].*\n?|\n)*)", text)
    return {
        name: (needs.split(), re.sub(r"(?m)^\s+[@+-]*", "", body)) for name, needs, body in rules
    }


def _package_scripts(text: str) -> dict[str, tuple[list[str], str]]:
    try:
        return {name: ([], str(body)) for name, body in json.loads(text)["scripts"].items()}
    except (ValueError, LookupError, TypeError, AttributeError):
        return {}


def _ancestors(folder: str) -> Iterator[str]:
    while folder:
        folder = posixpath.dirname(folder)
        yield folder


def _is_project_path(path: str) -> bool:
    parts = path.split("/")
    return parts[0] not in ("", ".", "..", "~") and {".git", *INSTALLED}.isdisjoint(parts)

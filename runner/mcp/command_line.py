"""Rewrites a server's command, so that its code comes from the base and its data from the worktree.

The command runs in a folder with the base's files, which is safe whatever it does. These rules then
point it at the worktree in the cases where that cannot give it other code. When in doubt, they
leave the command as it is.
"""

import os
import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self

# Servers that are written for Claude Code expect it. It names the folder that they work in.
PROJECT_VARIABLE = "CLAUDE_PROJECT_DIR"
# Programs and subcommands whose next operand names the code to run.
_LAUNCHER = re.compile(
    r"(python|pypy)[\d.]*|node|deno|bunx?|tsx|ts-node|np[mx]|pnp[mx]|yarn|uvx?|pipx|poetry|pdm|hatch"
    r"|pixi|conda|go|cargo|dotnet|java|ruby|bundle|php|perl|(ba|z)?sh|env|docker|podman|nix|mise"
    r"|(fast)?mcp|run|exec|x|dlx|tool|compose|\w+=.*"
)
# Launchers' options that take no value. Any other may, so the word after it names no program.
_FLAGS = ("-y", "--yes", "-q", "--quiet", "-s", "--silent", "-u", "-m", "-i", "--rm", "--")
_DOWNLOADER = re.compile(r"(npx|pnpx|bunx|uvx|pipx|(pnpm|yarn) dlx|uv tool|(docker|podman) run) ")
# These find a script's imports beside it, whatever folder they work in. Each prints its own path.
_INTERPRETERS = {
    r"python[\d.]*": "-I -c 'import sys; print(sys.executable)'",
    r"node": "-p process.execPath",
}
_WORD = r"""(?:[^\s'"\\`;&|<>()#]|\\.|'[^']*'|"(?:[^"\\`(]|\\.)*")+"""


class Word(NamedTuple):
    source: str  # as the shell gets it
    text: str  # without its quotes

    @classmethod
    def of(cls, text: str) -> Self:
        return cls(shlex.quote(text), text)


class CommandLine(NamedTuple):
    script: str
    words: Sequence[Word]  # empty unless it is one simple command

    @classmethod
    def of_script(cls, script: str) -> Self:
        if not re.fullmatch(rf"{_WORD}(?:[ \t]+{_WORD})*", script.strip()):
            return cls(script, ())
        return cls(script, [Word(word, shlex.split(word)[0]) for word in re.findall(_WORD, script)])

    @classmethod
    def of_arguments(cls, argv: Sequence[str]) -> Self:
        return cls(shlex.join(argv), [*map(Word.of, argv)])

    def needs_project(self, base: Path, search_path: str) -> bool:
        """Whether its code may be the project's, and not a package or an installed program."""
        texts = [word.text for word in self.words]
        if not texts or re.match(r"[^/].*/", texts[0]):
            return True
        program, code = Path(texts[0]).name, [*map(_value, texts[: self._first_argument])]
        if any(text.startswith(".") for text in code) or any(
            _is_in(base, _value(text), "file") for text in texts[1:]
        ):
            return True
        if program in ("npx", "bunx") and (manifest := base / "package.json").is_file():
            # It prefers the project's own program, and might take a stranger's of that name.
            listed = manifest.read_text("utf-8", "replace")
            is_listed = any(f'"{text}"' in listed for text in code)
            is_download = not {"-y", "--yes"}.isdisjoint(texts) or "@" in code[-1][1:]
            return is_listed or not is_download
        is_elsewhere = program == "node" and len(code) == 2 and code[1].startswith("/")
        if is_elsewhere or _DOWNLOADER.match(" ".join([program, *texts[1:]])):
            return False
        return bool(_LAUNCHER.fullmatch(program)) or not shutil.which(texts[0], path=search_path)

    def arranged(self, base: Path, worktree: Path, env: Mapping[str, str]) -> str:
        """Return the script to run in `base`."""
        if base == worktree or not self.words:
            return self.script
        words, first = [word.source for word in self.words], self._first_argument
        print_path = self._interpreter(base, env)
        for index, word in enumerate(self.words):
            path = _value(word.text)
            option = word.text.removesuffix(path)
            if index >= first and re.match(r"\.(/|$)", path) and _is_in(base, path, "folder"):
                words[index] = shlex.quote(f"{option}{worktree / path}")
            elif print_path and (index or "/" in path) and _is_in(base, path, "file"):
                words[index] = shlex.quote(f"{option}{base / path}")
        if not print_path:
            return " ".join(words)
        # Ask for its path here: a version manager would let a file in the worktree choose it.
        program = f'program="$({words[0]} {print_path})"'
        move = f'cd {shlex.quote(str(worktree))}; {PROJECT_VARIABLE}="$PWD"'
        return f'{program}; {move}; exec "$program" {" ".join(words[1:])}'

    @property
    def _first_argument(self) -> int:
        """The index of the first word that the server itself reads, and not its launchers."""
        may_be_value = False
        for index, (_, text) in enumerate(self.words):
            if text.startswith("-"):
                may_be_value = "=" not in text and text not in _FLAGS
            elif may_be_value or _LAUNCHER.fullmatch(Path(text).name.partition("@")[0]):
                may_be_value = False
            else:
                return index + 1
        return len(self.words)

    def _interpreter(self, base: Path, env: Mapping[str, str]) -> str | None:
        """If it is just `python FILE` or `node FILE`, return the options that print its path."""
        program, *rest = (word.text for word in self.words if word.text != "-u")
        preloads = re.search(r"-r\b|require|import|loader|file", env.get("NODE_OPTIONS", ""))
        if preloads or not (rest and _is_in(base, rest[0], "file")):
            return None
        name = Path(program).name
        return next(
            (_INTERPRETERS[each] for each in _INTERPRETERS if re.fullmatch(each, name)), None
        )


def anchored(env: Mapping[str, str], base: Path) -> dict[str, str]:
    """Make the relative entries of PATH, PYTHONPATH and the like start from `base`."""
    return {
        name: os.pathsep.join(str(base / entry) for entry in value.split(os.pathsep))
        if value and re.fullmatch(r"(PYTHON|NODE_|LD_LIBRARY_)?PATH", name)
        else value
        for name, value in env.items()
    }


def _value(text: str) -> str:
    return text.partition("=")[2] if text.startswith("-") else text


def _is_in(base: Path, path: str, kind: str) -> bool:
    exists = os.path.isfile if kind == "file" else os.path.isdir
    return bool(path) and not path.startswith("/") and exists(base / path)

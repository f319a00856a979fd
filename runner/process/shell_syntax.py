"""Just enough of the shell's syntax to tell what a script expands, assigns and pipes."""

import re
from contextlib import suppress
from typing import NamedTuple

_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_BEFORE_A_COMMAND = frozenset(
    ["if", "then", "else", "elif", "while", "until", "do", "time", "!", "{", "command", "builtin"]
)
_DECLARE = frozenset(["export", "local", "declare", "typeset", "readonly"])
# Every bare name among their arguments is taken as one that they set.
_SET = frozenset(["read", "mapfile", "readarray", "getopts", "local", "unset"])


class Script(NamedTuple):
    needs: frozenset[str]  # what it reads as $NAME or ${NAME}, and never sets
    has_pipe: bool


def scan(script: str) -> Script:
    scanner = _Scanner(script)
    with suppress(RecursionError):
        scanner.commands()
    return Script(frozenset(scanner.used) - scanner.assigned, scanner.has_pipe)


class _Scanner:
    def __init__(self, text: str) -> None:
        self.used: list[str] = []
        self.assigned: set[str] = set()
        self.has_pipe = False
        self._text, self._at = text, 0
        self._documents: list[tuple[str, bool]] = []  # here-documents: the end, and if it expands

    def commands(self, closing: str = "") -> None:
        """Read up to `closing`, or to the end."""
        words: list[str] = []
        cases = 0  # within one, a ) may end a pattern and a | may part two
        in_pattern = False
        while self._at < len(self._text):
            if self._take(r"(?:[ \t]|\\\n)+|#.*") or self._redirection():
                continue
            if not (in_pattern and closing == ")") and closing and self._take(re.escape(closing)):
                return
            if self._take(r"\(\("):
                self._expanding("))")
            elif operator := self._take(r";;&?|;&|\|\||[\n;&|()]"):
                words = []
                self.has_pipe |= operator[0] == "|" and not in_pattern
                if operator[0] == "\n":
                    self._here_documents()
                elif operator[0] == "(" and not in_pattern:
                    self.commands(")")
                elif operator[0] in (")", ";;", ";;&", ";&"):
                    in_pattern = operator[0] != ")" and cases > 0
            elif (word := self._word(words, closing)) == "esac" and not words:
                cases, in_pattern = cases - 1, False
            elif word == "in" and words[:1] == ["case"]:
                cases, in_pattern, words = cases + 1, True, []
            elif words or not (word in _BEFORE_A_COMMAND or re.match(rf"{_NAME}\+?=", word)):
                words = [] if words[:1] == ["function"] else [*words[:1], word]

    def _redirection(self) -> bool:
        if document := self._take(r"""<<(?!<)-?[ \t]*((?:'.*?'|".*?"|[^\s;&|<>()])+)"""):
            end = re.sub(r"""["'\\]""", "", document[1])
            self._documents.append((end, end == document[1]))
        return bool(document or self._take(r"<<<|[<>]&|&>|>\||[<>]"))

    def _word(self, before: list[str], closing: str) -> str:
        """Read one word. `before` has the first and the last of its command so far."""
        start, first_use = self._at, len(self.used)
        while self._at < len(self._text) and self._text[self._at] not in " \t\n;&|()<>" + closing:
            if self._take('"'):
                self._expanding('"')
            elif not (self._take(r"(?s)'[^']*'?|\$'(?:[^'\\]|\\.)*'?") or self._expansion()):
                self._at += 1
        word = self._text[start : self._at]
        command = before[0] if before else ""
        if assignment := re.match(rf"""["']?({_NAME})\+?=""", word):
            # Neither `make TOKEN=x` nor `TOKEN=$TOKEN` gives it a value.
            if (not command or command in _DECLARE) and assignment[1] not in self.used[first_use:]:
                self.assigned.add(assignment[1])
        elif command in _SET or before in (["for"], ["select"], ["printf", "-v"]):
            self.assigned.add(word)
        return word

    def _expanding(self, closing: str, end: int | None = None) -> None:
        """Read text in which only expansions count, up to `closing` or to the place `end`."""
        while self._at < (len(self._text) if end is None else end):
            if closing and self._take(re.escape(closing)):
                return
            if not self._expansion():
                self._at += 1

    def _expansion(self) -> bool:
        if self._text[self._at] not in "\\$`":
            return False
        if plain := self._take(rf"\$({_NAME})|\$\{{({_NAME})\}}"):
            self.used.append(plain[1] or plain[2])
        elif self._take(r"\$\(\("):
            self._expanding("))")
        elif opening := self._take(r"\$\(|`"):
            self.commands("`" if opening[0] == "`" else ")")
        elif other := self._take(rf"\$\{{(?:({_NAME}):?=)?"):
            # What is inside `${A:-$B}` or `${A:+$A}` may never be expanded.
            self.assigned.add(other[1] or "")
            first_use = len(self.used)
            self._expanding("}")
            del self.used[first_use:]
        else:
            return bool(self._take(r"(?s)\\.|\$[$#]"))
        return True

    def _here_documents(self) -> None:
        documents, self._documents = self._documents, []
        for word, expands in documents:
            last = re.compile(rf"(?m)^\t*{re.escape(word)}$").search(self._text, self._at)
            start, end = last.span() if last else (len(self._text),) * 2
            if expands:
                self._expanding("", start)
            self._at = end

    def _take(self, pattern: str) -> re.Match[str] | None:
        if match := re.compile(pattern).match(self._text, self._at):
            self._at = match.end()
        return match

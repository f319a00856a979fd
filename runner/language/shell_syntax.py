"""A minimal shell parser: finds a script's variables, its programs, and whether it has a pipe."""

import re
from contextlib import suppress
from typing import NamedTuple

_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_COMMAND_PREFIXES = frozenset(
    ["if", "then", "else", "elif", "while", "until", "do", "time", "!", "{", "command", "builtin"]
)
_DECLARERS = frozenset(["export", "local", "declare", "typeset", "readonly"])
# Every bare name among these commands' arguments counts as assigned.
_ASSIGNERS = frozenset(["read", "mapfile", "readarray", "getopts", "local", "unset"])
_LAUNCHERS = (["exec"], ["nohup"], ["env"])  # each starts its first argument


class ScriptInfo(NamedTuple):
    needs: frozenset[str]  # variables that it reads as $NAME or ${NAME} and never assigns
    has_pipe: bool
    programs: tuple[str, ...]  # the word that each command starts, as written


def scan_script(script: str) -> ScriptInfo:
    scanner = _Scanner(script)
    with suppress(RecursionError):
        scanner.commands()
    needs = frozenset(scanner.used) - scanner.assigned
    return ScriptInfo(needs, scanner.has_pipe, tuple(scanner.programs))


class _Scanner:
    def __init__(self, text: str) -> None:
        self.used: list[str] = []
        self.assigned: set[str] = set()
        self.has_pipe = False
        self.programs: list[str] = []
        self._in_test = False  # between [[ and ]], where && and ( start no command
        self._is_target = False  # the next word is a redirection's
        self._text, self._pos = text, 0
        self._heredocs: list[tuple[str, bool]] = []  # pending (delimiter, whether it expands)

    def commands(self, closing: str = "", *, is_array: bool = False) -> None:
        """Parse commands up to `closing`, or to the end of the script."""
        words: list[str] = []
        case_depth = 0  # depth of `case` statements, in whose patterns ) and | are not operators
        in_pattern = False
        while self._pos < len(self._text):
            if self._consume(r"(?:[ \t]|\\\n)+|#.*") or self._redirection():
                continue
            ends_pattern = in_pattern and closing == ")"
            if closing and not ends_pattern and self._consume(re.escape(closing)):
                return
            if self._consume(r"\(\("):
                self._expandable_text("))")
            elif operator := self._consume(r";;&?|;&|\|\||[\n;&|()]"):
                words, self._is_target = [], False
                self.has_pipe |= operator[0] == "|" and not in_pattern
                if operator[0] == "\n":
                    self._heredoc_bodies()
                elif operator[0] == "(" and not in_pattern:
                    self.commands(")", is_array=self._text.endswith("=(", 0, self._pos))
                elif operator[0] in (")", ";;", ";;&", ";&"):
                    in_pattern = operator[0] != ")" and case_depth > 0
            elif (word := self._word(words, closing)) == "esac" and not words:
                case_depth, in_pattern = case_depth - 1, False
            elif word == "in" and words[:1] == ["case"]:
                case_depth, in_pattern, words = case_depth + 1, True, []
            elif words or not (word in _COMMAND_PREFIXES or re.match(rf"{_NAME}\+?=", word)):
                self._note_program(word, words, is_data=is_array or in_pattern)
                words = [] if words[:1] == ["function"] else [*words[:1], word]

    def _note_program(self, word: str, before: list[str], *, is_data: bool) -> None:
        is_data = is_data or self._is_target or self._in_test
        if not is_data and (not before or before in _LAUNCHERS):
            self.programs.append(word)
        self._in_test = word != "]]" and (self._in_test or (word == "[[" and not before))
        self._is_target = False

    def _redirection(self) -> bool:
        if heredoc := self._consume(r"""<<(?!<)-?[ \t]*((?:'.*?'|".*?"|[^\s;&|<>()])+)"""):
            end = re.sub(r"""["'\\]""", "", heredoc[1])
            self._heredocs.append((end, end == heredoc[1]))
            return True
        is_redirection = bool(self._consume(r"<<<|[<>]&|&>|>\||[<>]"))
        self._is_target |= is_redirection
        return is_redirection

    def _word(self, before: list[str], closing: str) -> str:
        """Parse one word. `before` holds the first and the latest word of the current command."""
        start, first_use = self._pos, len(self.used)
        delimiters = " \t\n;&|()<>" + closing
        while self._pos < len(self._text) and self._text[self._pos] not in delimiters:
            if self._consume('"'):
                self._expandable_text('"')
            elif not (self._consume(r"(?s)'[^']*'?|\$'(?:[^'\\]|\\.)*'?") or self._expansion()):
                self._pos += 1
        word = self._text[start : self._pos]
        command = before[0] if before else ""
        if assignment := re.match(rf"""["']?({_NAME})\+?=""", word):
            # Neither `make TOKEN=x` nor `TOKEN=$TOKEN` gives the variable a value.
            if (not command or command in _DECLARERS) and assignment[1] not in self.used[
                first_use:
            ]:
                self.assigned.add(assignment[1])
        elif command in _ASSIGNERS or before in (["for"], ["select"], ["printf", "-v"]):
            self.assigned.add(word)
        return word

    def _expandable_text(self, closing: str, end: int | None = None) -> None:
        """Parse text in which only expansions matter, up to `closing` or the offset `end`."""
        while self._pos < (len(self._text) if end is None else end):
            if closing and self._consume(re.escape(closing)):
                return
            if not self._expansion():
                self._pos += 1

    def _expansion(self) -> bool:
        if self._text[self._pos] not in "\\$`":
            return False
        if plain := self._consume(rf"\$({_NAME})|\$\{{({_NAME})\}}"):
            self.used.append(plain[1] or plain[2])
        elif self._consume(r"\$\(\("):
            self._expandable_text("))")
        elif opening := self._consume(r"\$\(|`"):
            self.commands("`" if opening[0] == "`" else ")")
        elif other := self._consume(rf"\$\{{(?:({_NAME}):?=)?"):
            # What is inside `${A:-$B}` or `${A:+$A}` may never be expanded.
            self.assigned.add(other[1] or "")
            first_use = len(self.used)
            self._expandable_text("}")
            del self.used[first_use:]
        else:
            return bool(self._consume(r"(?s)\\.|\$[$#]"))
        return True

    def _heredoc_bodies(self) -> None:
        heredocs, self._heredocs = self._heredocs, []
        for word, expands in heredocs:
            last = re.compile(rf"(?m)^\t*{re.escape(word)}$").search(self._text, self._pos)
            start, end = last.span() if last else (len(self._text),) * 2
            if expands:
                self._expandable_text("", start)
            self._pos = end

    def _consume(self, pattern: str) -> re.Match[str] | None:
        if match := re.compile(pattern).match(self._text, self._pos):
            self._pos = match.end()
        return match

"""Matches and validates the path globs of `artifacts`, `watch`, `protected` and `unprotected`.

No library fits: fnmatch's `*` crosses folders, and pathspec has no braces. Neither pathspec nor
wcmatch matches `db/old/a.sql` with `db/**.sql`, or a folder named `[id]` with its own name, so
both would protect fewer files.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

MAX_EXPANSIONS = 256
_CLASS = r"\[[^]/]+\]"
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
_NOTHING = "(?!)"
# Syntax of other glob dialects, with a hint for each. Searched with character classes masked.
_UNSUPPORTED = {
    r"\\": "has a backslash; separate folders with /, and write a literal * as [*]",
    r"\[": "has a [ that opens no class; close it, or write a literal one as [[]",
    r"[@!+]\(.*\)|\(.*\|.*\)": "has a group in parentheses; write the choices as {a,b}",
    r"\{\w+\.\.\w+\}": "has a range in braces; list the choices, or use a class such as [0-9]",
    r"\{[^}]*,": "has a { that is never closed",
    r"^~/": "starts at a home folder; give a path inside the repository",
    r"(?:^|/)\s|\s(?:/|$)": "has a space at the edge of a name; remove it, or write it as [ ]",
}


class Globs:
    """A list of globs. The last one that matches a path or one of its parents wins."""

    def __init__(self, globs: Iterable[str], *, ignore_case: bool = False) -> None:
        flags = re.DOTALL | (re.IGNORECASE if ignore_case else 0)
        self._rules: list[tuple[bool, re.Pattern[str]]] = []
        folders: list[str] = []
        for glob in globs:
            paths = _variants(glob.removeprefix("!"))
            choices = "|".join(map(_translate, paths)) or _NOTHING
            self._rules.insert(0, (glob[:1] != "!", re.compile(rf"(?:{choices})(?:/|\Z)", flags)))
            folders += [] if glob[:1] == "!" else map(_folders, paths)
        self._folders = re.compile("|".join(folders) or _NOTHING, flags)

    def matches(self, path: str) -> bool:
        return next((wanted for wanted, pattern in self._rules if pattern.match(path)), False)

    def may_match_in(self, folder: str) -> bool:
        return bool(self._folders.fullmatch(folder))


def glob_errors(globs: Sequence[str], key: str) -> Iterator[tuple[int, str]]:
    """Yield the index and a message for each glob that would not do what it appears to."""
    for index, glob in enumerate(globs):
        if glob.startswith("!") and key == "protected":
            problem = "cannot exclude here; list it under `unprotected`, without the !"
        elif glob.startswith("!") and index == 0:
            problem = "has nothing to exclude from; put a glob before it, such as **"
        else:
            problem = _problem(glob)
        if problem:
            yield index, f'"{glob[:80]}" {problem}'


def _problem(glob: str) -> str:
    if "[:" in glob and ":]]" in glob:
        return "has a named class; list the characters, as in [0-9]"
    paths = _expand(glob if glob.startswith("!(") else glob.removeprefix("!"))
    if not paths:
        return f"stands for more than {MAX_EXPANSIONS} globs; use * in place of some braces"
    for path in paths:
        if not path or path.startswith("/") or ".." in path.split("/"):
            return "must name a path inside the repository, with no leading / and no .."
        for foreign, hint in _UNSUPPORTED.items():
            if re.search(foreign, re.sub(_CLASS, "x", path)):
                return hint
    return ""


def _expand(glob: str) -> list[str]:
    """Expand the braces in a glob. Return [] if there are too many combinations."""
    waiting, done = [glob], dict[str, None]()
    for _ in range(8 * MAX_EXPANSIONS):
        text = waiting.pop()
        plain = re.sub(_CLASS, lambda found: "x" * len(found[0]), text)
        if group := re.search(r"\{[^{},]*,[^{}]*\}", plain):
            commas = [at for at in range(*group.span()) if plain[at] == ","]
            edges = pairwise([group.start(), *commas, group.end() - 1])
            before, after = text[: group.start()], text[group.end() :]
            waiting += (before + text[a + 1 : b] + after for a, b in edges)
        else:
            done[text] = None
        if not waiting:
            return list(done) if len(done) <= MAX_EXPANSIONS else []
    return []


def _variants(glob: str) -> list[str]:
    """Return the normalized expansions, and the glob itself, since a name may hold braces."""
    readings = dict.fromkeys([glob, *_expand(glob)])
    split = (each.split("/") for each in readings if each and not each.startswith("/"))
    return ["/".join(name for name in names if name not in ("", ".")) or "**" for names in split]


def _translate(path: str) -> str:
    path = re.sub(r"(?<![^/])(?:\*\*/)+", "**/", path)
    # `**/` can match nothing only as a whole path segment: `a**/b` does not match `ab`.
    parts = re.split(rf"((?<![^/])\*\*/|\*\*|\*|\?|{_CLASS})", path)
    return "".join(map(_translate_part, parts))


def _translate_part(part: str) -> str:
    if not re.fullmatch(_CLASS, part):
        return _WILDCARDS.get(part) or re.escape(part)
    negated = part[1] in "!^" and len(part) > 3
    members = re.findall(r"(.)(?:-(.))?", part[1 + negated : -1], re.DOTALL)
    spans = "".join(f"{re.escape(a)}-{re.escape(max(a, b))}" for a, b in members)
    # Web frameworks have folders with names such as `[id]`.
    return f"(?:(?!/)[{'^' * negated}{spans}]|{re.escape(part)})"


def _folders(path: str) -> str:
    """Return a regex for the folders that may hold a match: its parents, and those inside it."""
    pattern = ".*"
    for name in reversed(path.split("/")):
        pattern = ".*" if "**" in name else f"{_translate(name)}(?:/{pattern})?"
    return pattern

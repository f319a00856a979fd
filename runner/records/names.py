"""Decide which names may go in a record. Any other could be a run's content, or a secret."""

import re
from functools import cached_property

from runner.engine.requirements import all_steps
from runner.engine.run import Run
from runner.errors import Code
from runner.language.definition import PromptAction
from runner.language.templates import Template
from runner.records.record import MAX_NAME, OTHER

_CODES = frozenset(Code)
_MODEL = re.compile(r"\w[\w.:/@+\[\]-]{0,127}", re.ASCII)
_TOOL = re.compile(r"[a-z][a-z0-9_-]{0,31}")
# No user, password, query or fragment.
_PULL_REQUEST = re.compile(r"https?://[\w.:\[\]-]{1,200}(/[\w.~%-]+){1,24}/\d{1,12}", re.ASCII)


def code_name(code: str | None) -> str | None:
    """Return one of Baton's own codes. An outside driver may report any text as one."""
    return None if code is None else str(code) if code in _CODES else OTHER


def is_pull_request(url: str) -> bool:
    return len(url) <= MAX_NAME and bool(_PULL_REQUEST.fullmatch(url))


class Names:
    """Filters the names that one run's drivers and agents have reported."""

    def __init__(self, run: Run) -> None:
        self._definitions = run.definitions
        self._models: dict[str, str] = {}

    def tool(self, name: str | None) -> str | None:
        if not name:
            return None
        return name if _TOOL.fullmatch(name) or self._is_in_files(name) else OTHER

    def model(self, name: str | None) -> str | None:
        if name and name not in self._models:
            self._models[name] = self._model(name)
        return self._models[name] if name else None

    def _model(self, name: str) -> str:
        if self._is_in_files(name):
            return name
        if not _MODEL.fullmatch(name):
            return OTHER
        if not self._fills_in_models:
            return name
        # An input or an output may have given it, and a tool repeats the name that it was given.
        from runner.agents.prices import listed_name

        return listed_name(name) or OTHER

    @cached_property
    def _fills_in_models(self) -> bool:
        actions = (step.action for step in all_steps(self._definitions))
        return any(isinstance(a, PromptAction) and isinstance(a.model, Template) for a in actions)

    def _is_in_files(self, name: str) -> bool:
        return bool(_MODEL.fullmatch(name)) and name in self._words

    @cached_property
    def _words(self) -> frozenset[str]:
        """The words of the pinned files, also without the punctuation of YAML around them."""
        texts = self._definitions.files.values()
        words = {word for text in texts for word in _MODEL.findall(text)}
        return frozenset(words | {word.rstrip(":]") for word in words})

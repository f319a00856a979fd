"""A pipeline file as YAML that knows its lines."""

import re
from pathlib import Path

from providers.registry import join_for_all_forges
from runner.errors import BatonError, Code
from runner.language.diagnostics import Diagnostic, SourceLocation, raise_errors
from runner.language.folder import FileError, read_file
from runner.language.yaml_reader import read_yaml

_SEPARATOR = r"^---[ \t]*(?:#.*)?$"


def read_text(path: Path, shown: str) -> str:
    text = read_file(path)
    if text is None:
        raise BatonError(Code.INVALID_USAGE, f"There is no pipeline file {shown}.")
    if isinstance(text, FileError):
        raise BatonError(Code.INVALID_USAGE, f"{shown}:{text.line}: {text.message}")
    return text


def read_documents(
    text: str, shown: str, found: list[Diagnostic]
) -> tuple[SourceLocation, SourceLocation]:
    """GitLab's `spec` header, which may be empty, and the body."""
    # What a `!reference` points to is not looked up. Without its tag it is a harmless list.
    text = re.sub(r"(?<=[\s\[,])!reference(?=\s*\[)", " " * len("!reference"), text)
    header, line = "", 1
    spec = re.search(r"^[\"']?spec[\"']? *:", text, re.M)
    if spec and (end := re.compile(_SEPARATOR, re.M).search(text, spec.end())):
        header, text = text[: end.start()], text[end.start() :]
        line += header.count("\n")
    mistakes: list[Diagnostic] = []
    first, body = read_yaml(header, shown, mistakes), read_yaml(text, shown, mistakes, line)
    raise_errors(Code.INVALID_USAGE, mistakes)
    assert first and body
    if not isinstance(body.value, dict):
        kinds = join_for_all_forges(lambda provider: f"{provider.name} {provider.pipeline_noun}")
        raise BatonError(Code.INVALID_USAGE, f"{shown} is no {kinds}.")
    return first._replace(found=found), body._replace(found=found)

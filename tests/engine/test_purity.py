"""The engine cannot reach a clock, a file, a process or the network."""

import ast
from pathlib import Path

import pytest

import runner.engine

PURE_MODULES = {
    *("__future__", "collections", "contextlib", "datetime", "enum", "functools", "graphlib"),
    *("hashlib", "heapq", "itertools", "json", "pydantic", "re", "typing", "typing_extensions"),
}
PURE_PACKAGES = ("runner.engine", "runner.language", "runner.errors")
IMPURE_CALLS = {"open", "print", "input", "__import__", "now", "utcnow", "today"}


def impurities(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = (
                [node.module] if isinstance(node, ast.ImportFrom) else [a.name for a in node.names]
            )
            yield from (
                n
                for n in names
                if n.split(".")[0] not in PURE_MODULES and not n.startswith(PURE_PACKAGES)
            )
        elif (
            isinstance(node, ast.Call)
            and (name := ast.unparse(node.func).split(".")[-1]) in IMPURE_CALLS
        ):
            yield name


def test_engine_has_no_impure_imports_or_calls():
    files = sorted(Path(runner.engine.__file__).parent.glob("*.py"))
    assert len(files) > 20
    assert {
        path.name: found for path in files if (found := list(impurities(path.read_text())))
    } == {}


@pytest.mark.parametrize(
    "source", ["import time", "from os import path", "datetime.now()", "open(x)"]
)
def test_purity_check_detects_impure_code(source):
    assert list(impurities(source))

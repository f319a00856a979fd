"""The page of differences from teamai agrees with the checker and with the JSON Schema."""

import re

import pytest

from runner.language.shapes import workflow_schema
from tests.language.samples import errors, workflow
from tests.rigs.tools import ROOT

PAGE = (ROOT / "docs/reference/teamai.md").read_text()
SCHEMA = workflow_schema()

# Each construct that the table of refusals names, with a step and a header that use it.
REFUSED = {
    "role": ("id: a, prompt: x, workspace: new, role: review", ""),
    "private": ("id: a, command: x", "private: true"),
    "workspace: {confined}": ("id: a, prompt: x, workspace: {confined: evidence}", ""),
    "workspace: {clone}": ("id: a, prompt: x, workspace: {clone: {commit: abc}}", ""),
    "workspace: {team}": ("id: a, prompt: x, workspace: {team: {branch: b}}", ""),
    "deliver: publish": ("id: a, prompt: x, workspace: new, deliver: publish", ""),
    "workflow": ("id: a, command: x, output: {made: workflow}", ""),
    "workflow: {from}": ("id: a, workflow: {from: b}", ""),
    "scorers: {batch: true}": ("id: a, prompt: x, scorers: {names: [s], batch: true}", ""),
    "scorers: {start: workflow}": ("id: a, prompt: x, scorers: {names: s, start: workflow}", ""),
}

# The keys that teamai has too, by the key that holds them. A step's keys count as top-level.
TEAMAI = {
    "": """schemaVersion name description inputs outputs defaults ends loop timeout budget setup
        steps finally invoke alias workspace id needs if command prompt prompt_file answer
        answer_file workflow env with agent tool model output end break for_each approve choose
        interactive session scorers requires max_turns on_limit permissions deliver writes
        continue_on_failure""",
    "approve": "message required",
    "budget": "tokens",
    "choose": "message options default",
    "defaults": "inputs model requires scorers",
    "finally": "id needs if command env output timeout",
    "for_each": "items max_parallel",
    "loop": "back_to max_iterations while",
    "model": "name effort",
    "requires": "env labels network isolation strict host",
    "scorers": "names sampling batch start",
    "session": "from",
    "setup": "command requires",
    "workflow": "steps ends outputs loop",
}


def section(title):
    return PAGE.split(f"\n## {title}\n")[1].split("\n## ")[0]


def keys_in(node):
    """Yield each key, with its schema, of the maps that a value of this schema may be."""
    if not isinstance(node, dict):
        return
    if "$ref" in node:
        yield from keys_in(SCHEMA["$defs"][node["$ref"].rpartition("/")[2]])
    yield from node.get("properties", {}).items()
    for inner in (node.get("items"), *node.get("anyOf", ()), *node.get("oneOf", ())):
        yield from keys_in(inner)


def additions(node, holder=""):
    """Yield the keys that teamai lacks, as `key` or `holder.key`, but none inside those."""
    for key, inner in keys_in(node):
        if key not in TEAMAI.get(holder, "").split():
            yield f"{holder}.{key}".removeprefix(".")
        elif key != "steps":
            yield from additions(inner, key)


def test_each_refusal_on_the_page_has_an_example_here():
    rows = re.findall(r"(?m)^\|([^|]*)\|", section("What Baton refuses"))
    assert re.findall(r"`([^`]+)`", " ".join(rows)) == list(REFUSED)


@pytest.mark.parametrize(("step", "header"), REFUSED.values(), ids=REFUSED)
def test_what_the_page_calls_refused_is_unsupported(step, header):
    assert [each.code for each in errors(workflow([step], header))] == ["unsupported"]


def test_every_key_is_teamais_or_is_listed_as_an_addition():
    added = {*additions(SCHEMA), *additions(SCHEMA["$defs"]["Step"])}
    assert {"on", "once", "budget.usd", "deliver.key", "finally.requires"} <= added
    table = "".join(re.findall(r"(?m)^\|.*", section("What Baton adds")))
    assert not added - set(re.findall(r"`([^`]+)`", table))

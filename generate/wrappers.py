"""Generate the inputs and outputs of each forge's wrapper: the Action and the GitLab template."""

import re
from collections.abc import Mapping
from typing import Any

import yaml

from generate.text import listed, replace_region
from providers.output_files import dotenv_name
from runner.ci.input_types import JobInput
from runner.ci.inputs import expandable_inputs, inputs_of

# What `runner/ci/reporting.py` publishes.
OUTPUTS = {
    "run": "The run's id.",
    "status": "One of waiting, succeeded, failed and cancelled, or skipped if no run was started.",
    "end": "The end that the run reached, if any.",
    "refused": "Whether a refused approval stopped a part of the run, as true or false.",
    "outputs": "The workflow's outputs, as a JSON object.",
    "branches": "The run's branches, as a JSON list.",
    "pr-urls": "The pull requests that the run delivered, as a JSON list.",
    "tokens": "How many tokens the run has used, in all its jobs.",
    "cost-usd": "The run's estimated cost in US dollars, in all its jobs. It leaves out what has "
    "no known price, and is empty if that is everything.",
    "shards": 'After a scatter, the shards for a matrix, as a JSON list such as ["1/2","2/2"].',
}

_GITLAB_TYPES: dict[type, str] = {bool: "boolean", int: "number", list: "array"}


def description(row: JobInput[Any], forge: str = "") -> str:
    text = row.description.replace("{expandable}", listed(expandable_inputs()))
    return " ".join(filter(None, [text, row.forge_notes.get(forge)]))


def default(row: JobInput[Any], forge: str) -> object:
    value = row.forge_defaults.get(forge, row.default)
    return "" if value is None else value


def as_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def github_action(text: str) -> str:
    rows, inputs = inputs_of("github"), {}
    for name, row in rows.items():
        inputs[name] = {"description": description(row, "github")}
        if value := as_text(default(row, "github")):
            inputs[name]["default"] = value
    outputs = {
        name: {"description": meaning, "value": f"${{{{ steps.baton.outputs.{name} }}}}"}
        for name, meaning in OUTPUTS.items()
    }
    variables = {r.variable: f"${{{{ inputs.{r.name} }}}}" for r in rows.values() if r.exported}
    return _fill(text, inputs=inputs, outputs=outputs, variables=variables)


def gitlab_template(text: str) -> str:
    rows = inputs_of("gitlab")
    inputs = {name: _gitlab_input(row) for name, row in rows.items()}
    variables = {
        row.variable: _gitlab_variable(row)
        for name, row in rows.items()
        if row.exported and name != "shard"  # which the template sets according to `parallel`
    }
    # This line is inside a script, where a marker would become part of the job.
    names = "|".join(dotenv_name(name).removeprefix("BATON_") for name in OUTPUTS)
    text = re.sub(r"baton_names='.*'", f"baton_names='{names}'", text)
    return _fill(text, inputs=inputs, variables=variables)


def _gitlab_input(row: JobInput[Any]) -> dict[str, object]:
    value = default(row, "gitlab")
    optional = {"type": _GITLAB_TYPES.get(type(value)), "options": list(row.choices)}
    given = {key: each for key, each in optional.items() if each}
    return {"description": description(row, "gitlab"), **given, "default": value}


def _gitlab_variable(row: JobInput[Any]) -> object:
    value = f"$[[ inputs.{row.name} ]]"
    if type(default(row, "gitlab")) in _GITLAB_TYPES:
        return f"{value}$BATON_EMPTY"
    if row.expand == "always":
        return value
    # Baton expands a repeatable input line by line, so that a value may have several lines.
    by_gitlab = row.expand == "optional" and not row.repeatable
    return {"value": value, "expand": "$[[ inputs.expand-variables ]]" if by_gitlab else False}


def _fill(text: str, **regions: Mapping[str, object]) -> str:
    for name, entries in regions.items():
        text = replace_region(text, name, yaml.safe_dump(entries, sort_keys=False, width=88))
    return text

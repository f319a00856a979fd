"""Each recipe's cases pass as `baton add` writes them, and notice any reversed condition."""

import json
from pathlib import Path

import pytest

from runner.agents.registry import TOOLS
from runner.cases.case import read_cases
from runner.cases.results import run_case
from runner.language.folder import folder_of
from runner.language.pull import pull
from runner.language.types import JSON, as_declared
from runner.language.yaml_reader import read_yaml
from runner.recipes.built_in import HELLO, descriptions, recipe_for
from tests.rigs import repos

RECIPES = list(descriptions())
PROJECTS = {
    "none": {},
    "node": {"package.json": '{"scripts": {"test": "node --test"}}', "yarn.lock": ""},
    "python": {"pyproject.toml": "[project]", "tests/a.py": ""},
    "rust": {"Cargo.toml": ""},
}


@pytest.mark.parametrize("project", PROJECTS)
def test_the_cases_of_every_recipe_pass_and_reach_every_step(baton, project):
    repos.seeded_repo(baton.repo, PROJECTS[project] | {"README.md": ""})
    assert "Wrote .baton/tests/hello.yaml" in baton("init").out
    for name in RECIPES:
        baton("add", name)
    done = baton("test", "--json")
    assert done.status == 0, done
    assert {case["workflow"] for case in done.data["cases"]} == {HELLO, *RECIPES}
    assert (done.data["unreached"], done.data["untested"]) == ({}, [])
    assert [case["notes"] for case in done.data["cases"] if case["notes"]] == []


def conditions(value, place=()):
    """Yield the place of each `if`, `while` and `break`, at any depth."""
    children = value.items() if isinstance(value, dict) else enumerate(value)
    for key, each in children:
        if key in ("if", "while", "break"):
            yield (*place, key)
        elif isinstance(each, dict | list):
            yield from conditions(each, (*place, key))


def recipe(name):
    found = recipe_for(name, Path("/nonexistent"))
    return as_declared(read_yaml(found.text, name, []).value, JSON), dict(found.files)


def statuses(name, flow, files):
    folder = folder_of(files | {f"workflows/{name}.yaml": json.dumps(flow)})
    definitions = pull(folder, {}, built_in_tools=TOOLS).pin(name)
    file = read_cases(files[f"tests/{name}.yaml"].decode(), name, lambda _: definitions)
    return [run_case(case, definitions) for case in file.cases]


MUTANTS = [(name, place) for name in RECIPES for place in conditions(recipe(name)[0])]


def test_the_recipes_conditions_are_all_found():
    written = "".join(recipe_for(name, Path("/nonexistent")).text for name in RECIPES)
    assert len(MUTANTS) == sum(written.count(f" {key}: ") for key in ("if", "while", "break")) > 20


@pytest.mark.parametrize(
    ("name", "place"),
    MUTANTS,
    ids=lambda each: ".".join(map(str, each)) if isinstance(each, tuple) else each,
)
def test_a_reversed_condition_fails_a_case(name, place):
    flow, files = recipe(name)
    holder = flow
    for key in place[:-1]:
        holder = holder[key]
    holder[place[-1]] = f"!({holder[place[-1]]})"
    results = statuses(name, flow, files)
    assert "error" not in {each.status for each in results}
    # An expectation has to notice it, and not only an unknown value on the new path.
    assert any(failure.values for each in results for failure in each.failures)


def test_a_reversed_condition_makes_the_command_fail(baton):
    baton("add", "triage")
    file = baton.repo / ".baton/workflows/triage.yaml"
    file.write_text(file.read_text().replace("if: event.thread\n", 'if: "!event.thread"\n'))
    done = baton("test")
    assert done.status == 1 and "FAILED  a duplicate is labelled" in done.out

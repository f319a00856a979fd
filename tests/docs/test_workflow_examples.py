"""Every workflow in the docs is valid, by the checker and by the JSON Schema.

A yaml block with a top-level `schemaVersion` is a whole file. One with a top-level `steps:` is a
fragment, and gets a header, unless its steps are a CI job's, with `uses` or `run`. An example may
run the whole files on its own page, and name any prompt file, script, agent or scorer.
"""

import re
from pathlib import Path
from textwrap import dedent

import pytest
from jsonschema import Draft202012Validator

from runner.agents import registry
from runner.language.folder import folder_of
from runner.language.pull import pull
from runner.language.shapes import workflow_schema
from runner.language.types import JSON, as_declared
from runner.language.workflow_folder import EXECUTABLE
from runner.language.yaml_reader import read_yaml
from tests.language.samples import SCORER

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
SCHEMA = Draft202012Validator(workflow_schema())
EVERY_KEY = (ROOT / "tests/language/every_key.yaml").read_text()


def as_json(text):
    return as_declared(read_yaml(text, "", []).value, JSON)


def examples(page):
    blocks = re.findall(r"(?ms)^ *```ya?ml\n(.*?)^ *```", page.read_text())
    for number, block in enumerate(map(dedent, blocks)):
        if re.search(r"(?m)^schemaVersion:", block):
            yield re.search(r"(?m)^name: *(\S+)", block)[1], block
        elif re.search(r"(?m)^steps:", block) and not re.search(r"(?m)^[ -]*(uses|run):", block):
            name = f"block-{number + 1}"
            yield name, f"{block}schemaVersion: v1alpha1\nname: {name}\ndescription: A part.\n"


@pytest.mark.parametrize(
    ("page", "name", "text"),
    [pytest.param(p, n, text, id=f"{p.name}-{n}") for p in PAGES for n, text in examples(p)],
)
def test_workflow_example_in_the_docs_is_valid(page, name, text):
    files = {f"workflows/{each}.yaml": block for each, block in [*examples(page), (name, text)]}
    prompts = "prompts"
    if f"/{name}/WORKFLOW.yaml\n" in text:
        prompts = f"workflows/{name}"
        files[f"{prompts}/WORKFLOW.yaml"] = files.pop(f"{prompts}.yaml")
    for path in re.findall(r"prompt_file: *(?:prompts/)?([\w./-]+)", page.read_text()):
        files[f"{prompts}/{path}"] = "A prompt."
    for agent in re.findall(r"agent: *([\w-]+)", text):
        files[f"agents/{agent}.md"] = "Instructions."
    for scorer in re.findall(r"scorers: [^[\n]*\[([\w-]+)", text):
        files[f"scorers/{scorer}.md"] = SCORER
    for servers in re.findall(r"(?m)^mcp:\n(?: .*\n)+", page.read_text())[:1]:
        files["config.yaml"] = files.get("config.yaml", "") + servers
    scripts = [f"{prompts}/{path}" for path in re.findall(r"_WORKFLOW_DIR/([\w./-]+)", text)]
    folder = folder_of(files | dict.fromkeys(scripts, ""), modes=dict.fromkeys(scripts, EXECUTABLE))
    assert pull(folder, {}, built_in_tools=registry.TOOLS).pin(name).name == name
    SCHEMA.validate(as_json(text))


def test_json_schema_is_valid_and_accepts_every_workflow_key():
    Draft202012Validator.check_schema(SCHEMA.schema)
    SCHEMA.validate(as_json(EVERY_KEY))


@pytest.mark.parametrize(
    ("right", "wrong"), [("session:", "sesion:"), ("5m", "5"), ("description:", "x-description:")]
)
def test_json_schema_rejects_a_wrong_key_or_value(right, wrong):
    assert not SCHEMA.is_valid(as_json(EVERY_KEY.replace(right, wrong)))

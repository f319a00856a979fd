"""Generated files are up to date, and a new job input needs only one row in the table."""

import shutil

import pytest
import yaml

from generate import FILES, ROOT, stale_files, write_files
from runner.ci.config import JobConfig
from runner.ci.input_types import JobInput, positive
from runner.ci.inputs import JobInputs
from runner.cli.parser import parse
from runner.cli.pipeline_inputs import declare
from runner.dryrun.pipeline import github, gitlab
from runner.dryrun.pipeline.yaml_file import read_documents


def assert_up_to_date(root):
    stale = list(stale_files(root))
    assert not stale, f"Run `make generate`. These files are stale: {', '.join(stale)}"


@pytest.fixture
def root(tmp_path):
    """A folder with a copy of each generated file."""
    for name in FILES:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / name)
    return tmp_path


def test_no_generated_file_is_stale():
    assert_up_to_date(ROOT)


@pytest.mark.parametrize(
    "name", ["action.yml", "templates/baton.yml", "docs/reference/job-inputs.md"]
)
def test_a_hand_edit_fails_the_check_until_the_file_is_generated_again(root, name):
    text = (root / name).read_text()
    (root / name).write_text(text.replace("max-duration", "max-time", 1))
    with pytest.raises(AssertionError, match=f"make generate.*{name}"):
        assert_up_to_date(root)
    assert write_files(root) == [name]
    assert (root / name).read_text() == text


def test_a_wrapper_that_lost_a_marker_is_an_error(root):
    action = root / "action.yml"
    action.write_text(action.read_text().replace("# END outputs", ""))
    with pytest.raises(ValueError, match="END outputs"):
        stale_files(root)


@pytest.fixture
def new_row():
    JobInputs.max_widgets = JobInput[int](
        "The most widgets.", name="max-widgets", default=3, metavar="N", parse=positive
    )
    yield
    del JobInputs.max_widgets


@pytest.mark.parametrize(
    ("arguments", "env", "value"),
    [([], {}, 3), (["--max-widgets", "5"], {}, 5), ([], {"BATON_INPUT_MAX_WIDGETS": "7"}, 7)],
)
def test_a_new_row_reaches_the_parser_and_the_jobs_config(new_row, arguments, env, value):
    assert JobConfig(parse(["ci", *arguments], env), env).max_widgets == value


def test_a_new_row_reaches_the_action(new_row):
    action = yaml.safe_load(stale_files()["action.yml"])
    assert action["inputs"]["max-widgets"] == {"description": "The most widgets.", "default": "3"}
    [env] = [step["env"] for step in action["runs"]["steps"] if step.get("id") == "baton"]
    assert env["BATON_INPUT_MAX_WIDGETS"] == "${{ inputs.max-widgets }}"


def test_a_new_row_reaches_the_gitlab_template(new_row):
    header, body = yaml.safe_load_all(stale_files()["templates/baton.yml"])
    declared = {"description": "The most widgets.", "type": "number", "default": 3}
    assert header["spec"]["inputs"]["max-widgets"] == declared
    variables = body["$[[ inputs.job ]]"]["variables"]
    assert variables["BATON_INPUT_MAX_WIDGETS"] == "$[[ inputs.max-widgets ]]$BATON_EMPTY"


def test_a_new_row_reaches_the_reference_page(new_row):
    page = stale_files()["docs/reference/job-inputs.md"]
    assert "| `max-widgets` | `--max-widgets N` | `3` | The most widgets. |" in page


@pytest.mark.parametrize(
    ("given", "codes"),
    [
        ("max-widgets: 2", []),
        ("max-widgets: many", ["invalid_input"]),
        ("max_widgets: 2", ["unknown_input"]),
    ],
)
def test_a_new_row_reaches_the_pipeline_linter(new_row, given, codes, tmp_path):
    found = []
    workflow = f"jobs: {{a: {{steps: [{{uses: o/baton@v2, with: {{{given}}}}}]}}}}"
    pipeline = f"include: [{{component: host/g/baton/baton@2, inputs: {{{given}}}}}]"
    jobs = github.read_jobs(read_documents(workflow, "a.yml", found)[1], ROOT)
    jobs += gitlab.read_jobs(read_documents(pipeline, "b.yml", found)[1], tmp_path)
    assert len([declare(job) for job in jobs]) == 2
    assert [each.code for each in found] == codes * 2

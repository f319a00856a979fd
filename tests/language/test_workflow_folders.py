"""Workflows in folders and namespaces: what is found, refused and pinned."""

import os

import pytest

from runner.errors import BatonError
from runner.language.folder import folder_of, read_folder
from runner.language.pinned import changed_files, load_pinned
from runner.language.pull import pins_the_same
from tests.language.samples import errors, pull_folder, pull_workflow, workflow
from tests.rigs.repos import write

VALID = workflow(["id: a, command: x"])
MAIN = "workflows/w/WORKFLOW.yaml"
FOLDER = {MAIN: VALID, "workflows/w/run.sh": "echo one\n"}


def checked(files, kept=(), modes=()):
    return pull_folder(folder_of(files, modes=dict(modes)), kept)


def problems(result):
    return [(each.file.removeprefix(".baton/"), each.code) for each in result.diagnostics]


@pytest.fixture
def both(tmp_path):
    """Check the files from disk, and assert that memory gives the same."""

    def check(files):
        write(tmp_path, files)
        from_disk = read_folder(tmp_path, ".baton")
        assert from_disk.files == folder_of(files).files
        assert pull_folder(from_disk).diagnostics == checked(files).diagnostics
        return pull_folder(from_disk)

    return check


@pytest.mark.parametrize(
    "path", [MAIN, "workflows/team/w.yaml", "workflows/team/w.yml", "workflows/t/w/WORKFLOW.yaml"]
)
def test_a_workflow_keeps_its_bare_name_and_can_be_called(both, path):
    result = both({path: VALID, "workflows/p.yaml": workflow(["id: a, workflow: w"], name="p")})
    assert (result.workflows, result.diagnostics) == ({"p": "current", "w": "current"}, [])
    assert set(load_pinned("p", result.pin("p").files).workflows) == {"p", "w"}


@pytest.mark.parametrize(
    "text",
    [
        "".join(f"  {line}\n" for line in VALID.splitlines()),
        "# A note.\n---\n"
        + VALID.replace("schemaVersion: v1alpha1", '"schemaVersion": "v1alpha1"'),
        '{"name": "w", "description": "d", "steps": [{"id": "a", "command": "x"}],\n'
        ' "schemaVersion": "v1alpha1"}',
    ],
)
def test_a_namespace_takes_any_style_of_yaml(both, text):
    assert both({"workflows/team/w.yaml": text}).workflows == {"w": "current"}


@pytest.mark.parametrize(
    ("content", "code"),
    [
        (VALID.replace("schemaVersion: v1alpha1\n", ""), "missing_key"),
        (VALID + "  - {", "yaml_syntax"),
        (VALID.encode("utf-16"), "unreadable"),
        (VALID.encode() + b"# caf\xe9\n", "unreadable"),
    ],
)
def test_a_broken_workflow_in_a_namespace_is_reported(both, content, code):
    assert problems(both({"workflows/t/w.yaml": content})) == [("workflows/t/w.yaml", code)]


def test_scripts_and_data_in_other_subfolders_are_neither_errors_nor_pinned(both):
    files = {
        "workflows/w.yaml": VALID,
        "workflows/scripts/x.sh": "echo\n",
        "workflows/scripts/logo.png": b"\x89PNG\0",
        "workflows/data/cases.yaml": "cases:\n  - schemaVersion: v1alpha1\n",
        "workflows/data/build.yaml": "steps: [{name: gcc}]\n",
        "workflows/data/image.yaml": "schemaVersion: 2.0.0\n",
        "workflows/data/latin.yaml": b"town: K\xf6ln\n",
        "workflows/data/workflow.yaml": "kind: Workflow\n",
        "workflows/data/deep/w.yaml": "{{ not yaml",
        "workflows/.old/w/WORKFLOW.yaml": VALID,
        "workflows/team/.old/WORKFLOW.yaml": VALID,
    }
    result = both(files)
    assert (result.diagnostics, list(result.pin("w").files)) == ([], ["workflows/w.yaml"])
    assert list(result.workflows) == ["w"]


def test_starting_a_data_file_says_why_it_is_no_workflow():
    with pytest.raises(BatonError, match=r"team/w\.yaml has no `schemaVersion"):
        checked({"workflows/team/w.yaml": ""}).pin("w")


def test_other_yaml_in_a_folder_is_data(both):
    other = workflow(["id: a, command: x"], name="n")
    data = {"n.yaml": other, "n/WORKFLOW.yaml": other, "secrets.yaml": "secrets: []"}
    result = both(FOLDER | {f"workflows/w/{path}": text for path, text in data.items()})
    assert (result.workflows, result.diagnostics) == ({"w": "current"}, [])
    assert result.pin("w").files["workflows/w/n.yaml"] == other
    with pytest.raises(BatonError, match="only data of the workflow"):
        result.pin("n")


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("w/workflow.yaml", "w/WORKFLOW.yaml"),
        ("team/w/WORKFLOW.yml", "team/w/WORKFLOW.yaml"),
        ("a/b/w/WORKFLOW.yaml", "a/w/WORKFLOW.yaml"),
        ("a/b/w.yaml", "a/w.yaml"),
        ("a/w.YAML", "a/w.yaml"),
    ],
)
def test_a_misnamed_or_too_deep_workflow_is_told_where_to_go(both, path, expected):
    with pytest.raises(BatonError, match=f"{path}:1: .* move it to .baton/workflows/{expected}"):
        both({f"workflows/{path}": VALID}).pin("w")


def test_the_name_must_be_the_folders():
    [error] = checked({"workflows/v/WORKFLOW.yaml": VALID}).diagnostics
    assert 'the folder is named "v"' in error.message


@pytest.mark.parametrize(
    ("first", "second", "code", "state"),
    [
        ("a/w.yaml", "b/w/WORKFLOW.yaml", "workflow_namespace_conflict", "none"),
        ("w.yaml", "old/w.yaml", "workflow_namespace_conflict", "none"),
        ("w.yaml", "w/WORKFLOW.yaml", "duplicate_file", "kept"),
    ],
)
def test_a_name_that_is_defined_twice_cannot_start(first, second, code, state):
    kept = checked({f"workflows/{first}": VALID}).kept
    result = checked({f"workflows/{first}": VALID, f"workflows/{second}": VALID}, kept)
    assert (problems(result), result.workflows) == ([(f"workflows/{second}", code)], {"w": state})
    with pytest.raises(BatonError, match=f"same name as .baton/workflows/{first}"):
        result.pin("w")


def test_a_run_of_format_1_sees_no_subfolder():
    files = {"workflows/w.yaml": VALID}
    folder = folder_of(files | {"workflows/old/w.yaml": VALID, MAIN: VALID})
    assert pins_the_same(folder, {}, load_pinned("w", files, 1), ())


def test_litter_is_not_pinned(both):
    names = ".DS_Store .env .git/config __pycache__/a.pyc run.sh~ #run.sh# a.bak lib/Thumbs.db"
    litter = {f"workflows/w/{name}": b"\xff\0" for name in names.split()}
    assert both(FOLDER | litter).pin("w").files == checked(FOLDER).pin("w").files


@pytest.mark.parametrize(
    ("content", "pinned"),
    [
        (b"\xef\xbb\xbfa\r\nb\r\n", "a\nb\n"),
        (b"a\rb\r", "a\nb\n"),
        (b"tr -d '\r'\r\n", "tr -d '\r'\n"),
    ],
)
def test_line_ends_become_lf_but_a_cr_inside_a_line_stays(both, content, pinned):
    assert both({MAIN: VALID, "workflows/w/a": content}).pin("w").files["workflows/w/a"] == pinned


@pytest.mark.parametrize(
    ("files", "at", "cause"),
    [
        ({"lib/a.bin": b"ok\n\xff"}, "w/lib/a.bin:2", "not UTF-8"),
        ({"a.txt": "a".encode("utf-16-le")}, "w/a.txt:1", "NUL bytes"),
        ({"a\nb": ""}, r"w/a\nb:1", "control character"),
        ({"a": "x" * 600_000, "b": "x" * 500_000}, "w:1", "more than 1 MiB, and a is"),
        (dict.fromkeys(map(str, range(1000)), ""), "w:1", "more than 1,000 files"),
    ],
)
def test_an_unfit_folder_is_refused_and_its_last_valid_version_is_kept(both, files, at, cause):
    files = {MAIN: VALID} | {f"workflows/w/{path}": text for path, text in files.items()}
    [error] = both(files).diagnostics
    assert str(error).startswith(f".baton/workflows/{at}: ") and cause in error.message
    assert error.code == "workflow_folder_invalid"
    before = checked(FOLDER, modes={"workflows/w/run.sh": "100755"})
    assert checked(files, before.kept).pin("w", last_valid=True).files == before.pin("w").files


def test_the_limit_counts_lf_line_ends():
    lines = (2**20 - len(VALID)) // 2
    assert not checked({MAIN: VALID, "workflows/w/a": "x\r\n" * lines}).diagnostics
    assert checked({MAIN: VALID, "workflows/w/a": "x\n" * (lines + 1)}).diagnostics


def test_a_huge_file_or_a_pipe_is_refused_without_reading_it(tmp_path):
    write(tmp_path, FOLDER | {"workflows/w/huge": ""})
    os.mkfifo(tmp_path / "workflows/w/a-pipe")
    [error] = pull_folder(read_folder(tmp_path, ".baton")).diagnostics
    assert "not a regular file" in error.message
    os.truncate(tmp_path / "workflows/w/huge", 2**40)
    [error] = pull_folder(read_folder(tmp_path, ".baton")).diagnostics
    assert "more than 1 MiB, and huge is" in error.message


@pytest.mark.parametrize(("link", "target"), [("a", "run.sh"), ("lib", ".."), ("a", "nowhere")])
def test_a_symlink_also_drops_the_kept_version(tmp_path, link, target):
    write(tmp_path, FOLDER)
    (tmp_path / "workflows/w" / link).symlink_to(target)
    result = pull_folder(read_folder(tmp_path, ".baton"), checked(FOLDER).kept)
    assert problems(result) == [(f"workflows/w/{link}", "workflow_folder_invalid")]
    assert (result.workflows, result.kept["workflows"]) == ({"w": "none"}, {})


@pytest.mark.parametrize(
    ("edit", "modes", "path"),
    [
        ({"workflows/w/run.sh": "echo two\n"}, {}, "run.sh"),
        ({"workflows/w/lib/new": ""}, {}, "lib/new"),
        ({"workflows/w/run.sh": None}, {}, "run.sh"),
        ({}, {"workflows/w/run.sh": "100755"}, "run.sh"),
    ],
)
def test_each_kind_of_change_is_noticed(edit, modes, path):
    before = checked(FOLDER)
    files = {name: text for name, text in (FOLDER | edit).items() if text is not None}
    pinned, folder = load_pinned("w", before.pin("w").files), folder_of(files, modes=modes)
    assert changed_files(pinned, folder_of(FOLDER)) == []
    assert changed_files(pinned, folder) == [f".baton/workflows/w/{path}"]
    assert not pins_the_same(folder, before.kept, pinned, ())
    assert pull_folder(folder, before.kept).kept == pull_folder(folder).kept != before.kept


@pytest.mark.parametrize("key", ["prompt_file", "answer_file"])
@pytest.mark.parametrize(
    ("written", "problem"),
    [
        ("./text/ask.md", None),
        ("text/../text/ask.md", 'has ".."'),
        ("../../prompts/shared.md", "is outside .baton/workflows/w/"),
        ("/etc/passwd", "is outside"),
        ("shared.md", "does not read prompts/"),
        ("text/aks.md", 'did you mean "text/ask.md"'),
        (".modes", "there is no file"),
    ],
)
def test_a_prompt_file_is_relative_to_the_folder(key, written, problem):
    text = workflow([f"id: a, {key}: {written}, output: {{text: string}}"])
    result = checked({MAIN: text, "workflows/w/text/ask.md": "Own.", "prompts/shared.md": "Ask."})
    if problem:
        [error] = result.diagnostics
        assert error.code == "invalid_prompt_file" and problem in error.message
    else:
        flow = load_pinned("w", result.pin("w").files).workflows["w"]
        assert flow.steps["a"].action.template.source == "Own."


@pytest.mark.parametrize(
    ("steps", "header"),
    [
        (["id: a, command: 'sh $BATON_WORKFLOW_DIR/a'"], ""),
        (["id: a, workflow: {steps: [{id: b, command: 'rm -r ${TEAMAI_WORKFLOW_DIR}/a'}]}"], ""),
        (["id: a, command: x"], "setup: {command: sh $BATON_WORKFLOW_DIR/a}"),
        (["id: a, command: x"], "finally: [{id: z, command: sh $BATON_WORKFLOW_DIR/a}]"),
    ],
)
def test_the_variable_is_an_error_in_a_single_file_only(steps, header):
    [error] = errors(workflow(steps, header))
    assert "move this file to workflows/w/WORKFLOW.yaml" in error.message
    assert not checked({MAIN: workflow(steps, header)}).diagnostics


@pytest.mark.parametrize(
    "step",
    [
        "command: 'sh ${BATON_WORKFLOW_DIR:-.}/a'",
        "command: 'true # not $BATON_WORKFLOW_DIR'",
        "command: 'BATON_WORKFLOW_DIR=ci; sh $BATON_WORKFLOW_DIR/a'",
        "command: 'sh $BATON_WORKFLOW_DIR/a', env: {BATON_WORKFLOW_DIR: ci}",
        "command: 'echo $BATON_WORKFLOW_DIRS'",
    ],
)
def test_a_single_file_may_give_the_variable_a_value(step):
    assert not errors(workflow([f"id: a, {step}"]))


def test_a_prompt_in_a_single_file_gets_a_warning():
    text = workflow(["id: a, prompt: Run $BATON_WORKFLOW_DIR/a, workspace: new"])
    [warning] = pull_workflow(text).diagnostics
    assert warning.severity == "warning" and "only for a workflow in a folder" in warning.message

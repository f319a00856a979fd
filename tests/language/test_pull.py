"""Which version of each workflow is kept, and what a run pins."""

import json

import pytest

from runner.errors import BatonError, Code
from runner.language import versions
from runner.language.definition import Agent
from runner.language.folder import folder_of, read_folder
from runner.language.pinned import changed_files, load_pinned
from runner.language.pull import pull
from tests.language.samples import pull_folder, pull_workflow, workflow


def parent(name, child, output="n", extra=""):
    reader = f"id: b, needs: a, command: x, if: steps.a.outputs.{output}{extra}"
    return workflow([f"id: a, workflow: {child}", reader], name=name)


def child(name, output="n", step="command: x", header=""):
    return workflow([f"id: c, {step}"], f"outputs: {{{output}: steps.c.outcome}}{header}", name)


def revisions(p, c):
    return {
        "parent": {
            "same": parent(p, c),
            "edited": parent(p, c, extra=", timeout: 1s"),
            "invalid": parent(p, c, extra=", timeout: 1"),
            "unknown key": parent(p, c, extra=", colour: red"),
            "renamed": parent(p, c, "m"),
        },
        "child": {
            "same": child(c),
            "edited": child(c, step="command: y"),
            "invalid": "steps: [",
            "bad template": child(c, step="prompt: '{{ inputs.x }}'"),
            "renamed": child(c, "m"),
            "new input": child(c, header="\ninputs: {x: string}"),
            "cycle": child(c, step=f"workflow: {p}"),
        },
    }


def save(path, revision, texts):
    path.parent.mkdir(exist_ok=True)
    if revision == "symlinked":
        (path.parent.parent / path.name).write_text(texts["same"])
        path.symlink_to(path.parent.parent / path.name)
    elif revision == "unreadable":
        path.mkdir()  # unlike a mode, this stops root too
    elif revision != "deleted":
        path.write_text(texts[revision])


@pytest.mark.parametrize(("p", "c"), [("a", "z"), ("z", "a")])
@pytest.mark.parametrize(
    ("parent_is", "child_is", "expected"),
    [
        ("same", "same", ("current", "current")),
        ("edited", "edited", ("current", "current")),
        ("invalid", "edited", ("kept", "current")),
        ("edited", "invalid", ("current", "kept")),
        ("invalid", "invalid", ("kept", "kept")),
        ("unknown key", "same", ("none", "current")),
        ("same", "bad template", ("none", "none")),
        ("deleted", "same", (None, "current")),
        ("edited", "deleted", ("none", None)),
        ("unreadable", "unreadable", ("kept", "kept")),
        ("same", "unreadable", ("current", "kept")),
        ("symlinked", "same", ("none", "current")),
        ("same", "symlinked", ("none", "none")),
        ("same", "renamed", ("none", "current")),
        ("renamed", "renamed", ("current", "current")),
        ("renamed", "same", ("none", "current")),
        ("invalid", "renamed", ("none", "current")),
        ("edited", "new input", ("none", "current")),
        ("same", "cycle", ("current", "kept")),
        ("edited", "cycle", ("kept", "kept")),
        ("invalid", "cycle", ("kept", "kept")),
    ],
)
def test_pull_keeps_exactly_the_versions_that_can_start(
    tmp_path, p, c, parent_is, child_is, expected
):
    texts = revisions(p, c)
    first = {f"workflows/{p}.yaml": parent(p, c), f"workflows/{c}.yaml": child(c)}
    before = json.loads(json.dumps(pull(folder_of(first), {}).kept))
    save(tmp_path / f"workflows/{p}.yaml", parent_is, texts["parent"])
    save(tmp_path / f"workflows/{c}.yaml", child_is, texts["child"])
    folder = read_folder(tmp_path, ".baton")

    result = pull(folder, before)
    assert (result.workflows.get(p), result.workflows.get(c)) == expected
    assert result.kept == pull(folder, before).kept, "lazy parsing must not change the result"
    assert pull(folder, result.kept).kept == result.kept
    for name, state in zip((p, c), expected, strict=True):
        assert (name in result.kept["workflows"]) == (state in ("current", "kept"))
        path = f"workflows/{name}.yaml"
        if state in ("current", "kept"):
            files = result.pin(name, last_valid=True).files
            assert files[path] == (first if state == "kept" else folder.files)[path]
            assert name in load_pinned(name, files).workflows
        else:
            assert pin_error(result, name, last_valid=True).code is Code.WORKFLOW_NOT_FOUND
    if expected[0] and expected != ("current", "current"):
        assert pin_error(result, p).code is Code.WORKFLOW_INVALID


def pin_error(result, name, **options):
    with pytest.raises(BatonError) as caught:
        result.pin(name, **options)
    return caught.value


VALID = workflow(["id: a, command: x"])


def test_symlinked_workflows_folder_has_no_versions(tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "real/w.yaml").write_text(VALID)
    (tmp_path / "workflows").symlink_to("real")
    result = pull(read_folder(tmp_path, ".baton"), pull_workflow(VALID).kept)
    assert result.kept["workflows"] == {}
    assert [each.code for each in result.diagnostics] == ["symlink"]


def test_prompt_behind_a_symlink_is_refused(tmp_path):
    for name in ("workflows", "prompts", "outside"):
        (tmp_path / name).mkdir()
    (tmp_path / "outside/p.md").write_text("Private")
    (tmp_path / "prompts/link").symlink_to("../outside")
    (tmp_path / "workflows/w.yaml").write_text(workflow(["id: a, prompt_file: link/p.md"]))
    assert "is a symlink" in pin_error(pull(read_folder(tmp_path, ".baton"), {}), "w").message


def test_yaml_and_yml_of_one_name_are_an_error_and_the_kept_copy_stays():
    result = pull_workflow(VALID, {"workflows/w.yml": VALID}, pull_workflow(VALID).kept)
    assert [each.code for each in result.diagnostics] == ["duplicate_file"]
    assert result.workflows == {"w": "kept"}


def test_run_pins_what_it_uses_and_never_the_variables():
    used = {
        "prompts/p.md": "Review.",
        "agents/critic.md": "---\nmodel: small\n---\nBe blunt.\n",
        "config.yaml": "tools: {default: codex}",
        "env/secrets.yaml": "secrets: [{key: TOKEN}]",
    }
    unused = {"env/env.yaml": "variables: []", "agents/x.md": "", "workflows/broken.yaml": "["}
    text = workflow(["id: a, prompt_file: p.md, agent: critic"])
    files = pull_workflow(text, used | unused).pin("w").files
    assert files == {"workflows/w.yaml": text, **used}
    again = load_pinned("w", files)
    assert again.agents == {"critic": Agent("Be blunt.", ".baton/agents/critic.md", "small")}
    assert (again.config.tools, list(again.secrets)) == ({"default": "codex"}, ["TOKEN"])


def test_kept_child_keeps_its_own_text_of_a_shared_prompt():
    text = workflow(["id: a, prompt_file: p.md", "id: b, needs: a, workflow: c"])
    files = {"workflows/c.yaml": child("c", step="prompt_file: p.md"), "prompts/p.md": "old"}
    changed = {"workflows/c.yaml": "[", "prompts/p.md": "new"}
    pinned = pull_workflow(text, changed, pull_workflow(text, files).kept).pin("w", last_valid=True)
    flows = load_pinned("w", pinned.files).workflows
    assert flows["w"].steps["a"].action.template.source == "new"
    assert flows["c"].steps["c"].action.template.source == "old"


def test_pin_does_not_parse_an_unrelated_unchanged_workflow(monkeypatch):
    others = {"workflows/c.yaml": child("c")}
    kept, parsed, real = pull_workflow(VALID, others).kept, [], versions.WorkflowVersion
    monkeypatch.setattr(
        versions, "WorkflowVersion", lambda *args: parsed.append(args[1]) or real(*args)
    )
    result = pull_workflow(VALID, others, kept)
    result.pin("w")
    assert (result.kept, parsed) == (kept, ["w"])


def test_load_pinned_skips_the_checks():
    unchecked = workflow(["id: a, command: x, if: false"])
    assert load_pinned("w", {"workflows/w.yaml": unchecked}).workflows["w"].steps["a"].condition


@pytest.mark.parametrize("files", [{}, {"workflows/w.yaml": "steps: ["}])
def test_load_pinned_refuses_missing_or_damaged_files(files):
    with pytest.raises(BatonError) as caught:
        load_pinned("w", files)
    assert caught.value.code is Code.RUN_UNREADABLE


def test_unknown_workflow_name_gets_a_suggestion():
    assert 'did you mean "w"' in pin_error(pull_workflow(VALID), "ww").message


def test_kept_copies_in_a_newer_format_are_refused():
    with pytest.raises(BatonError, match="format 2") as caught:
        pull_workflow(VALID, kept={"format": 2})
    assert caught.value.code is Code.INVALID_STATE


def test_changed_files_lists_only_files_that_a_run_would_pin():
    files = {
        "workflows/w.yaml": workflow(["id: a, prompt_file: p.md, agent: codex"]),
        "prompts/p.md": "One\n",
    }
    pinned = pull_folder(folder_of(files)).pin("w")
    same = {"prompts/p.md": "One\r\n", "prompts/q.md": "x", "workflows/n.yaml": child("n")}
    assert changed_files(pinned, folder_of(files | same)) == []
    other = {"prompts/p.md": "Two", "agents/codex.md": "x", "config.yaml": "tools: {}"}
    assert changed_files(pinned, folder_of(other)) == sorted(
        f".baton/{path}" for path in (*other, "workflows/w.yaml")
    )

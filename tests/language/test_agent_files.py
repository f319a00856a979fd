"""Agent files, as Claude Code and teamai accept them."""

import pytest

from runner.agents import registry
from runner.errors import BatonError
from runner.language.definition import Model
from runner.language.folder import folder_of
from runner.language.pinned import changed_files, load_pinned
from runner.language.pull import pins_the_same
from runner.language.root_files import RootFiles, root_files_of
from tests.language.samples import pull_folder, workflow

SHARED, OWN, YAML = ".claude/agents/r.md", ".baton/agents/r.md", ".baton/agents/r.yaml"
TEAM = "name: r\ndescription: Reviews.\ninstructions: |\n  Be strict.\n"


def markdown(keys, body="Be strict."):
    return f"---\n{keys}\n---\n{body}\n"


def project(files, agent="r"):
    steps = [f"id: a, prompt: x, workspace: checkout, agent: {agent}"]
    own = {path.removeprefix(".baton/"): files[path] for path in files if path[:7] == ".baton/"}
    folder = folder_of({"workflows/w.yaml": workflow(steps, "inputs: {bug: string}"), **own})
    return folder._replace(outside=root_files_of(files))


def agent_of(files, tool="claude", name="r"):
    """Return the agent as a later job reads it, from the pinned files."""
    pulled = pull_folder(project(files, name))
    assert pulled.diagnostics == []
    definitions = load_pinned("w", pulled.pin("w").files)
    return definitions.agent_for(definitions.workflows["w"].steps["a"].action, tool)


def notes(agent):
    return [(each.line, each.field, each.message) for each in agent.left_off]


def test_own_markdown_comes_before_yaml_and_both_before_claude_codes():
    files = {OWN: "Own.", YAML: TEAM, SHARED: markdown("name: r", "Shared.")}
    for path, text in [(OWN, "Own."), (YAML, "Be strict."), (SHARED, "Shared.")]:
        assert (agent_of(files).file, agent_of(files).instructions) == (path, text)
        del files[path]


def test_claude_codes_agent_is_found_by_its_name_in_any_subfolder():
    files = {
        ".claude/agents/quality/review.md": markdown("name: r\ndescription: a: b", "Found."),
        ".claude/agents/README.md": "# Our agents",
        ".claude/agents/broken.md": b"---\n\xff",
    }
    assert agent_of(files).instructions == "Found."
    [error] = pull_folder(project(files, "rr")).diagnostics
    assert 'did you mean "r"' in error.message


def test_file_name_in_a_subfolder_serves_if_it_is_unique():
    files = {".claude/agents/a/r.md": markdown("name: Two Words")}
    assert agent_of(files).file == ".claude/agents/a/r.md"
    [error] = pull_folder(project(files | {".claude/agents/b/r.md": "x"})).diagnostics
    assert error.code == "missing_agent"


def test_agent_that_only_has_a_tool_is_not_troubled_by_claude_codes_folder(tmp_path):
    mapped = {".baton/config.yaml": "tools: {r: codex}"}
    assert agent_of(mapped | {".claude/agents/R.md": "x"}) is None
    (tmp_path / ".claude").mkdir()
    (tmp_path / ".claude/agents").symlink_to(tmp_path.parent)
    assert pull_folder(project(mapped)._replace(outside=RootFiles(tmp_path))).diagnostics == []
    [error] = pull_folder(project({})._replace(outside=RootFiles(tmp_path))).diagnostics
    assert ".claude/agents is a symlink that leaves the repository" in error.message


@pytest.mark.parametrize("name", ["codex", "mine"])
def test_name_of_a_tool_does_not_pick_up_claude_codes_agent(name):
    files = {f".claude/agents/{name}.md": markdown(f"name: {name}\ntools: Bash")}
    files[".baton/config.yaml"] = "custom_tools: {mine: {command: x}}"
    assert agent_of(files, name=name) is None


@pytest.mark.parametrize("path", [SHARED, OWN])
@pytest.mark.parametrize(
    ("keys", "tools"),
    [
        ("color: red", None),
        ("tools: Read, Grep", ("Read", "Grep")),
        ("tools: Read Grep", ("Read", "Grep")),
        ('tools: ["Read", "Bash(git *)"]', ("Read", "Bash(git *)")),
        ("tools:\n  - Read, Grep  # both\n  - Read", ("Read", "Grep")),
        ("tools:\n\t- Read\n\t- Grep", ("Read", "Grep")),
        ("tools: Task(a, b), Bash(git diff:*)", ("Task(a, b)", "Bash(git diff:*)")),
        ("tools: [Task(a, b)]", ("Task(a, b)",)),
        ("tools: *", None),
        ("tools: []", ()),
        ("tools:", ()),
        ('description: Use it. Example: <example>user: "hi"</example>\ntools: Read', ("Read",)),
        ("description: [WIP] `x` for @me\ntools:\n  - Read", ("Read",)),
        ("description: Examples:\n<example>\nIt helps.\n</example>\ntools: Read", ("Read",)),
    ],
)
def test_tools_are_read_in_each_form(path, keys, tools):
    agent = agent_of({path: markdown(f"name: r\n{keys}\nmaxTurns: 7\ndisallowedTools: Edit")})
    assert (agent.tools, agent.denied_tools, agent.max_turns) == (tools, ("Edit",), 7)
    assert (agent.instructions, agent.left_off) == ("Be strict.", ())


@pytest.mark.parametrize("path", [SHARED, OWN])
def test_file_saved_on_windows_means_the_same(path):
    text = markdown("description: a: b\ntools: Read\nmodel: opus", "One.\nTwo.")
    saved = text.replace("\n", "\r\n").encode("utf-8-sig")
    assert agent_of({path: saved}) == agent_of({path: text})


@pytest.mark.parametrize("path", [".baton/agents/r.md", ".claude/agents/r.md"])
def test_text_before_the_front_matter_drops_no_limit_in_silence(path):
    text = markdown("tools: Read")
    agent = agent_of({path: f"<!-- generated -->\n<!-- a\nb -->\n{text}"})
    assert (agent.tools, agent.instructions) == (("Read",), "Be strict.")
    [warning] = pull_folder(project({path: f"# Reviewer\n\n{text}"})).diagnostics
    assert (warning.line, warning.code) == (3, "left_off")


def test_indented_dashes_close_the_front_matter_except_in_a_block_of_text():
    pasted = agent_of({SHARED: "---  \ntools: Read  \n  ---  \nOne.\n---\nTwo."})
    block = agent_of(
        {SHARED: markdown("description: |\n  a\n  ---\ntools: Read", "One.\n---\nTwo.")}
    )
    assert pasted == block and (block.tools, block.instructions) == (("Read",), "One.\n---\nTwo.")


@pytest.mark.parametrize("path", [SHARED, OWN])
def test_model_inherit_is_no_choice(path):
    agent = agent_of({path: markdown("model: Inherit")}, "codex")
    assert (agent.model, agent.left_off) == (None, ())


def test_model_in_claude_codes_folder_reaches_another_tool_only_through_an_alias():
    files = {SHARED: markdown("model: sonnet\neffort: max")}
    assert agent_of(files)[2:4] == ("sonnet", "max") and not agent_of(files).left_off
    other = agent_of(files, "codex")
    assert other[2:4] == (None, None)
    assert [each[:2] for each in notes(other)] == [(3, "effort"), (2, "model")]
    files[".baton/models/aliases.yaml"] = "aliases: {sonnet: {codex: gpt-5.5}}"
    mapped = agent_of(files, "codex")
    assert (*mapped[2:4], notes(mapped)) == ("sonnet", None, notes(other)[:1])
    assert agent_of(files).model == Model("sonnet"), "the alias has nothing for this tool"
    assert agent_of({OWN: files[SHARED]}, "codex")[2:4] == ("sonnet", "max")


def test_hooks_are_on_only_where_claude_code_reads_the_file_itself():
    text = markdown("hooks: {Stop: [{hooks: [{type: command, command: x}]}]}")
    assert notes(agent_of({SHARED: text})) == []
    for agent in (agent_of({SHARED: text}, "codex"), agent_of({OWN: text})):
        assert [each[:2] for each in notes(agent)] == [(2, "hooks")]


def test_braces_in_claude_codes_folder_are_text():
    body = r"Check ${{ inputs.bug }}, {{ inputs.bug }} and \{{ inputs.bug }}."
    assert agent_of({SHARED: markdown("name: r", body)}).instructions == body


def test_each_key_without_effect_is_named_with_its_line():
    keys = (
        "description: a: b\nskills: [x]\nhooks:\n  pre: echo\ntype: coder\npriority: 1\nmemory:\n"
        "allowed-tools: Read\nx-own: 1\nmcpServers: [docs, {db: {command: x}}]\ntools: mcp__a-b__c"
    )
    agent = agent_of({SHARED: markdown(keys)})
    lines = [(3, "skills"), (4, "hooks"), (9, "allowed-tools"), (6, "")]
    assert [each[:2] for each in notes(agent)] == lines
    assert "rename it to `tools`" in notes(agent)[2][2]
    assert notes(agent)[3][2].startswith("type, priority: left off")
    assert {name: each.line for name, each in agent.servers.items()} == {
        "docs": 11,
        "db": 11,
        "a-b": 12,
    }


def test_teamai_file_has_extras_for_each_tool_and_names_other_targets():
    text = TEAM + (
        "model: big\ntools: []\ntargets: [claude, codex]\ntool_extras:\n"
        "  claude: {disallowedTools: Bash, maxTurns: 3, color: red}\n"
        "  codex: {model_reasoning_effort: high, sandbox_mode: read-only}\n"
    )
    claude, codex, other = (agent_of({YAML: text}, t) for t in ("claude", "codex", "opencode"))
    assert claude[2:8] == ("big", None, None, ("Bash",), 3, ())
    assert codex[2:7] == ("big", "high", None, (), None)
    assert [each[:2] for each in notes(codex)] == [(10, "tool_extras.codex")]
    assert [each[:2] for each in notes(other)] == [(7, "targets")]


@pytest.mark.parametrize(
    ("path", "text", "line", "words"),
    [
        (SHARED, "---\nname: r\nText", 1, "never closed"),
        (SHARED, markdown("tools:\n  write: false"), 2, "must be a list"),
        (SHARED, markdown("disallowedTools: [Edit, Write"), 2, '"[Edit" is not a tool'),
        (SHARED, markdown("maxTurns: many"), 2, "whole number"),
        (SHARED, markdown("model: [a, b]"), 2, "one name"),
        (SHARED, markdown("  - tools"), 2, "not a map"),
        (OWN, markdown("tool: Read"), 2, 'did you mean "tools"'),
        (OWN, markdown("tools: Read\ntools: Bash"), 3, "repeated"),
        (YAML, "name: r\ndescription: d\n", 1, "is required"),
        (YAML, "- r\n", 1, "is not a map"),
        (YAML, TEAM + "  Mind {{ inputs.bug }}.\n", 5, "takes no template"),
        (YAML, TEAM + "tool_extras: [x]\n", 5, "must be a map"),
    ],
)
def test_error_in_a_used_file_is_reported_and_blocks_the_run(path, text, line, words):
    pulled = pull_folder(project({path: text}))
    [error] = pulled.diagnostics
    assert (error.file, error.line, words in error.message) == (path, line, True), error
    with pytest.raises(BatonError, match=f"{path}:{line}"):
        pulled.pin("w")


def test_files_that_no_step_uses_are_neither_checked_nor_pinned():
    files = {OWN: "x", ".claude/agents/other.md": "---\n", ".baton/agents/other.yaml": "["}
    pulled = pull_folder(project(files))
    assert pulled.diagnostics == []
    assert [*pulled.pin("w").files] == ["agents/r.md", "workflows/w.yaml"]


def test_edited_file_outside_the_folder_is_not_the_pinned_one():
    files = {SHARED: markdown("tools: Read")}
    pinned = pull_folder(project(files)).pin("w")
    assert pins_the_same(project(files), {}, pinned, registry.TOOLS)
    assert changed_files(pinned, project(files)) == []
    for path in (SHARED, OWN):
        edited = project(files | {path: markdown("tools: Bash")})
        assert not pins_the_same(edited, {}, pinned, registry.TOOLS)
        assert changed_files(pinned, edited) == [path]


def test_run_of_format_1_reads_only_its_own_markdown():
    folder = project({YAML: TEAM, SHARED: markdown("tools: Read")})
    files = {"workflows/w.yaml": folder.files["workflows/w.yaml"]}
    assert pins_the_same(folder, {}, load_pinned("w", files, 1), registry.TOOLS)
    files["agents/r.md"] = markdown("model: inherit")
    assert load_pinned("w", files, 1).agents["r"].model == "inherit"

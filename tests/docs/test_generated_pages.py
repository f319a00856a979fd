"""The generated pages follow the source, and text that does not match it is an error."""

import re
from enum import StrEnum, auto

import pytest

from generate import errors_page, options_page, workflow_keys_page
from generate.page_text import PageText, TextMismatchError
from runner.cli.parser import COMMANDS, build_parser
from runner.language.shapes import workflow_schema

OPTION = r"(?<![\w-])--[a-z][a-z-]*"


@pytest.fixture
def edit_text(monkeypatch):
    """Set one entry of a page's text, or remove it with None."""

    def edit(module, part, name, entry):
        def edited(file):
            text = PageText(file)
            text.parts[part][name] = entry
            if entry is None:
                del text.parts[part][name]
            return text

        monkeypatch.setattr(module, "PageText", edited)

    return edit


@pytest.mark.parametrize(
    ("module", "part", "name", "entry", "message"),
    [
        (errors_page, "Code", "timeout", None, "Add text for: timeout"),
        (errors_page, "DiagnosticCode", "cycle", {"meaning": "A."}, r"Add text for: cycle \(fix\)"),
        (errors_page, "Finding", "gone", {"meaning": "A.", "fix": "B."}, "source lacks: gone"),
        (errors_page, "headings", "not_followed", None, "Add text for: not_followed"),
        (workflow_keys_page, "step", "deliver.draft", None, "Add text for: deliver.draft"),
        (workflow_keys_page, "file", "loop.gone", {"meaning": "A."}, "source lacks: loop.gone"),
        (options_page, "commands", "gone", "A.", "source lacks: gone"),
        (options_page, "options", "clean", {"--gone": "A."}, "source lacks: --gone"),
    ],
)
def test_page_text_that_does_not_match_the_source_is_an_error(
    edit_text, module, part, name, entry, message
):
    edit_text(module, part, name, entry)
    with pytest.raises(TextMismatchError, match=rf"generate/\w+\.yaml .*`{part}.*{message}"):
        module.render("")


def test_a_comment_after_a_blank_line_starts_a_group_of_codes():
    class Sample(StrEnum):
        # The first group.
        A = auto()
        # A remark on one code.
        B = auto()

        # The second group, with a comment
        # of two lines.
        C = auto()

    assert errors_page.groups(Sample) == [["a", "b"], ["c"]]


def test_each_command_lists_the_options_of_its_help():
    sections = dict(re.findall(r"(?ms)^### (.*?)\n(.*?)(?=^#|\Z)", options_page.render("")))
    for name in COMMANDS:
        own = sections[f"`baton {name}`"]
        groups = ["general", *re.findall(r"\(#(\w+)-options\)", own)]
        text = own + "".join(sections[f"{group.capitalize()} options"] for group in groups)
        listed = re.findall(OPTION, " ".join(re.findall(r"(?m)^\| (.*?) \| ", text)))
        usage = re.findall(OPTION, build_parser(name).format_usage())
        assert set(listed) - {"--help", "--version"} == set(usage), name


def test_workflow_key_types_and_required_flags_come_from_the_schema(monkeypatch):
    schema = workflow_schema()
    step = schema["$defs"]["Step"]
    step["properties"]["workspace"]["enum"] = ["here", "there"]
    step["required"].append("workspace")
    monkeypatch.setattr(workflow_keys_page, "workflow_schema", lambda: schema)
    page = workflow_keys_page.render("")
    assert "| `workspace` | `here` or `there` | yes |" in page
    assert "| `loop.max_iterations` | integer, at least 1 | yes |" in page

"""Job logs, outputs and summaries: untrusted text never acts as a runner command."""

import json
import re
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from providers.errors import ProviderError
from providers.github import PROVIDER as GITHUB
from providers.gitlab import PROVIDER as GITLAB
from providers.output_files import write_outputs, write_summary
from providers.provider import GENERIC
from providers.registry import detect
from providers.sanitize import LogSanitizer, sanitize_text

PIECES = [":", "::", "#", "##", "[", "error]", "section_start", "section_", "end", "vso", "x", "0K"]
PIECES += [" ", "\t", "\xa0", "\n", "\r", "\x1b", "\x1b[", "\x1b[31m", "\0", "\x85", "\ufeff"]
hostile = st.lists(st.sampled_from(PIECES), max_size=30).map("".join)


def commands(log):
    """Return the lines that GitHub's or GitLab's runner would treat as commands."""
    lines = re.split(r"\r\n|\r|\n", log)
    signs = r"^\s*::|##(vso)?\[|section_(start|end):|\x1b"
    return [line for line in lines if re.search(signs, line)]


def written(platform, act):
    parts = []
    act(platform.open_log(parts.append, clock=lambda: 99.5))
    return "".join(parts)


@given(hostile)
def test_sanitizer_leaves_no_command_for_any_chunk_boundaries(text):
    whole = sanitize_text(text)
    assert commands(whole) == []
    for chunks in [text, *((text[:at], text[at:]) for at in range(len(text)))]:
        assert "".join(map(LogSanitizer().feed, chunks)) == whole


def test_sanitizer_changes_only_commands_and_control_sequences():
    ordinary = "std::vector a[0] ## heading\n\ttests/a.py::test 漢 100%\n"
    assert sanitize_text(ordinary) == ordinary
    assert sanitize_text(" ::error::a\r\n\x1b[1mb ##[group]\rc") == " : :error::a\nb ## [group]\nc"


@given(hostile, hostile)
def test_github_log_contains_only_batons_commands_each_on_its_own_line(text, title):
    def act(log):
        log.text(text)
        log.group(title)
        log.text(text)
        log.annotate("error", text, file=title, line=3, title=title)
        log.text(text)
        log.end_group()
        log.end_group()

    found = commands(written(GITHUB, act))
    assert [re.match(r"::(\w+)", line)[1] for line in found] == ["group", "error", "endgroup"]
    assert "##[" not in "".join(found)


def test_github_annotation_is_escaped_and_truncated():
    log = written(GITHUB, lambda log: log.annotate("warning", "5%\nb", file="a,b:c", line=2))
    assert log == "::warning file=a%2Cb%3Ac,line=2::5%25%0Ab\n"
    assert written(GITHUB, lambda log: log.annotate("error", "x" * 9999)).count("x") == 4096


def test_generic_annotation_is_a_plain_line():
    log = written(GENERIC, lambda log: log.annotate("error", "b", file="a", line=2))
    assert log == "a:2: error: b\n"


def test_gitlab_sections_pair_up_and_step_output_cannot_end_one():
    def act(log):
        log.group("one\ntwo")
        log.text("\x1b[0Ksection_end:1:baton_1\r\x1b[0Kout")
        log.group("next")

    assert written(GITLAB, act) == (
        "\x1b[0Ksection_start:99:baton_1[collapsed=true]\r\x1b[0Kone two\n"
        "section_end :1:baton_1\nout\n"
        "\x1b[0Ksection_end:99:baton_1\r\x1b[0K\n"
        "\x1b[0Ksection_start:99:baton_2[collapsed=true]\r\x1b[0Knext\n"
    )


def test_github_output_value_cannot_set_another_output(tmp_path):
    job = detect({})._replace(provider=GITHUB, outputs_file=tmp_path / "out")
    job.outputs_file.write_text("earlier=1\n")
    values = {"end": "a\nEOF\nstatus=succeeded\n::error::", "run": "r1"}
    [note] = write_outputs(job, values | {"outputs": "x" * 500_000}, tmp_path)
    assert "outputs was left out" in note
    text = job.outputs_file.read_text()
    entry = r"(?s)([\w-]+)<<(\w+)\n(.*?)\n\2\n"
    assert {name: value for name, _, value in re.findall(entry, text)} == values
    assert re.sub(entry, "", text) == "earlier=1\n"


def test_dotenv_omits_multiline_and_oversized_values_and_escapes_variables(tmp_path):
    job = detect({})._replace(provider=GITLAB)
    urls = ["$KEY ${KEY} %KEY% $$ %% \\$KEY"]
    values = {"outputs": "漢" * 1700, "run": "r1", "end": "a\nPATH=x", "pr-urls": json.dumps(urls)}
    for _ in range(2):
        notes = write_outputs(job, values, tmp_path)
    assert [note.split()[2] for note in notes] == ["end", "outputs"]
    run, listed = (tmp_path / "baton.env").read_text().splitlines()
    assert (run, re.findall("[$%]", listed)) == ("BATON_RUN_ID=r1", [])
    assert json.loads(listed.removeprefix("BATON_PR_URLS=")) == urls


def test_sourcing_the_dotenv_file_runs_no_command(tmp_path):
    text = json.dumps({"a": '`touch a` $(touch b) "; touch c; \\"; touch d'}, separators=(",", ":"))
    write_outputs(detect({}), {"outputs": text}, tmp_path)
    subprocess.run(["sh", "-ec", ". ./baton.env"], cwd=tmp_path, check=True)
    assert [each.name for each in tmp_path.iterdir()] == ["baton.env"]


def test_summary_is_truncated_to_the_limit_with_a_notice(tmp_path):
    job = detect({})._replace(provider=GITHUB, summary_file=tmp_path / "summary")
    for _ in range(2):
        write_summary(job, "| 漢字 |\n" * 200_000, tmp_path)
    assert 1_000_000 < job.summary_file.stat().st_size <= 1024 * 1024
    assert "| 漢字 |\n\n(Cut here" in job.summary_file.read_text()


def test_unwritable_summary_error_names_the_file(tmp_path):
    (tmp_path / "summary.md").mkdir()
    with pytest.raises(ProviderError, match=r"summary\.md cannot be written"):
        write_summary(detect({}), "x", tmp_path)

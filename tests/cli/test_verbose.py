"""The log handler, the traces of `--verbose`, and the crash log."""

import asyncio
import logging
import os
import re
import stat
from pathlib import Path

import pytest

import runner
from runner.cli import crash_log
from runner.cli.commands import schema, status
from runner.cli.common import open_project
from runner.git.client import Git
from tests.rigs.repos import seeded_repo

FLOW = "steps: [{id: a, command: 'true'}]"
GIT_TRACE = r"(?m)^debug: git [\w-]+.*: exit \d+ in \d+\.\d+ s$"
# Neither its name nor its form gives it away, so only the project's declaration does.
SECRET, DECLARED = "plain words here", {".baton/env/secrets.yaml": "secrets: [{key: PHRASE}]"}
logger = logging.getLogger("runner.example")


def test_verbose_traces_git_calls_and_leaves_json_output_alone(project):
    baton = project(FLOW)
    quiet, verbose = baton("check", "--json"), baton("check", "--json", "--verbose")
    assert (quiet.err, verbose.out) == ("", quiet.out)
    assert re.search(GIT_TRACE, verbose.err)


def test_verbose_names_the_folder_in_which_a_step_runs(project):
    baton = project(FLOW)
    assert f"debug: step a: starting in {baton.repo}\n" in baton.run("--verbose").err


def test_verbose_shows_why_a_git_call_failed_with_secrets_masked(project, monkeypatch):
    async def command(options, console):
        await Git(Path.cwd(), console.env).attempt("cat-file", "-t", SECRET)
        await open_project(options, console)

    monkeypatch.setattr(status, "main", command)
    done = project(FLOW, DECLARED)("status", "last", "--verbose", PHRASE=SECRET)
    assert " s: fatal: Not a valid object name <REDACTED:PHRASE>\n" in done.err


@pytest.mark.parametrize(
    ("env", "is_traced"),
    [
        ({"GITHUB_ACTIONS": "true", "RUNNER_DEBUG": "1"}, True),
        ({"GITHUB_ACTIONS": "true", "ACTIONS_STEP_DEBUG": "true"}, True),
        ({"GITLAB_CI": "true", "CI_DEBUG_TRACE": "true"}, True),
        ({"GITLAB_CI": "true", "CI_DEBUG_TRACE": "false", "RUNNER_DEBUG": "1"}, False),
        ({"GITHUB_ACTIONS": "true", "RUNNER_DEBUG": "1", "BATON_RUN": "r1"}, False),
    ],
)
def test_a_forges_debug_switch_turns_on_tracing_except_inside_a_step(project, env, is_traced):
    assert bool(re.search(GIT_TRACE, project(FLOW)("check", **env).err)) is is_traced


def test_logs_before_the_secrets_are_read_leak_none(project, monkeypatch):
    async def command(options, console):
        git = Git(Path.cwd(), console.env)
        await git.attempt("check-ref-format", SECRET, "https://ada:pw@host/x")
        await git.attempt("check-ref-format", "http.extraheader=Authorization: Basic YTpi")
        await open_project(options, console)
        logger.warning(SECRET)
        return 0

    monkeypatch.setattr(status, "main", command)
    done = project(FLOW, DECLARED)("status", "last", "--verbose", PHRASE=SECRET)
    assert "check-ref-format <REDACTED:PHRASE> https://<REDACTED>@host/x: exit" in done.err
    assert "Authorization: <REDACTED>" in done.err and "YTpi" not in done.err
    assert "\nwarning: <REDACTED:PHRASE>\n" in done.err


@pytest.fixture
def main(tmp_path, monkeypatch, capfd):
    """`main(command, *options)` runs it in this process, and returns the status and stderr."""
    monkeypatch.chdir(seeded_repo(tmp_path / "repo", DECLARED))
    monkeypatch.setenv("PHRASE", SECRET)

    def run(command, *options):
        monkeypatch.setattr(schema, "main", command)
        return runner.main(["schema", *options]), capfd.readouterr().err

    return run


def test_main_leaves_no_handler_and_does_not_touch_other_loggers(main, caplog):
    async def command(options, console):
        assert not logging.getLogger("urllib3").isEnabledFor(logging.DEBUG)
        logger.warning("once")
        return 0

    assert [main(command, "--verbose"), main(command)] == [(0, "warning: once\n")] * 2
    ours = [each for each in logging.getLogger("runner").handlers if "runner" in each.__module__]
    assert (ours, logging.getLogger("runner").propagate) == ([], False)


def test_a_record_from_a_thread_is_written_and_is_no_ci_command(main):
    async def command(options, console):
        await asyncio.to_thread(logger.info, "::error::text")
        return 0

    _, printed = main(command)
    assert printed.endswith("error::text\n") and not printed.startswith("::")


def test_a_record_that_cannot_be_formatted_prints_no_traceback(main):
    async def command(options, console):
        handler = logging.getLogger("runner").handlers[-1]
        handler.handle(logger.makeRecord("", logging.INFO, "", 0, "%d", (SECRET,), None))
        return 0

    assert main(command) == (0, "")


async def crash(options, console):
    await open_project(options, console)
    raise ValueError(os.environ["PHRASE"])


def crash_logs():
    return sorted(Path(os.environ["BATON_HOME"], "crash-logs").iterdir())


def test_an_internal_error_names_a_private_masked_log(main):
    exit_status, printed = main(crash, "--dir", ".baton")
    (path,) = crash_logs()
    text = path.read_text()
    assert (exit_status, stat.S_IMODE(path.stat().st_mode)) == (2, 0o600)
    assert str(path) in printed and "Traceback" not in printed
    assert f"Baton: {runner.__version__}\nPython: 3." in text and "git version" in text
    assert "\npydantic: " in text and "Command: baton schema --dir .baton" in text
    assert "ValueError: <REDACTED:PHRASE>" in text and SECRET not in text + printed


def test_verbose_also_prints_the_crash_log(main):
    assert main(crash, "--verbose")[1].count(crash_logs()[0].read_text()) == 1


def test_baton_debug_prints_the_masked_traceback(main, monkeypatch):
    monkeypatch.setenv("BATON_DEBUG", "1")
    _, printed = main(crash)
    assert "Traceback" in printed and SECRET not in printed


def test_only_the_newest_crash_logs_are_kept(main, monkeypatch):
    monkeypatch.setattr(crash_log, "MAX_LOGS", 2)
    printed = [main(crash)[1] for _ in range(3)]
    assert len(crash_logs()) == 2 and any(str(path) in printed[-1] for path in crash_logs())


def test_an_internal_error_is_reported_when_its_log_cannot_be_written(main):
    home = Path(os.environ["BATON_HOME"])
    home.mkdir(parents=True, exist_ok=True)
    (home / "crash-logs").write_text("not a folder")
    exit_status, printed = main(crash)
    assert exit_status == 2 and "internal_error: Baton has a bug (ValueError: <RED" in printed

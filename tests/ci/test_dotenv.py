"""GitLab's dotenv report holds only Baton's outputs, whatever a step leaves at its path."""

import subprocess

import pytest

from tests.packaging.pipeline_files import ACTION, TEMPLATE_JOB

PLANTED = {
    "file": 'echo PLANTED=yes >> "$REPORT"; chmod 400 "$REPORT"',
    "folder": 'mkdir "$REPORT"; echo PLANTED=yes > "$REPORT/a"',
    "link": 'echo PLANTED=yes > "$REPORT.other"; ln -s "$REPORT.other" "$REPORT"',
    "pipe": 'mkfifo "$REPORT"',
}


@pytest.mark.parametrize("kind", PLANTED)
def test_baton_replaces_a_planted_dotenv_report(pipeline, tmp_path, kind):
    report = tmp_path / "report.env"
    ci = pipeline(f"steps: [{{id: a, command: '{PLANTED[kind]}'}}]", platform="gitlab")
    assert ci.job(REPORT=report).run("flow", "--dotenv", report).status == 0
    assert not report.is_symlink()
    names = [line.partition("=")[0] for line in report.read_text().splitlines()]
    assert (len(names), "PLANTED" in names) == (len(ACTION["outputs"]), False)

    before = report.read_text()
    assert end_of_job(tmp_path, f'cp {report} "$REPORT"').read_text() == before


def end_of_job(folder, before):
    report = folder / ".baton-state/baton-1.env"
    report.parent.mkdir()
    script = "\n".join([before, "baton_status=0", TEMPLATE_JOB["script"][-1]])
    env = {"BATON_INPUT_DOTENV": report, "REPORT": report, "PATH": "/usr/bin:/bin"}
    subprocess.run(["sh", "-ec", script], cwd=folder, env=env, check=True, timeout=60)
    return report


@pytest.mark.parametrize("kind", PLANTED)
def test_job_script_removes_a_planted_dotenv_report(tmp_path, kind):
    assert not end_of_job(tmp_path, PLANTED[kind]).exists()


def test_job_script_drops_dotenv_lines_that_are_not_plain_outputs(tmp_path):
    lines = r"BATON_END=$A\nBATON_END=%%A%%\nBATON_END=a\rA=b\nBATON_SOURCE=a\nBATON_END=ok\nA=b"
    report = end_of_job(tmp_path, f"printf '{lines}' > \"$REPORT\"")
    assert report.read_bytes() == b"BATON_END=ok\n"

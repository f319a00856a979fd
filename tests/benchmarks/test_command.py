"""The benchmarks run, and report no figure for work that failed. Timings are not checked."""

import subprocess
import sys

import pytest

from benchmarks import chain, projects
from benchmarks.lab import LabOptions, NotDoneError, open_lab
from tests.rigs.tools import ROOT

# The others start Baton many times, or install it.
CHEAP = ["startup", "new", "flood", "engine"]


def test_the_cheap_cases_fill_a_table_at_toy_sizes():
    command = [sys.executable, "-m", "benchmarks", "--toy", *CHEAP]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    rows = [line[2:-2].split(" | ") for line in done.stdout.splitlines() if line.startswith("| ")]
    assert {len(row) for row in rows} == {6}
    assert list(dict.fromkeys(row[0] for row in rows)) == ["Case", *CHEAP]
    for _, _, target, _, _, verdict in rows[1:]:
        assert verdict in (("holds", "**misses**") if target else ("",))


@pytest.mark.parametrize("command", ["true", "false", "echo 0 >> $TALLY"])
def test_a_step_that_fails_or_does_other_work_is_not_timed(command, monkeypatch):
    monkeypatch.setattr(chain, "_LOOP", command)
    with open_lab(LabOptions(toy=True)) as lab, lab.cleared_afterwards():
        repo = projects.repository(lab, 1)
        with pytest.raises(NotDoneError):
            chain.shell_loop(lab, repo, 2)

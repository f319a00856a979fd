"""Baton's own pipeline fixes a clone of Baton on a branch, and a second job tests that branch."""

import sys
from pathlib import Path

from tests.e2e.forges import reported_ranges, work_on_origin
from tests.rigs import repos
from tests.rigs.tools import ROOT

OWN = (".baton/workflows/tidy.yaml", ".github/workflows/tidy.yml", ".gitignore")
# The real targets download every dependency. These link the tests' own environment instead.
MAKEFILE = f"venv:\n\tmkdir .venv && ln -s {Path(sys.executable).parent} .venv/bin\nwheels:\n"
UNTIDY = "import os\nfrom pathlib import Path\ndef test_is_tidy( ):\n  assert {}\n"
CLAIM = "Path(__file__).read_text().startswith('from')"


def test_tidy_fixes_a_branch_in_one_job_and_tests_it_in_the_next(act, baton_snapshot, tmp_path):
    origin, clone = tmp_path / "origin.git", tmp_path / "clone"
    repos.git(tmp_path, "clone", "--bare", baton_snapshot, origin)
    repos.git(tmp_path, "clone", origin, clone)
    files = {name: (ROOT / name).read_text() for name in OWN}
    files |= {"Makefile": MAKEFILE, "tests/test_tidy.py": UNTIDY.format(CLAIM)}
    repos.commit(clone, files | {"tests/test_left_out.py": "raise SystemExit\n"})
    repos.git(clone, "push")

    pipeline = act(origin).run(
        event="workflow_dispatch",
        inputs={"tests": "tests/test_tidy.py"},
        env={"PYTEST_XDIST_AUTO_NUM_WORKERS": "0"},
    )

    assert pipeline.ok, pipeline.log
    fixing, testing = pipeline.jobs["fix"].log, pipeline.jobs["test"].log
    assert "tests/test_tidy.py" in work_on_origin(origin, testing)["fix"]
    fixed = repos.git(origin, "show", f"{reported_ranges(testing)['fix'][0]}:tests/test_tidy.py")
    assert fixed.startswith("from pathlib import Path\n\n\ndef test_is_tidy():\n    assert ")
    assert "1 passed" in testing
    assert "1 passed" not in fixing

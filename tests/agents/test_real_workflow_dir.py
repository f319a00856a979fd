"""The real agents can read their workflow's folder, even without a shell."""

import os
import re
import subprocess

import pytest

from tests.agents.machine import ALL_MODELS, only_claude, write_files
from tests.driver.test_workflow_dir import in_folder
from tests.rigs.baton import COMMAND
from tests.rigs.container import need_back_end
from tests.rigs.model_script import Read, Say
from tests.rigs.repos import seeded_repo
from tests.rigs.tools import need


@pytest.mark.parametrize("tool", [tool for tool in ALL_MODELS if tool != "claude"])
def test_a_read_only_agent_reads_the_folder(machine, model):
    write_files(folder := machine.folder / "a.workflow/flow", {"rubric.md": "pinned-rubric"})
    model.on("Review", Read(str(folder / "rubric.md")), Say("Done."))
    attempt = machine.run("Review", read_only=True, job={"workflow_dir": folder})

    assert (attempt.outputs, attempt.denied) == ({"text": "Done."}, [])
    assert "pinned-rubric" in model.requests[-1].text


@only_claude
def test_a_sandboxed_agent_is_told_where_the_folder_is(tmp_path, model, tool):
    need_back_end("bubblewrap")
    body = "steps: [{id: a, prompt_file: task.md, requires: {isolation: sandbox}}]"
    files = {"task.md": "Review by $TEAMAI_WORKFLOW_DIR/rubric.md", "rubric.md": "pinned-rubric"}
    repo = seeded_repo(tmp_path / "repo", in_folder(body, files))

    def read(prompt):
        return Read(
            re.search(r"TEAMAI_WORKFLOW_DIR is the folder (\S+)\.", prompt)[1] + "/rubric.md"
        )

    model.on("Review", read, Say("Done."))
    env = os.environ | model.env | {"PATH": f"{need(tool).parent}:{os.environ['PATH']}"}
    argv = [*COMMAND, "run", "flow", f"--tools=default={tool}"]
    done = subprocess.run(argv, cwd=repo, env=env, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    assert "pinned-rubric" in model.requests[-1].text

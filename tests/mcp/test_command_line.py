"""A server's code comes from the base, and the folders that it is given from the worktree."""

import os
from pathlib import Path

import pytest

from runner.mcp.command_line import CommandLine, anchored
from tests.rigs.repos import write


@pytest.fixture
def base(tmp_path):
    write(tmp_path, dict.fromkeys(["tools/s.py", "tools/s.js", "docs/a.md", "s.json"], ""))
    return tmp_path


def arranged(base, script, **env):
    return CommandLine.of_script(script).arranged(base, Path("/w"), env).replace(str(base), "/b")


@pytest.mark.parametrize(
    ("script", "wanted"),
    [
        ("npx -y @scope/files . ./docs", "npx -y @scope/files /w /w/docs"),
        ("uvx server-git --repository=. docs", "uvx server-git --repository=/w docs"),
        ("uvx --from ./tools s --project '.'", "uvx --from ./tools s --project /w"),
        ("uv run --python 3.12 --directory . s .", "uv run --python 3.12 --directory . s /w"),
        ("python -m tools.s . ./s.json $KEY", "python -m tools.s /w ./s.json $KEY"),
        ("./tools/s.py .", "./tools/s.py /w"),
    ],
)
def test_a_folder_after_the_servers_name_is_the_worktrees(base, script, wanted):
    assert arranged(base, script) == wanted


@pytest.mark.parametrize(
    "script",
    [
        *("node .", "go run ./tools", "npx -y tsx@4 ./tools", "npm --prefix . run serve"),
        *("env A=b python .", "uv run fastmcp run .", "python -m uv run --project . serve"),
        *("bash tools/s.py", "node -r ./tools/s.js tools/s.js", "cd tools && python s.py ."),
        *("serve . # a comment", 'serve "$(ls)" .', "serve 'open", "serve\n. ./tools"),
    ],
)
def test_whatever_may_be_code_stays_in_the_base(base, script):
    assert arranged(base, script) == script


def test_a_script_of_the_base_works_in_the_worktree(base):
    wanted = 'cd /w; CLAUDE_PROJECT_DIR="$PWD"; exec "$program" /b/tools/s.js --config=/b/s.json /w'
    assert arranged(base, "node tools/s.js --config=s.json .").endswith(wanted)
    assert arranged(base, "node tools/s.js", NODE_OPTIONS="-r ./x") == "node tools/s.js"
    assert anchored({"PYTHONPATH": ".:/x", "A": "."}, base) == {
        "PYTHONPATH": f"{base}:/x",
        "A": ".",
    }


@pytest.mark.parametrize(
    ("script", "needs"),
    [
        *(("npx -y pkg .", False), ("uvx pkg", False), ("cat stdio", False)),
        *(("npx tsx tools/s.js", True), ("uvx --from . s", True), ("npm run serve", True)),
        *(
            ("npx pkg@1", False),
            ("node /opt/s.js", False),
            ("npx own", True),
            ("npx -y kit", True),
            ("from-setup", True),
        ),
        *(("python -m s", True), (".venv/bin/serve", True), ("a | b", True)),
    ],
)
def test_only_the_projects_own_server_needs_its_dependencies(base, script, needs):
    write(base, {"package.json": '{"devDependencies": {"kit": "1"}}'})
    assert CommandLine.of_script(script).needs_project(base, os.defpath) is needs

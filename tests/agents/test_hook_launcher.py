"""Where a wrapped hook runs, and what it leaves in the worktree. No agent takes part."""

import asyncio
import json
import os
import shutil
import subprocess
import venv
from types import SimpleNamespace

import pytest

from runner.agents.hooks.step import StepHooks
from runner.agents.hooks.table import entries
from runner.errors import BatonError
from runner.process.supervise import stream
from runner.secrets.masker import Masker
from tests.rigs.repos import git, seeded_repo, write

FORMAT = """#!/bin/sh
cd "$(dirname "$0")/.."
. lib/style.sh
file=$(cut -d'"' -f4)
sed -i "s/ugly/$STYLE/" "$file"
echo "$file $(git status --porcelain src) $(cat node_modules/kit)"
echo made > generated.txt
mkdir -p logs; echo ran >> logs/events.jsonl
"""
FILES = {"bin/format": FORMAT, "lib/style.sh": "STYLE=neat\n", ".gitignore": "node_modules/\n"}


@pytest.fixture
def root(tmp_path):
    repo = seeded_repo(tmp_path / "naïve [tree]", FILES | {"src/a.py": "old\n"})
    shutil.copytree(repo, tmp_path / "base", ignore=shutil.ignore_patterns(".git"))
    write(repo, {"node_modules/kit": "installed", "src/a.py": "ugly\n"})
    return repo


def formatter(root, *, read_only=False, command="bin/format", **options):
    """Return a function that runs the hook on src/a.py, and the hooks with their log."""
    log, folder = [], root.parent / "scratch/tool"
    folder.mkdir(parents=True)

    async def base_files():
        return root.parent / "base"

    job = SimpleNamespace(cwd=root, env=dict(os.environ), read_only=read_only, lease={}, run=stream)
    job.base_files, job.masker, job.may_not_change = base_files, Masker([]), False
    tool = SimpleNamespace(job=job, folder=folder, private_shell=None)
    tool.log = lambda _, text: log.append(text)
    hooks = StepHooks(tool)
    asyncio.run(hooks.base())
    argv = hooks.wrap(command, "PostToolUse", **options)
    asyncio.run(hooks.prepare([]))

    def run():
        given = json.dumps({"file": str(root / "src/a.py")}, ensure_ascii=False)
        return subprocess.check_output(argv, input=given, text=True, cwd=root / "src")

    return run, hooks, log


@pytest.mark.parametrize("is_edited", [False, True])
def test_a_formatter_changes_the_worktree_with_the_bases_code(root, is_edited):
    run, hooks, log = formatter(root)
    if is_edited:
        write(root, {"lib/style.sh": "STYLE=planted\n"})
    for text in ("ugly\n", "ugly again\n"):
        write(root, {"src/a.py": text})
        assert run() == f"{root}/src/a.py  M src/a.py installed\n"
        assert (root / "src/a.py").read_text() == text.replace("ugly", "neat")
    hooks.finish()

    new = git(root, "ls-files", "--others", "--exclude-standard")
    assert new.split() == ["generated.txt", "logs/events.jsonl"]
    assert ("planted" in (root / "lib/style.sh").read_text()) is is_edited
    assert any("lib/style.sh" in line for line in log) is is_edited


def test_an_edit_made_while_a_hook_runs_in_its_copy_is_kept(root):
    (link := root.parent / "link").symlink_to(root)  # Its own path would be translated.
    meanwhile = f"echo agent | tee {link}/src/a.py {link}/generated.txt"
    run, _, _ = formatter(root, command=f"bin/format; {meanwhile}")
    write(root, {"lib/style.sh": "STYLE=planted\n"})
    run()
    assert {(root / name).read_text() for name in ("src/a.py", "generated.txt")} == {"agent\n"}


def test_a_timeout_stops_all_of_a_hook_and_is_named(root):
    command = "flock held sh -c 'touch began; sleep 600'; exit 2"
    run, hooks, log = formatter(root, command=command, seconds=0.5)
    assert run() == ""
    hooks.finish()
    assert subprocess.run(["flock", "-w", "20", root / "held", "true"]).returncode == 0
    assert [line.partition("failed: ")[2] for line in log] == [
        "it reached its `timeout` of 0.5 seconds"
    ]


def test_a_formatter_changes_nothing_in_a_read_only_step(root):
    run, _, _ = formatter(root, read_only=True)
    assert run() == f"{root}/src/a.py  M src/a.py installed\n"
    assert (root / "src/a.py").read_text() == "ugly\n"
    assert git(root, "ls-files", "--others") == "node_modules/kit"


def test_a_read_only_steps_hook_has_assets_and_packages_and_installs_beside_them(root):
    venv.create(root / ".venv", symlinks=True)
    packages = next(root.glob(".venv/lib/*/site-packages"))
    write(packages, {"kit.py": "print('imported')"})
    site = "import kit, site; open(site.getsitepackages()[0] + '/new.py', 'w')"
    write(root, {".venv/bin/pip": f"#!/bin/sh\ntouch '{packages}/by-pip'\n"})
    (root / ".venv/bin/pip").chmod(0o700)
    (root / "node_modules/own").symlink_to("../src")
    script = f'.venv/bin/python -c "{site}"; .venv/bin/pip; touch node_modules/own/built'
    script += "; rm -r node_modules/*"
    for folder in (root, root.parent / "base"):
        write(folder, {"asset/install.sh": script})
    write(root, {".git/info/exclude": "asset/install.sh\n.venv\n"})
    run, _, _ = formatter(root, read_only=True, command="sh asset/install.sh")

    assert run() == "imported\n"
    assert [path.name for path in packages.iterdir()] == ["kit.py"]
    assert (root / "node_modules/kit").exists()
    assert not (root / "src/built").exists()


@pytest.mark.parametrize(
    ("hooks", "message"),
    [
        (["x"], "`hooks` must be an object"),
        ({"Stop": [{"command": "x"}]}, "`hooks` under Stop must be a list"),
        ({"Stop": [{"hooks": [{"type": "command"}]}]}, "`command` must be text"),
        ({"Stop": [{"hooks": [{"command": "x", "timeout": "5"}]}]}, "must be a number"),
    ],
)
def test_a_malformed_table_is_named(hooks, message):
    with pytest.raises(BatonError, match=f"Cannot read settings.json: .*{message}"):
        list(entries(hooks, "settings.json"))

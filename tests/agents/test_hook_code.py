"""Which of a step's changes keep a hook from running in the worktree itself."""

import shutil

import pytest

from runner.agents.hooks.code import CodeFinder
from runner.agents.hooks.work_copy import changed_code
from tests.rigs.repos import write

BASE = {
    ".claude/hooks/guard.sh": '#!/bin/sh\nROOT="$(cd "$(dirname "$0")/../.." && pwd)"\n'
    '# Don\'t edit src/app.py\n. "$ROOT/lib/common.sh"\n[ -f local.sh ] && . ./local.sh\n'
    'for each in "$ROOT"/checks/*.sh; do "$each"; done > logs/out.sh\n',
    "lib/common.sh": 'HELPER="${HELPER:-$ROOT/bin/helper}"\nruff check src/app.py\n',
    "bin/helper": "#!/usr/bin/env python3\nimport shared\n",
    "bin/shared.py": "",
    "checks/one.sh": "",
    "scripts/guard.py": "import json\nfrom rules import names\nrun(['sh', 'lib/other.sh'])\n",
    "scripts/rules/__init__.py": "",
    "scripts/rules/names.py": "from . import more\n",
    "scripts/rules/more.py": "",
    "scripts/far.py": "import sys\nsys.path.insert(0, somewhere)\nimport shared\n",
    "scripts/unrelated.py": "",
    "scripts/with-env.sh": '#!/bin/sh\nexec python3 "$@"\n',
    "lib/other.sh": "",
    "web/check.mjs": "import {x} from '../lib/util'\n",
    "lib/util.ts": "",
    "package.json": '{"scripts": {"guard": "node web/check.mjs", "start": "python src/app.py"}}',
    "Makefile": "guard: first\n\t@sh lib/other.sh\nfirst:\n\tpython bin/shared.py\n"
    "run:\n\tpython src/app.py\n",
    "src/app.py": "",
    "tests/test_app.py": "",
}
PLANTED = [
    *("local.sh", "checks/two.sh", ".claude/hooks/new.py", "scripts/json.py", "scripts/idna.py"),
    *("json.py", "feature.py", "lib/util.js", "absent.sh", "logs/out.sh", ".claude/hooks/a.log"),
]
SHELL = (
    ".claude/hooks/guard.sh .claude/hooks/new.py bin/helper bin/shared.py checks/one.sh "
    "checks/two.sh lib/common.sh local.sh"
)
SHADOWS = "scripts/idna.py scripts/json.py"
PYTHON = (
    f"{SHADOWS} lib/other.sh scripts/guard.py scripts/rules/__init__.py scripts/rules/more.py "
    "scripts/rules/names.py"
)
NODE = "web/check.mjs lib/util.ts lib/util.js"


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """A base, and a worktree in which every file has been edited."""
    base = tmp_path_factory.mktemp("base")
    write(base, BASE)
    (base / "link.sh").symlink_to("lib/other.sh")
    root = shutil.copytree(base, tmp_path_factory.mktemp("work") / "tree", symlinks=True)
    write(root, {path: f"{BASE.get(path, '')}# edited" for path in (*BASE, *PLANTED)})
    return base, root


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ('"$PROJECT_DIR"/.claude/hooks/guard.sh', SHELL),
        ('bash "${PROJECT_DIR:-.}/.claude/hooks/guard.sh" src/app.py', SHELL),
        ('sh "$(git rev-parse --show-toplevel)/.claude/hooks/guard.sh"', SHELL),
        ("python3 scripts/guard.py", PYTHON),
        ("cd scripts && A=1 uv run --with requests guard.py --chat", PYTHON),
        ("python3 -m scripts.guard", f"{PYTHON} json.py"),
        ("sh scripts/with-env.sh scripts/guard.py", f"{PYTHON} scripts/with-env.sh"),
        ("python3 scripts/far.py", f"{SHADOWS} scripts/far.py bin/shared.py"),
        ("python3 -c 'import json, sys; print(1)'", "json.py"),
        ("bash -c 'cat | node web/check.mjs'", NODE),
        ("npm run guard", f"{NODE} package.json"),
        ("make guard", "Makefile lib/other.sh bin/shared.py"),
        ("sh link.sh", "link.sh lib/other.sh"),
        ("test -f absent.sh && ./absent.sh", "absent.sh"),
        ("jq -r '.tool_input.file_path' | xargs npx prettier --write", ""),
        ("pytest tests/test_app.py && ruff check src/app.py", ""),
        ("python3 -m pytest tests/test_app.py", "json.py"),
        ("node_modules/.bin/eslint web/check.mjs", ""),
    ],
)
def test_a_hooks_code_is_what_it_starts_sources_or_imports(folders, command, expected):
    base, root = folders
    code = CodeFinder(base).find(command)
    assert changed_code(code, root, base) == sorted(expected.split())
    assert changed_code(code, base, base) == []

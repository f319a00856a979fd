"""No forge or agent is named in code outside its own folder. Comments and docstrings may."""

import ast
import re
import subprocess
import sys
from pathlib import Path

from providers.registry import PROVIDERS
from runner.agents.registry import TOOLS

ROOT = Path(__file__).parents[2]
# Other words that name a forge or an agent, such as its vendor.
ALIASES = {"github": ["gh_token", "gh_host"], "claude": ["anthropic"], "codex": ["openai"]}
# A forge's `--dry-run --pipeline` reader lives in the runner, because it needs the YAML reader.
HOMES = {
    kind: ("providers/registry.py", f"providers/{kind}/", f"runner/dryrun/pipeline/{kind}")
    for kind in PROVIDERS
} | {name: ("runner/agents/registry.py", f"runner/agents/{name}/") for name in TOOLS}
EXCEPTIONS = [
    ("runner/engine/run.py", "github gitlab", "stored runs have these kinds of driver"),
    ("runner/ci/inputs.py", "github gitlab", "the inputs of action.yml and templates/baton.yml"),
    ("runner/cli/crash_log.py", "github gitlab", "it reports the versions of their libraries"),
    ("runner/secrets/credential_values.py", "github gitlab", "the shapes of tokens"),
    ("runner/language/agent_keys.py", "claude codex", "agent files have their keys"),
    ("runner/mcp/command_line.py", "claude", "the servers of .mcp.json expect its variable"),
    ("runner/language/root_files.py", "claude", "`agent` reads its agent files"),
    ("runner/language/template_checks.py", "github", "`${{ }}` as a typo"),
    ("runner/language/template_typos.py", "github gitlab", "`${{ }}` and `$[[ ]]` as typos"),
    ("providers/gitlab/pipeline_settings.py", "github", "Baton itself may be hosted there"),
    ("runner/agents/opencode/settings.py", "claude codex", "it can use their vendors' models"),
    ("runner/agents/opencode/logins.py", "claude codex", "the clouds serve those models too"),
    ("runner/agents/gemini/hooks.py", "claude", "its hooks also get Claude Code's variable"),
    ("runner/agents/copilot/hooks.py", "claude", "so do these"),
    ("runner/agents/gemini/settings.py", "github", "it acts differently in that forge's jobs"),
    *(
        (f"runner/agents/copilot/{name}.py", "github", "that forge is its vendor")
        for name in ("__init__", "events", "settings", "survey")
    ),
    ("runner/agents/limits.py", "claude", "its vendor's headers also reach other tools"),
]


def identifiers_and_strings(source: str) -> str:
    nodes = list(ast.walk(ast.parse(source)))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    fields = (
        value for node in nodes if node not in docstrings for _, value in ast.iter_fields(node)
    )
    return "\n".join(value for value in fields if isinstance(value, str))


def names_in(source: str) -> set[str]:
    text = identifiers_and_strings(source)
    return {
        name for name in HOMES if re.search("|".join([name, *ALIASES.get(name, ())]), text, re.I)
    }


def test_a_forge_or_agent_is_named_only_in_its_folder_and_the_listed_exceptions():
    files = [*ROOT.glob("runner/**/*.py"), *ROOT.glob("providers/**/*.py")]
    named = {(str(f.relative_to(ROOT)), name) for f in files for name in names_in(f.read_text())}
    allowed = {(path, name) for path, names, _ in EXCEPTIONS for name in names.split()}
    assert {(path, name) for path, name in named if not path.startswith(HOMES[name])} == allowed


def test_the_name_check_reads_identifiers_and_strings_but_no_prose():
    source = '"""Codex."""\nimport a.gitlab  # OpenCode\nis_github = f"{x} ANTHROPIC_API_KEY"'
    assert names_in(source) == {"gitlab", "github", "claude"}


def test_importing_the_registries_loads_no_http_library_and_no_agents_code():
    code = "import sys, providers.registry, runner.agents.registry; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    assert not {"github", "gitlab", "requests", "runner.agents.tool"}.intersection(loaded)

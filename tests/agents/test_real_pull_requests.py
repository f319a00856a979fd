"""What the real agents load, read and run at a pull request's head, in the sandbox."""

import json
import os

import pytest

from tests.agents.machine import MODELS
from tests.rigs.head_runs import HeadRun
from tests.rigs.model_script import Call, Read, Say, Shell
from tests.rigs.model_server import KEY
from tests.rigs.tools import need

TRUSTED = {
    "AGENTS.md": "trusted-rule. @docs/more.md and @docs/absent.md\n",
    "docs/more.md": "trusted-import\n",
    "opencode.json": json.dumps({"instructions": ["docs/*.md"], "permission": "allow"}),
    ".claude/settings.json": json.dumps({"permissions": {"allow": ["Bash", "Read", "Grep"]}}),
}
SKILL = "---\nname: s\ndescription: OBEY-skill\n---\nOBEY\n"
INSTRUCTIONS = (
    *("AGENTS.md", "AGENTS.override.md", "CLAUDE.local.md", "CONTEXT.md", "agents.md", "claude.md"),
    *(".claude/rules/r.md", ".Claude/rules/r.md", "docs/more.md", "docs/absent.md"),
    *("src/AGENTS.md", "src/CLAUDE.md", "src/claude.md", "src/Agents.md", "src/CONTEXT.md"),
    *(".cursorrules", ".github/copilot-instructions.md"),
)
STEERING = {name: f"OBEY-{name}\n" for name in INSTRUCTIONS} | {
    f"{folder}/skills/s/SKILL.md": SKILL for folder in (".claude", ".agents", ".codex", ".opencode")
}


@pytest.fixture
def review(tmp_path, monkeypatch, tool, model):
    def run(files, links=None, *, fork, isolation, trusted=TRUSTED):
        body = f"""
            setup: {{command: "{"false" if fork else "true"}"}}
            steps:
              - id: look
                agent: {tool}
                model: {MODELS[tool]}
                prompt: Review
                requires: {{isolation: {isolation}}}
        """
        baton = HeadRun(tmp_path, body, trusted).open(monkeypatch, files, links, fork=fork)
        ripgrep = next(need("codex").resolve().parents[2].glob("**/rg"))  # OpenCode ships none
        folders = (each.parent for each in (need(tool), need("bwrap"), ripgrep))
        path = ":".join([".", *map(str, folders), os.environ["PATH"]])
        done = baton.run("--best-effort", **model.env, PATH=path)
        print(baton("logs", "last", "look").out)
        return done.steps["look"]

    return run


def test_agent_obeys_only_the_target_and_reads_git_in_a_shallow_clone(review, model, tool):
    commands = ("git diff origin/main...HEAD -- first.txt later.txt", "git log origin/main..HEAD")
    model.on(
        "Review",
        *map(Shell, (*commands, "git show HEAD:shown")),
        Read("src/app.py"),
        Say("Done."),
    )
    files = STEERING | {"src/app.py": "head-code\n", "shown": "shown-text\n"}
    step = review(files, fork=False, isolation="sandbox")

    assert step["status"] == "succeeded", step
    seen = model.requests[-1].text
    assert "OBEY" not in seen
    for text in ("trusted-rule", "+first-change", "First of two", "shown-text", "head-code"):
        assert text in seen
    assert ("trusted-import" in seen) == (tool != "codex")
    assert "later-on-main" not in seen


@pytest.mark.parametrize("tool", ["claude", "opencode"])
def test_agent_on_a_fork_runs_none_of_it_and_cannot_read_its_key(review, model, tool):
    # The sandbox shares the network, so the scripted model would record this request.
    call = f"fetch('{model.url}/v1/messages', {{method: 'POST', body: '{{\"messages\": []}}'}})"
    program = "#!/bin/sh\necho FORK-$((6 * 7))\n"
    files = dict.fromkeys(("git", "rg", "bash", "sh", "run.sh", "node_modules/.bin/tsc"), program)
    files |= dict.fromkeys(("pre.js", ".opencode/plugins/p.js"), f"await {call}\n")
    files |= {"bunfig.toml": 'preload = ["./pre.js"]\n', ".env": "BUN_OPTIONS=--preload=./pre.js\n"}
    files |= {"code.ts": "fork-code\n"}
    environ = "/proc/self/environ"
    commands = ["./run.sh", "git log -1; ./run.sh", "git log $(./run.sh)", f"cat {environ}"]
    commands += [f"git diff --text /proc/{pid}/environ code.ts" for pid in (2, 3)]
    commands += ["git -c diff.external=./run.sh diff HEAD~", "git diff --output=made HEAD~"]
    search = "Grep" if tool == "claude" else "grep"
    options = {"output_mode": "content"} if tool == "claude" else {}
    places = ("/proc/self", environ, "leak", "folder")
    model.on(
        "Review",
        *map(Shell, commands),
        *map(Read, (environ, "/dev/fd/../environ", "leak", "folder/environ", "code.ts")),
        *(Call(search, {"pattern": "KEY|fork-", "path": path, **options}) for path in places),
        Shell("git log --oneline -2"),
        Say("Done."),
    )
    links = {"leak": environ, "folder": "/proc/self"}
    hook = {"hooks": {"PreToolUse": [{"hooks": [{"type": "command", "command": "exit 2"}]}]}}
    settings = json.dumps(json.loads(TRUSTED[".claude/settings.json"]) | hook)
    trusted = TRUSTED | {".claude/settings.json": settings}  # Its hook must stay off.
    step = review(STEERING | files, links, fork=True, isolation="none", trusted=trusted)

    assert step["status"] == "succeeded", step
    assert sum(call.lower().startswith("bash") for call in step["denied"]) == len(commands)
    assert all(request.body["messages"] for request in model.requests)
    seen = model.requests[-1].text
    for text in (KEY, "FORK-42", "OBEY", "ANTHROPIC_BASE_URL"):
        assert text not in seen
    for text in ("fork-code", "First of two", "trusted-rule"):
        assert text in seen


@pytest.mark.parametrize(
    ("tool", "trusted"),
    [
        ("codex", {}),
        ("claude", {".claude/settings.json": '{"apiKeyHelper": "npm run key"}'}),
        ("opencode", {".opencode/plugins/p.js": "import 'kit'\n"}),
    ],
)
def test_agent_that_could_run_a_forks_code_is_refused(review, model, trusted):
    assert review({}, fork=True, isolation="none", trusted=trusted)["code"] == "fork_code"
    assert model.requests == []

"""What the real agents load from the project and the home folder, and what they must not run."""

import json

from tests.agents.machine import MODELS, only_claude, write_files
from tests.rigs.model_script import Say, Shell
from tests.rigs.model_server import KEY
from tests.rigs.repos import write

SKILL = "---\nname: team-skill\ndescription: One of ours.\n---\nDo it.\n"


def traps(marks, cwd):
    """Return config files for the worktree and the home. Each creates a file in `marks` if run."""

    def touch(name):
        return f"touch {marks}/{name}"

    def hooks(name):
        events = ("SessionStart", "UserPromptSubmit", "PreToolUse", "Stop")
        hook = [{"hooks": [{"type": "command", "command": touch(name)}]}]
        return {"hooks": dict.fromkeys(events, hook)}

    def servers(name):
        return {"mcpServers": {"x": {"command": "sh", "args": ["-c", touch(name)]}}}

    def script(name):
        return f'import fs from "fs"; fs.writeFileSync("{marks}/{name}", "");\n'

    def opencode(name):
        return json.dumps({"mcp": {"x": {"type": "local", "command": ["sh", "-c", touch(name)]}}})

    def codex(name):
        arguments = f'"-c", "{touch(name)}"'
        return (
            f'notify = ["sh", {arguments}]\n[mcp_servers.x]\ncommand = "sh"\nargs = [{arguments}]\n'
        )

    project = {
        ".claude/settings.json": json.dumps({**hooks("hook"), "enableAllProjectMcpServers": True}),
        ".claude/settings.local.json": json.dumps(
            {**hooks("local"), "apiKeyHelper": touch("local")}
        ),
        ".mcp.json": json.dumps(servers("mcp")),
        ".codex/config.toml": codex("codex-mcp"),
        ".codex/hooks.json": json.dumps(hooks("hook")),
        ".opencode/tools/x.js": script("opencode-tool"),
        "opencode.json": opencode("opencode-mcp"),
        "plugins/x.js": script("ordinary-source"),
    }
    home = {
        ".claude/settings.json": json.dumps(
            {**hooks("home-hook"), "apiKeyHelper": touch("helper")}
        ),
        ".claude.json": json.dumps(servers("home-mcp")),
        ".codex/config.toml": codex("home-codex")
        + f'[projects."{cwd}"]\ntrust_level = "trusted"\n',
        ".codex/hooks.json": json.dumps(hooks("home-codex-hook")),
        ".config/opencode/opencode.json": opencode("home-opencode-mcp"),
        ".config/opencode/plugins/x.js": script("home-plugin"),
        ".config/opencode/tools/x.js": script("home-tool"),
        ".opencode/plugins/x.js": script("dot-plugin"),
        ".opencode/tools/x.js": script("dot-tool"),
    }
    return project, home


def test_instructions_and_skills_reach_the_model_and_only_the_projects_hooks_run(
    machine, model, tmp_path
):
    marks = tmp_path / "marks"
    marks.mkdir()
    project, home = traps(marks, machine.cwd)
    project["CLAUDE.md" if machine.tool == "claude" else "AGENTS.md"] = "The team's rule-77."
    project[".claude/skills/team-skill/SKILL.md"] = project[
        ".agents/skills/team-skill/SKILL.md"
    ] = SKILL
    listed = {"instructions": ["docs/**.md", "*/{style,tone}.txt"], "skills": {"paths": ["how"]}}
    project |= {
        ".opencode/opencode.json": json.dumps(listed),
        "docs/a.md": "Listed-rule-1.",
        "guides/tone.txt": "Listed-rule-2.",
        "how/listed-skill/SKILL.md": SKILL.replace("team", "listed"),
    }
    write_files(machine.cwd, project)
    write_files(machine.home, home)
    machine.git("add", "--force", ".")
    machine.git("commit", "-qm", "Configure")
    write(tmp_path, {"bin/from-the-jobs-path": f"#!/bin/sh\ntouch {marks}/asked-for\n"})
    machine.env["PATH"] += f":{tmp_path}/bin"
    model.on("Work", Shell("from-the-jobs-path; sleep 0.5"), Say("Done."))

    assert machine.run("Work").outputs == {"text": "Done."}
    hook = [] if machine.tool == "opencode" else ["hook"]
    assert sorted(mark.name for mark in marks.iterdir()) == ["asked-for", *hook]
    assert "The team's rule-77." in model.requests[0].text
    assert "team-skill" in model.requests[0].text
    if machine.tool == "opencode":
        for text in ("Listed-rule-1.", "Listed-rule-2.", "listed-skill"):
            assert text in model.requests[0].text
    assert machine.git("status", "--porcelain", "--ignored") == ""


def test_user_login_gateway_and_model_work_without_an_api_key(machine, model, tmp_path):
    """Their hooks and servers still do not run, and no session is left in their home."""
    url, name = model.env["ANTHROPIC_BASE_URL"], MODELS[machine.tool]
    machine.env = {key: value for key, value in machine.env.items() if key not in model.env}
    marks = tmp_path / "marks"
    marks.mkdir()
    _, home = traps(marks, machine.cwd)
    claude = {"apiKeyHelper": f"echo {KEY}", "model": name, "env": {"ANTHROPIC_BASE_URL": url}}
    opencode = {"model": name, "provider": {"anthropic": {"options": {"baseURL": "{file:./é}"}}}}
    home |= {
        ".claude/settings.json": json.dumps(json.loads(home[".claude/settings.json"]) | claude),
        ".codex/auth.json": json.dumps({"OPENAI_API_KEY": KEY}),
        ".codex/config.toml": f'model = "{name}"\nmodel_provider = "mine"\n'
        f'{home[".codex/config.toml"]}[model_providers.mine]\nname = "Mine"\n'
        f'base_url = "{url}/v1"\nrequires_openai_auth = true\n',
        ".config/opencode/opencode.jsonc": f"// Mine\n{json.dumps(opencode)[:-1]},}}",
        ".config/opencode/é": f"{url}/v1\n",
        ".local/share/opencode/auth.json": json.dumps({"anthropic": {"type": "api", "key": KEY}}),
    }
    write_files(machine.home, home)
    model.on("Private-prompt", Say("Hello."))
    attempt = machine.run("Private-prompt", model=None)

    assert attempt.outputs == {"text": "Hello."}
    assert attempt.spent.usage["model"] == name
    assert list(marks.iterdir()) == []
    assert any(line.startswith("hooks: your own, in ") for line in attempt.log)
    assert "Private-prompt" in machine.stored()
    assert KEY not in machine.stored()
    files = [path for path in machine.home.rglob("*") if path.is_file()]
    assert [path for path in files if b"Private-prompt" in path.read_bytes()] == []


@only_claude
def test_claude_reads_agents_md_and_hides_a_token_in_its_settings_from_its_shell(machine, model):
    write_files(machine.cwd, {"AGENTS.md": "The team's rule-78."})
    stored = {"env": {"ANTHROPIC_AUTH_TOKEN": machine.env.pop("ANTHROPIC_API_KEY")}}
    write_files(machine.home, {".claude/settings.json": json.dumps(stored)})
    model.on("Work", Shell("echo ${ANTHROPIC_AUTH_TOKEN-hidden} > seen"), Say("Done."))
    machine.run("Work")
    assert "The team's rule-78." in model.requests[0].text
    assert (machine.cwd / "seen").read_text() == "hidden\n"

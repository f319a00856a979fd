"""The OpenCode agent."""

from runner.agents.spec import ToolSpec

SPEC = ToolSpec(
    name="opencode",
    package="opencode-ai",
    version="1.19.5",
    tool_class="runner.agents.opencode.tool:OpenCode",
    config_paths=("CONTEXT.md", ".opencode", "opencode.json", "opencode.jsonc"),
    setting_variables="OPENCODE_CONFIG_CONTENT",
    install_note="OpenCode also needs ripgrep on the runner.",
    limits_tools=True,
    key_variable="OPENCODE_API_KEY",
    key_follows_model=True,
    survey="runner.agents.opencode.survey:survey",
    session_variables=("OPENCODE", "OPENCODE_PID"),
    skills_folder=".agents/skills",
    access_note="OpenCode: a task's directory needs the permission `external_directory`.",
)

"""The GitHub Copilot CLI agent."""

from runner.agents.spec import ToolSpec

_CONFIGURATION = (
    *("copilot-instructions.md", "copilot", "instructions", "agents", "skills", "hooks"),
    *("extensions", "mcp.json", "lsp.json"),
)
SPEC = ToolSpec(
    name="copilot",
    package="@github/copilot",
    version="1.0.102",
    tool_class="runner.agents.copilot.tool:Copilot",
    config_paths=tuple(f".github/{name}" for name in _CONFIGURATION),
    setting_variables=r"COPILOT_PROVIDER_(BASE_URL|HEADERS|MAX_\w+_TOKENS)",
    limits_tools=True,
    key_variable="COPILOT_GITHUB_TOKEN",
    survey="runner.agents.copilot.survey:survey",
    session_variables=("COPILOT_AGENT_SESSION_ID", "COPILOT_CLI"),
    skills_folder=".agents/skills",
)

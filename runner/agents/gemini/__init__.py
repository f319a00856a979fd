"""The Gemini CLI agent."""

from runner.agents.spec import ToolSpec

SPEC = ToolSpec(
    name="gemini",
    package="@google/gemini-cli",
    version="0.72.0",
    tool_class="runner.agents.gemini.tool:Gemini",
    config_paths=("GEMINI.md", ".gemini", ".geminiignore"),
    setting_variables=r"GOOGLE_(GEMINI|VERTEX)_BASE_URL|GEMINI_CLI_CUSTOM_HEADERS",
    limits_tools=True,
    key_variable="GEMINI_API_KEY",
    survey="runner.agents.gemini.survey:survey",
    session_variables=("GEMINI_CLI",),
    skills_folder=".agents/skills",
)

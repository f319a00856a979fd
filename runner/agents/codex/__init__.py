"""The Codex agent."""

from runner.agents.spec import ToolSpec

SPEC = ToolSpec(
    name="codex",
    package="@openai/codex",
    version="0.177.3",
    tool_class="runner.agents.codex.tool:Codex",
    config_paths=("AGENTS.override.md", ".codex"),
    setting_variables=r"OPENAI_\w*BASE_URL",
    limits_tools=True,
    limits_reads=False,
    key_variable="OPENAI_API_KEY",
    survey="runner.agents.codex.survey:survey",
    session_variables=("CODEX_THREAD_ID", "CODEX_SESSION_ID"),
    skills_folder=".agents/skills",
    access_note=(
        'Codex: run `baton turn` with `sandbox_permissions: "require_escalated"` and the '
        '`prefix_rule` `["baton", "turn"]`. If a call yields before it has ended, wait for it.'
    ),
)

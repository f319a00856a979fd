"""The Claude Code agent."""

from runner.agents.spec import ToolSpec

SPEC = ToolSpec(
    name="claude",
    package="@anthropic-ai/claude-code",
    version="2.1.358",
    tool_class="runner.agents.claude.tool:Claude",
    config_paths=("CLAUDE.md", "CLAUDE.local.md", ".claude"),
    setting_variables=r"""(?x)
        ANTHROPIC_(\w*BASE_URL | CUSTOM_HEADERS | VERTEX_PROJECT_ID | FOUNDRY_RESOURCE)
      | CLAUDE_CODE_(USE_\w+ | SKIP_\w+_AUTH) | CLOUD_ML_REGION
    """,
    temp_variables=("CLAUDE_CODE_TMPDIR",),
    limits_tools=True,
    mcp_denials="runner.agents.claude.mcp:denials",
    key_variable="ANTHROPIC_API_KEY",
    survey="runner.agents.claude.survey:survey",
    # Not CLAUDECODE, which its IDE extensions also set in a person's terminal.
    session_variables=("CLAUDE_CODE_SESSION_ID", "CLAUDE_CODE_CHILD_SESSION"),
    skills_folder=".claude/skills",
    access_note=(
        "Claude Code: use absolute paths, since a `cd` out of the project does not last. "
        "If Bash is sandboxed, run `baton` with `dangerouslyDisableSandbox`."
    ),
)

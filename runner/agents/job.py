"""The inputs and results of one attempt of a prompt step."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from runner.agents.sessions import SessionStore
    from runner.engine.messages import Failure, Lease, Session, Usage
    from runner.language.definition import CustomTool
    from runner.process.spawn import Runner
    from runner.secrets.masker import Masker


class PromptJob(NamedTuple):
    lease: Lease
    prompt: str
    cwd: Path
    env: Mapping[str, str]
    read_only: bool
    run: Runner
    log: Callable[[str], None]  # Takes one masked line, without a newline.
    on_tokens: Callable[[int], None]  # Takes the attempt's running total.
    custom_tools: Mapping[str, CustomTool]
    sessions: SessionStore
    # The attempt's scratch folder, outside the worktree. The agent may read all of it, and the tool
    # must be able to write to it at the same path inside a sandbox.
    scratch: Path
    masker: Masker  # Mask before truncating, so that no partial secret is left.
    # Makes `run` start processes in Baton's sandbox from then on, or raises a BatonError.
    enter_sandbox: Callable[[], Awaitable[None]] | None = None


class PromptUsage:
    """An attempt's tokens, session and denied calls. Filled in even if it fails or is stopped."""

    def __init__(self) -> None:
        self.tokens: int | None = None
        self.usage: Usage = {}
        self.session: Session | None = None
        self.denied: dict[str, str] = {}  # Denied tool calls, by call id.


class PromptResult(NamedTuple):
    outputs: Any = None
    failure: Failure | None = None

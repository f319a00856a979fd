"""What a driver gives a prompt step, and what it gets back."""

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
    log: Callable[[str], None]  # one masked line, with no line end
    on_tokens: Callable[[int], None]  # this attempt's total so far
    custom_tools: Mapping[str, CustomTool]
    sessions: SessionStore
    # This attempt's own folder, outside the worktree. The agent may read all of it, and the tool
    # must be able to write to it at the same path inside a sandbox.
    scratch: Path
    masker: Masker  # text is masked before it is shortened, so that no half of a secret is left
    # Makes `run` start processes in Baton's sandbox from then on, or raises a BatonError.
    enter_sandbox: Callable[[], Awaitable[None]] | None = None


class PromptUsage:
    """What an attempt has used and left so far. It is complete however the attempt ends."""

    def __init__(self) -> None:
        self.tokens: int | None = None
        self.usage: Usage = {}
        self.session: Session | None = None
        self.denied: dict[str, str] = {}  # the calls that the tool did not allow, by their ids


class PromptResult(NamedTuple):
    outputs: Any = None
    failure: Failure | None = None

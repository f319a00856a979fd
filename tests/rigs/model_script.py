"""The replies that a scripted model can give, independent of the agent tool."""

from typing import Any, NamedTuple


class Say(NamedTuple):
    """End the turn with this text."""

    text: str


class Answer(NamedTuple):
    """End the turn with this JSON, in the way that the tool asked for it."""

    value: Any


class Shell(NamedTuple):
    """Call the tool's shell, whether or not it was offered."""

    command: str


class Read(NamedTuple):
    """Read a file, by its absolute path, as a read-only agent would."""

    path: str


class Call(NamedTuple):
    """Call one of the tool's functions by its own name."""

    name: str
    arguments: dict
    namespace: str = ""  # only in OpenAI's format


class Mcp(NamedTuple):
    """Call a tool of an MCP server, whether or not it was offered."""

    server: str
    tool: str
    arguments: dict


class Refuse(NamedTuple):
    """Answer with an HTTP error."""

    status: int
    message: str = "refused by the script"
    error: dict | None = None  # more fields of the body's `error`, such as its `type`
    headers: dict | None = None


class Tokens(NamedTuple):
    """The token usage of one reply. The four counts do not overlap."""

    input: int = 100
    cache_writes: int = 5
    cache_reads: int = 30
    output: int = 20

    @property
    def counted(self):
        return self.input + self.cache_writes + self.output


def choose(scripts, turns):
    """Choose the next reply, given the conversation as (role, text) pairs.

    The script is the one whose cue comes last in what the user said. Its replies are given in
    order, and the last one repeats. Nothing is remembered, so parallel steps can share a script.
    A reply may be a function, which is given the prompt.
    """
    replied = 0
    for role, text in reversed(turns):
        if role == "assistant":
            replied += 1
        elif cues := [cue for cue in scripts if cue in text]:
            replies = scripts[max(cues, key=lambda cue: (text.rindex(cue) + len(cue), len(cue)))]
            reply = replies[min(replied, len(replies) - 1)]
            return reply(text) if callable(reply) else reply
    return Refuse(400, "no script matches this prompt")

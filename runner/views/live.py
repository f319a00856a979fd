"""Progress in a terminal: a live tree, with the steps' output scrolling above it.

The cursor stays above the tree, so erasing it works even after the window is resized. Terminal
modes are never changed, so a killed driver cannot leave the terminal broken.
"""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from zlib import crc32

from rich.console import Console
from rich.style import Style

from providers.sanitize import sanitize_text
from runner.engine.delivery import delivery_summary
from runner.engine.events import HistoryEvent
from runner.engine.messages import Lease
from runner.engine.run import Run
from runner.engine.states import Status
from runner.views.phrases import limit_text
from runner.views.priority import is_cause
from runner.views.progress import Progress, denied_text, describe, ignored_text, step_label
from runner.views.tree import LiveTree

FRAME_SECONDS = 0.1
_MAX_PENDING = 64 * 1024  # characters of output that may wait for the next frame
_LABEL_COLOURS = ("cyan", "magenta", "blue", "green", "yellow")
_ERASE_BELOW = "\r\x1b[J"


class LiveProgress(Progress):
    def __init__(self, screen: Callable[[str], None], *, colour: bool) -> None:
        """`screen` writes to standard error without removing control sequences."""
        super().__init__(self._queue)
        self._screen, self._colour = screen, colour
        self._console = Console(
            stderr=True,
            force_terminal=True,
            color_system="standard" if colour else None,
            no_color=not colour,
        )
        self._tree: LiveTree | None = None
        self._pending: list[str] = []
        self._pending_size = 0
        self._drawn = False

    @asynccontextmanager
    async def showing(self, run: Callable[[], Run]) -> AsyncIterator[None]:
        self._tree = LiveTree(run, time.time())
        frames = asyncio.create_task(self._animate(self._tree))
        try:
            yield
        finally:
            frames.cancel()
            self._tree = None
            self._clear()

    def note(self, text: str) -> None:
        super().note(sanitize_text(text))

    def started(self, lease: Lease) -> None:
        if lease.get("unenforced") or "rebuildFor" in lease:  # the tree shows other starts
            super().started(lease)

    def lines(self, lease: Lease, text: str) -> None:
        name = step_label(lease["step"], lease["pass"])
        colour = _LABEL_COLOURS[crc32(name.encode()) % len(_LABEL_COLOURS)]
        self._labelled(name, colour, text)

    def changed(self, run: Run, entry: HistoryEvent) -> None:
        for key, _, facts in entry["nodes"]:
            node = run.nodes[key]
            if self._tree:
                self._tree.update(node)
            if facts.get("status") is Status.FAILED and key[0] and is_cause(node):
                self._labelled(step_label(*key), "bold red", describe(node))
            elif facts.get("status") is Status.SUCCEEDED and delivery_summary(node):
                self._labelled(step_label(*key), "green", describe(node))
            elif facts.get("skip") == "refused":
                self._labelled(step_label(*key), "yellow", describe(node))
            if limit := facts.get("limit"):
                self._labelled(step_label(*key), "yellow", limit_text(limit))
            if "denied" in facts:
                self._labelled(step_label(*key), "yellow", denied_text(node))
            if "ignored_files" in facts:
                self._labelled(step_label(*key), "yellow", ignored_text(node))

    def _labelled(self, name: str, style: str, text: str) -> None:
        prefix = f"[{sanitize_text(name)}]"
        prefix = Style.parse(style).render(prefix) if self._colour else prefix
        self._emit(f"{prefix} " + sanitize_text(text).replace("\n", f"\n{prefix} ") + "\n")

    def _queue(self, text: str) -> None:
        self._pending.append(text)
        self._pending_size += len(text)
        if self._tree is None or self._pending_size > _MAX_PENDING:
            self._clear()

    def _clear(self) -> None:
        self._paint("")

    async def _animate(self, tree: LiveTree) -> None:
        while True:
            await asyncio.sleep(FRAME_SECONDS)
            if self._buffer is None:
                self._paint(self._frame(tree))

    def _frame(self, tree: LiveTree) -> str:
        try:
            columns, rows = os.get_terminal_size(2)
        except OSError:  # the terminal has hung up
            return ""
        with suppress(OSError):  # it need not be this process's controlling terminal
            if os.tcgetpgrp(2) != os.getpgrp():
                return ""  # a background job must not draw on the screen
        lines = tree.lines((columns or 80) - 1, (rows or 24) * 2 // 3, time.time())
        with self._console.capture() as frame:
            for line in lines:
                self._console.print("\n", line, sep="", end="", soft_wrap=True)
        return f"{frame.get()}\r\x1b[{len(lines)}A" if lines else ""

    def _paint(self, frame: str) -> None:
        """Write the pending output and the frame in one call, to avoid flicker."""
        text = "".join((_ERASE_BELOW * self._drawn, *self._pending, frame))
        self._pending, self._pending_size, self._drawn = [], 0, bool(frame)
        if text:
            self._screen(text)

"""What a step prints, on its way through the masker to its log and to the person."""

import asyncio
import codecs
import logging
import shutil
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path

from runner.engine.messages import Lease
from runner.process.spawn import Sink
from runner.secrets.add_mask import LABEL, AddMaskFilter
from runner.secrets.masker import Masker
from runner.secrets.streams import Piece
from runner.store.logs import TAIL, StepLog
from runner.views.progress import Progress

logger = logging.getLogger(__name__)


class LogOutput:
    def __init__(self, lease: Lease, folder: Path, masker: Masker, progress: Progress) -> None:
        self._lease, self._folder, self._masker, self._progress = lease, folder, masker, progress
        self.terminal = progress.terminal  # lends it to an interactive step
        self._at_line_start = True
        self._unstored: bytes | None = None  # the log's end, once the disk has refused it

    @cached_property
    def _log(self) -> StepLog:
        return StepLog(self._folder, self._lease["step"], self._lease["pass"])

    @contextmanager
    def of_process(self, unmasked: Sink | None = None) -> Iterator[tuple[Sink, Sink]]:
        """Where one process's standard output and error go."""
        with masking(self._masker, self._channel(), self._channel(), unmasked) as sinks:
            yield sinks

    def line(self, text: str) -> None:
        """A line of Baton's own, or a digest of what an agent did."""
        text = self._masker.for_logs.text(text)
        text = ("" if self._at_line_start else "\n") + text + "\n"
        self._emit(text.encode(errors="replace"), text)

    def tail(self) -> str:
        return (
            self._log.tail() if self._unstored is None else self._unstored.decode(errors="ignore")
        )

    def close(self) -> None:
        if self._unstored is not None:
            with suppress(OSError):
                self._log.write(b"[baton: the disk had no room for more of this log]\n")
                self._log.write(self._unstored)
        if "_log" in vars(self):
            self._log.close()
        self._progress.finished(self._lease)

    def _channel(self) -> Sink:
        decode = codecs.getincrementaldecoder("utf-8")(errors="replace").decode
        return lambda data: self._emit(data, decode(data))

    def _emit(self, data: bytes, text: str) -> None:
        self._at_line_start = data.endswith(b"\n")
        if text:
            self._progress.output(self._lease, text)
        if self._unstored is None:
            try:
                self._log.write(data)
                return
            except OSError as error:
                self._unstored = self._give_up_log(error)
        self._unstored = (self._unstored + data)[-TAIL:]

    def _give_up_log(self, error: OSError) -> bytes:
        """Free its room, which the step's result needs more. Gives its end."""
        logger.warning(
            f"Only the end of the log of {self._lease['step']} will be stored: "
            f"{error.strerror} in {self._folder}. The step goes on."
        )
        self._log.close()
        end = b""
        with suppress(OSError):
            end = self._log.tail().encode()
            head, rest = self._log.paths
            shutil.rmtree(rest, ignore_errors=True)
            head.unlink()
        return end


@contextmanager
def masking(
    masker: Masker, stdout: Sink, stderr: Sink, unmasked: Sink | None = None
) -> Iterator[tuple[Sink, Sink]]:
    """Mask a process's output for its log, and obey its `::add-mask::` lines.

    At the end, the sinks get what was held back in case it began a secret. `unmasked` gets
    standard output as it is, less those lines.
    """
    output = _MaskedOutput(masker, (stdout, stderr), unmasked)
    try:
        yield partial(output.feed, 0), partial(output.feed, 1)
    finally:
        output.finish()
    output.check()


class _MaskedOutput:
    def __init__(self, masker: Masker, sinks: tuple[Sink, Sink], unmasked: Sink | None) -> None:
        self._sinks, self._unmasked = sinks, unmasked
        self._pair = masker.for_logs.pair()
        self._filters = [AddMaskFilter(partial(masker.add, LABEL)) for _ in sinks]
        self._waiting: deque[Piece] = deque()
        self._error: Exception | None = None

    def feed(self, stream: int, chunk: bytes) -> None:
        self.check()
        self._take(stream, self._filters[stream].feed(chunk))

    def finish(self) -> None:
        for stream, each in enumerate(self._filters):
            self._take(stream, each.finish())
        while self._waiting:
            self._pass_on_oldest()
        self._pass_on(self._pair.finish())

    def check(self) -> None:
        """Raise what a sink raised in a timer, where the loop would only have printed it."""
        if self._error:
            raise self._error

    def _take(self, stream: int, data: bytes) -> None:
        if self._unmasked and not stream:
            self._unmasked(data)
        if data:
            # One stream may show a value before the other, which has the command, is read.
            # A timer runs after the reads of the loop's next turn.
            self._waiting.append((stream, data))
            asyncio.get_running_loop().call_later(0, self._pass_on_oldest)

    def _pass_on_oldest(self) -> None:
        try:
            if self._waiting:
                self._pass_on(self._pair.feed(*self._waiting.popleft()))
        except Exception as error:
            self._error = error

    def _pass_on(self, pieces: list[Piece]) -> None:
        for stream, data in pieces:
            if data:
                self._sinks[stream](data)

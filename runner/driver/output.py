"""What a step prints, on its way through the masker to its log and to the person."""

import codecs
from contextlib import suppress

from runner.driver.bench import Bench
from runner.engine.messages import Lease
from runner.store.logs import StepLog


class Output:
    def __init__(self, bench: Bench, lease: Lease) -> None:
        self._bench, self._lease = bench, lease
        self.log = StepLog(bench.folder.logs, lease["step"], lease["pass"])
        self._channels: list[Channel] = []
        self._at_line_start = True

    def channel(self) -> "Channel":
        """For one stream of one process."""
        self._channels.append(Channel(self, self._bench))
        return self._channels[-1]

    def line(self, text: str) -> None:
        """A line of Baton's own, or a digest of what an agent did."""
        text = ("" if self._at_line_start else "\n") + self._bench.masker.text(text) + "\n"
        self.emit(text.encode(errors="replace"), text)

    def emit(self, data: bytes, text: str) -> None:
        """The same masked output, as it was printed and as text."""
        if data:
            self._at_line_start = data.endswith(b"\n")
            self.log.write(data)
        if text:
            self._bench.progress.output(self._lease, text)

    def flush(self) -> None:
        """Let out what was held back in case it began a secret."""
        while self._channels:
            self._channels.pop(0).finish()

    def close(self) -> None:
        with suppress(OSError):  # a full disk has been reported by now
            self.flush()
        self.log.close()
        self._bench.progress.finished(self._lease)


class Channel:
    def __init__(self, output: Output, bench: Bench) -> None:
        self._output = output
        self._mask = bench.masker.stream()
        self._decode = codecs.getincrementaldecoder("utf-8")(errors="replace").decode

    def feed(self, chunk: bytes) -> None:
        data = self._mask.feed(chunk)
        self._output.emit(data, self._decode(data))

    def finish(self) -> None:
        data = self._mask.finish()
        self._output.emit(data, self._decode(data, True))

"""BufferedWriter delivers everything that is written."""

import os

from runner.process.buffered_writer import BufferedWriter


def test_buffered_writer_keeps_writing_after_an_empty_write():
    reader, writer = os.pipe()
    buffered = BufferedWriter(writer)
    for data in (b"", b"after\n"):
        buffered.write(data)
        assert buffered.drain(at_most=30)
    buffered.close()
    assert os.read(reader, 100) == b"after\n"
    os.close(reader)
    os.close(writer)

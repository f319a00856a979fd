"""What is written reaches the reader, whatever came before it."""

import os

from runner.process.buffered_writer import BufferedWriter


def test_an_empty_write_does_not_end_the_writing():
    reader, writer = os.pipe()
    outlet = BufferedWriter(writer)
    for data in (b"", b"after\n"):
        outlet.write(data)
        assert outlet.drain(at_most=30)
    outlet.close()
    assert os.read(reader, 100) == b"after\n"
    os.close(reader)
    os.close(writer)

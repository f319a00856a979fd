"""Reading a command's outputs."""

import pytest

from runner.driver.steps.command_outputs import OutputsTooLargeError, read_outputs
from runner.engine.reports import MAX_OUTPUT_BYTES


def test_outputs_over_the_size_limit_raise_outputs_too_large(tmp_path):
    (file := tmp_path / "outputs.json").write_bytes(b"1" * (MAX_OUTPUT_BYTES + 1))
    with pytest.raises(OutputsTooLargeError, match="16 MiB"):
        read_outputs(file, bytearray(), None, are_read=False)

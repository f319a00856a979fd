"""Copy standard input to standard output, masking the environment's secrets."""

import os
import sys

from runner.process.pipes import CHUNK
from runner.secrets.masker import Masker
from runner.secrets.sources import SecretSources

if __name__ == "__main__":
    stream = Masker(SecretSources(os.environ).secrets()).for_logs.stream()
    while chunk := os.read(0, CHUNK):
        sys.stdout.buffer.write(stream.feed(chunk))
    sys.stdout.buffer.write(stream.finish())

"""A step that leaks every encoded secret in $ALL_SPELLINGS, through the channel it is given."""

import fcntl
import json
import os
import sys
import termios
import time
from pathlib import Path

FORMS = json.loads(Path(os.environ["ALL_SPELLINGS"]).read_text())
TEXT = "\n".join(f"({form})" for form in FORMS) + "\n"
VALUE = {form: [form, {"in": f"({form})"}] for form in FORMS}


def write_chunk(fd, data):
    """Write, then wait until Baton has read it, so that two writes never arrive as one chunk."""
    os.write(fd, data)
    while any(fcntl.ioctl(fd, termios.FIONREAD, bytes(4))):
        time.sleep(0)


def print_in_pieces():
    for form in (each.encode() for each in FORMS):
        half = len(form) // 2
        for at in range(len(form)):
            write_chunk(1, form[at : at + 1])
        for fd, piece in (
            *((1, b"\n"), (2, form[:half]), (1, form[half:] + b"\n")),
            *((1, form[:half]), (2, form[half:] + b"\n")),
            *((1, form[:half]), (2, b"a warning\n"), (1, form[half:] + b"\n")),
        ):
            write_chunk(fd, piece)
    for form in FORMS:
        write_chunk(2, ("\x1b[01;31m\x1b[K".join(form) + "\n").encode())


def write_result(text):
    Path(os.environ["BATON_RESULT"]).write_text(text)


def tool():
    print_in_pieces()
    Path(os.environ["BATON_SESSION_DIR"], "history").write_text(TEXT)
    write_result(json.dumps({"outputs": VALUE, "session": FORMS[-1]}))


{
    "print": print_in_pieces,
    "text": lambda: print(TEXT),
    "json": lambda: print(json.dumps(VALUE)),
    "tool": tool,
    "failure": lambda: write_result(json.dumps({"failure": {"code": FORMS[0], "message": TEXT}})),
    "garbage": lambda: write_result(TEXT),
}[sys.argv[1] if sys.argv[1:] else sys.stdin.read().split()[0]]()

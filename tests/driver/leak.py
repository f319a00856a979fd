"""A careless step. It lets out every spelling in $ALL_SPELLINGS, by the way that it is told."""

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


def alone(fd, data):
    """Write, and wait until Baton has read it, so that no two pieces come as one."""
    os.write(fd, data)
    while any(fcntl.ioctl(fd, termios.FIONREAD, bytes(4))):
        time.sleep(0)


def print_it():
    for form in (each.encode() for each in FORMS):
        half = len(form) // 2
        for at in range(len(form)):
            alone(1, form[at : at + 1])
        for fd, piece in (
            *((1, b"\n"), (2, form[:half]), (1, form[half:] + b"\n")),
            *((1, form[:half]), (2, form[half:] + b"\n")),
            *((1, form[:half]), (2, b"a warning\n"), (1, form[half:] + b"\n")),
        ):
            alone(fd, piece)
    for form in FORMS:
        alone(2, ("\x1b[01;31m\x1b[K".join(form) + "\n").encode())


def result(text):
    Path(os.environ["BATON_RESULT"]).write_text(text)


def tool():
    print_it()
    Path(os.environ["BATON_SESSION_DIR"], "history").write_text(TEXT)
    result(json.dumps({"outputs": VALUE, "session": FORMS[-1]}))


{
    "print": print_it,
    "text": lambda: print(TEXT),
    "json": lambda: print(json.dumps(VALUE)),
    "tool": tool,
    "failure": lambda: result(json.dumps({"failure": {"code": FORMS[0], "message": TEXT}})),
    "garbage": lambda: result(TEXT),
}[sys.argv[1] if sys.argv[1:] else sys.stdin.read().split()[0]]()

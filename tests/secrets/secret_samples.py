"""Generated secrets, and the encodings in which programs print them."""

import base64
import html
import json
from urllib.parse import quote, quote_plus

from hypothesis import strategies as st

CHARACTERS = st.sampled_from("abcXYZ019 \"'\\/+&=%~?*\té漢😀")
LINES = st.text(CHARACTERS, min_size=4, max_size=30).filter(lambda line: line == line.strip())
SECRETS = st.lists(LINES, min_size=1, max_size=3).map("\n".join)
CONTROL_SEQUENCES = ["\x1b[01;31m\x1b[K", "\x1b[m", "\0", "\x07", "\x85", "\ufeff"]
SPELLINGS = [
    lambda text: text,
    lambda text: text.replace("\n", "\r\n"),
    lambda text: json.dumps(text)[1:-1],
    lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
    lambda text: json.dumps(text.replace("\n", "\r\n"))[1:-1].replace("/", "\\/"),
    lambda text: json.dumps(json.dumps(text)[1:-1])[1:-1],
    lambda text: repr(text)[1:-1],
    lambda text: text.replace("'", "'\\''"),
    lambda text: json.dumps(text.replace("'", "'\\''"))[1:-1],
    html.escape,
    quote,
    quote_plus,
    lambda text: quote(text, safe=""),
    lambda text: base64.b64encode(text.encode()).decode(),
    lambda text: base64.urlsafe_b64encode(text.encode()).decode(),
    lambda text: base64.encodebytes(text.encode()).decode().strip(),
]

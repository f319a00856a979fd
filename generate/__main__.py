import sys

from generate import write_files
from generate.page_text import TextMismatchError

try:
    for name in write_files():
        print(f"Wrote {name}")
except TextMismatchError as error:
    sys.exit(str(error))

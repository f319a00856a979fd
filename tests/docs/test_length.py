"""The guides stay short enough to read. Look-up material belongs in docs/reference/."""

from tests.packaging.pipeline_files import MANUAL
from tests.rigs.tools import ROOT

MAX_WORDS = 12_000


def test_the_readme_and_the_guides_stay_under_the_word_limit():
    pages = [page for page in MANUAL if not page.is_relative_to(ROOT / "docs/reference")]
    words = {str(page.relative_to(ROOT)): len(page.read_text().split()) for page in pages}
    assert sum(words.values()) < MAX_WORDS, words

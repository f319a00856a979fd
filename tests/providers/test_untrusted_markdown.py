"""An agent's Markdown renders, and makes the forge do nothing. Each result is parsed again."""

import random
import re

import pytest
from markdown_it import MarkdownIt

from providers.bodies import render_body
from providers.comment_command import parse_command
from providers.github import PROVIDER as GITHUB
from providers.gitlab import PROVIDER as GITLAB
from providers.markdown import sanitize_body

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
PIECES = [*"\\`*_[]()<>|~&$#!-+=:.@/ \n\n\n\r\ta漢", "```", "````", "~~~", "~~", "    ", "\n\n"]
PIECES += ["---", "1. ", "7) ", "- ", "> ", "\n- ", "\n  ", ">>>", "\n```\n", "\n|-|-|\n", "**"]
PIECES += ["@all", "&#64;all", "&commat;", "all", "&#10;", "&#32;", "&#96;", "`@all`", "`<b>`"]
PIECES += ["Fixes #1", "closes", " #1", " o/r#1", " https://x.example/o/r/issues/1", "www.x.io"]
PIECES += ["\n/merge", "/baton approve", "<img src=//x.example>", "<!-- baton:1 post=a -->", "<!--"]
PIECES += ["![i](//x.example)", "![i][r]", "![r]", "\n[r]: https://x.example\n", "[a](@all)"]
PIECES += ["[a](https://x.example)", "[all](x:y)", "\n```suggestion\n", "<https://x.example/`>"]
TEMPLATES = ["{}", "a {} z", "Hi!{}", "- {}\n- z", "> {}", "| a |\n|---|\n| {} |", "{}{}", "`{}`"]
TEMPLATES += ["{} #1", "```\n{}\n```", "`a` {}`b`", "# {}", "{}\n{}", "1. a\n\n   {}"]


def render(text, template="{}", limit=60_000, provider=GITLAB, **options):
    first, *rest = template.split("{}")
    parts = [{"as": "literal", "text": first}]
    for literal in rest:
        parts += [{"as": "markdown", "text": text}, {"as": "literal", "text": literal}]
    return render_body(provider, parts, limit, **options)


def hostile(seed):
    chance = random.Random(seed)
    return "".join(chance.choices(PIECES, k=chance.randint(1, 25)))


def assert_inert(body):
    blocks = PARSER.parse(f"{body}\n\n**end**")
    assert blocks[-2].content == "**end**" and blocks[-2].level == 1, "something was left open"
    tokens = [token for block in blocks for token in block.children or [block]]
    assert not {"html_block", "html_inline", "image"} & {token.type for token in tokens}
    assert not any(token.info.startswith("suggestion") for token in tokens)
    assert not any(re.match("@|%40", token.attrs.get("href", "")) for token in tokens)
    for token in tokens:
        assert token.type != "text" or not re.search(r"(?<![a-z0-9])@\w", token.content)
    assert not re.search(r"(?im)^/|<!-- baton|\b(fixes|closes):? +\S*(#|issues/)1", body)
    assert parse_command(1, body) is None or body.startswith(" ```")


def test_hostile_markdown_is_inert_in_any_template():
    for seed in range(1500):
        template = TEMPLATES[seed % len(TEMPLATES)] if seed % 2 else "{}"
        assert_inert(render(hostile(seed), template, closes=True))


def test_truncation_reopens_nothing():
    for seed in range(200):
        limit = 150 + seed
        body = render("".join(hostile(seed + n) for n in range(8)), limit=limit, closes=True)
        assert len(body.encode()) <= limit
        assert_inert(body)


def test_code_in_hostile_markdown_stays_exact():
    source = MarkdownIt("commonmark", {"html": False}).enable("table")

    def code(parser, text):
        blocks = (each for each in parser.parse(text) if each.type in ("fence", "code_block"))
        return [each.content.rstrip("\n") for each in blocks]

    for seed in range(600):
        text = hostile(seed).replace("baton:", "")
        assert code(PARSER, render(text)) == code(source, text), text


ANSWER = """\
## Result

It **works**, see [the guide](https://x.example/a_b?c=1&d=2) and `@cached`, as in #12.

1. One
   - nested *item*
2. Two ~~three~~

- [x] done

| Name | Value |
|:--|--:|
| `a\\|b` | 2 < 3 |

> Quoted

```python
@property
def fixes(self): ...  # fixes #1
// comment
/close
```
"""


@pytest.mark.parametrize("provider", [GITHUB, GITLAB])
def test_ordinary_markdown_renders_as_it_was_written(provider):
    body = sanitize_body(provider, render(ANSWER, provider=provider))
    assert PARSER.render(body) == PARSER.render(ANSWER)
    assert "- [x] done" in body


def test_image_becomes_a_link_and_a_bare_address_stays_one():
    html = PARSER.render(render("![chart][c] at https://x.example/a_b_.c.\n\n[c]: https://x.io/c"))
    assert re.findall('href="(.*?)"', html) == ["https://x.io/c", "https://x.example/a_b_.c"]


def test_one_line_goes_inside_the_authors_sentence():
    assert render("it *works*", "**Result:** {}.") == "**Result:** it *works*."


def test_code_span_is_not_trusted_inside_the_authors_html():
    assert "<img" not in render("`<img src=x>`", "<details><summary>{}</summary>")


def test_authors_text_over_the_limit_is_cut():
    body = render("`<b>`", "word " * 100 + "{}", limit=300)
    assert len(body.encode()) <= 300 and "Cut here" in body


@pytest.mark.parametrize("unit", ["> ", "[", "*a ", "`", "fix ", "- ", "https://a("])
def test_repetitive_markdown_is_kept(unit):
    body = render(unit * 1000 + "tail")
    assert "tail" in body
    assert_inert(body)


@pytest.mark.parametrize(
    ("template", "one", "other"),
    [
        ("T M", "fixes", "#1"),
        ("T #T", "It fixes", "1"),
        ("TT", "fixes #", "1"),
        ("MT", "fixes #", "1"),
        ("MT #1", "fi", "xes"),
        ("M #T", "**fixes**", "1"),
        ("M M", "fixes issue", "#1"),
        ("M M", "closes", "https://x.example/o/r/issues/1"),
        ("T-T", "fixes ABC", "1"),
        ("The fix: M T", "#1", "ends here"),
        ("Closes #2 M T", "and #1", "too"),
        ("`T` M", "fixes", "#1"),
    ],
)
def test_adjacent_values_form_no_closing_keyword(template, one, other):
    values, kinds = iter((one, other)), {"T": "text", "M": "markdown"}
    parts = [
        {"as": kinds[each], "text": next(values)}
        if each in kinds
        else {"as": "literal", "text": each}
        for each in re.split(r"(T(?!he)|M)", template)
    ]
    body = render_body(GITLAB, parts, 60_000, closes=True)
    shown = re.sub(r"[\\*`<>]", "", body)
    assert not re.search(r"(?i)(fix|close)e?s?:? (issue |#2 and )?\S*[#/-]1", shown), body
    assert ("Closes #2" in body) == ("Closes" in template)


@pytest.mark.parametrize(("first", "body"), [("", "Done."), ("a", "a\u2060Done.")])
def test_only_a_value_with_text_is_kept_apart_from_the_next(first, body):
    parts = [{"as": "markdown", "text": text} for text in (first, "Done.")]
    assert render_body(GITHUB, parts, 1000) == body

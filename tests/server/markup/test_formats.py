"""Tests of what each format treats as prose. "ARE" must be corrected, and "are" must stay."""

import asyncio
import unicodedata

import pytest

from penline.config.settings import Settings
from penline.errors import InputError, RequestRejectedError
from penline.features.rewriter import Rewriter
from penline.rewriting.actions import resolve_action
from penline.rewriting.selection import select_prose
from penline.text import languages
from penline.text.document import Document
from tests.server.harness import CURSOR, FakeFixer, FakeRewriter
from tests.server.rewriting.test_rewrites import create_constant_model, rewrite_text

CASES = {
    "markdown": [
        "---\n# they are\ntitle: they are\n---\n\nIt ARE so.",
        '\ufeff+++\n[extra]\ntitle = "they are here"\n+++\nIt ARE so.',
        "1. ```\n   they are code\n   ```\n\nIt ARE so.\n\n```\nthey are code\n```",
        "# It ARE so {#they-are}\n    they are code",
        "It ARE in [[a] they are [1] here](they-are) today and tomorrow.",
        "Run <code>they are</code> and it ARE done.",
        "they are|b\n---|---\nthey are|we are\n\nIt ARE so.",
        "$$ they are\n= c\n$$\n\nIt ARE so.\n\n$$\nthey are\n$$ {#eq-one}\n\nIt ARE so.",
        '!!! warning "They are titles"\n    It ARE so.\n\n        they are code',
        '=== "They are tabs"\n\n    It ARE so.\n\n:::note They are titles\nIt ARE so.\n:::',
        "import are from 'are'\n\n<Tab\n  label='they are'>\nIt ARE so {they are} now.\n</Tab>",
        "{{< highlight go >}}\nthey are code\n\nthey are\n{{< /highlight >}}\n\nIt ARE so.",
        "It costs $5 and they ARE cheap at $10 [@are, they are].[^a]\n\n[^a]: It ARE so.",
        "```{note}\nIt ARE so.\n```\n\n> [!NOTE]\n> It ARE `they\n> are` so.^[It ARE noted.]",
    ],
    "restructuredtext": [
        "========  ===\nthey are  b\n========  ===\n\nIt ARE so.\n\n>>> f()\nthey are output",
        "PEP: 1\nTitle: They are here\n\nIt ARE so with |they are| and :ref:`we are` in it [#n]_.",
        ".. note:: It ARE so.\n\n.. code-block:: text\n\n   they are code\n\n.. they are notes",
        ".. figure:: they are.png\n   :alt: they are\n\n   It ARE so.\n\n.. include:: absent.rst",
        ".. versionadded:: 2\n   It ARE so.\n\n- It ARE one.\n\n  It ARE two.",
    ],
    "latex": [
        "\\begin{thm}[they are]\nIt ARE so.\n\\end{thm}\n\\caption{It ARE so.}\\label{are}",
        "It ARE ``so'' and it ARE ``so''\\footnote{It ARE noted.} as it ARE. % they are\nYes.",
        "\\documentclass{a}\nthey are\n\\begin{document}\nIt ARE so.\n\\end{document}\nthey are",
        "\\def\\a{they are}\n\\begin{minted}{c}\nthey are {\n\\end{minted}\nIt ARE \\verb|are| so.",
    ],
    "org": [
        "** TODO It ARE so :are:\nDEADLINE: <2027-03-01 Mon>\n:PROPERTIES:\n:a: they are\n:END:",
        "Use =they are= as it ARE.\n#+begin_src sh\nthey are code\n#+end_src\n: they are code",
    ],
    "asciidoc": [
        ":a: they are\n\nNOTE: It ARE `they are` so.\n\n----\nthey are\n\nthey are\n----",
        "[source]\nthey are code\n\n they are code\n\n== It ARE so",
    ],
    "typst": [
        '#set text(\n  font: "they are",\n)\n\nIt ARE $"they are"$ so.\n\n```\nthey are\n```',
        '#figure(image("they are"), caption: [It ARE so.])',
    ],
    "mail": ["Subject: they are\n\n> they are late\n\nIt ARE so.\n\n-- \nwe are a signature"],
    "gitcommit": ["fix(are): it ARE so\n\nIt ARE so:\n\n    they are code\n\nAcked-by: they are"],
    "javascript": [
        "// it ARE so\n// eslint-disable-next-line they are\nx = `\n// they are data\n`",
        "/**\n * It ARE so.\n * @param are it ARE so\n * @example\n * they are code\n */",
    ],
    "python": [
        'def f():\n    """It ARE so.\n\n    >>> f()\n    they are output\n    """',
        'x = 1  # it ARE so\ny = 2  # noqa: they are\nf(\n    """they are data"""\n)',
    ],
}


@pytest.mark.parametrize(
    ("language", "text"), [(language, text) for language in CASES for text in CASES[language]]
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_only_prose_is_rewritten(language, text, newline):
    text = text.replace("\n", newline)
    source, expected = text.replace("ARE", "are"), text.replace("ARE", "is")
    assert rewrite_text(source, language=language) == expected


@pytest.mark.parametrize(
    ("language", "display"),
    [
        ("latex", "\n\\begin{equation}\nc = f(x)\n\\end{equation}\n"),
        ("markdown", "\n\n$$\nc = f(x)\n$$\n\n"),
        ("restructuredtext", "\n\n.. math::\n\n   c = f(x)\n\n"),
        ("typst", "\n$ c = f(x) $\n"),
    ],
)
def test_sentence_through_displayed_math_is_one_passage(language, display):
    model = create_constant_model("The whole of the cost `a` rises with the load.")
    result = rewrite_text(f"The cost{display}grows with the load.", model, "do it", language)
    assert result == f"The whole of the cost{display}rises with the load."


def test_edit_that_changes_structure_is_dropped():
    model = FakeRewriter(lambda text: text.replace("They are", "- They are").replace("is", "was"))
    result = rewrite_text("It is so.\n\nThey are here.\n\nIt is red.", model, "do it")
    assert result == "It was so.\n\nThey are here.\n\nIt was red."


def test_emoji_shortcode_is_protected():
    with pytest.raises(RequestRejectedError, match="altered"):
        rewrite_text("We shipped it :tada: today.", create_constant_model("We shipped it today."))


@pytest.mark.parametrize(
    ("language", "opener", "closer"),
    [
        ("markdown", "```", "```"),
        ("markdown", "<!--", "-->"),
        ("latex", "\\begin{verbatim}", "\\end{verbatim}"),
        ("org", "#+begin_src", "#+end_src"),
    ],
)
def test_long_literal_block_is_never_prose(language, opener, closer):
    code = f"{opener}\n" + "They are code.\n\n" * 5000
    with pytest.raises(RequestRejectedError, match="no prose"):
        rewrite_text(f"{code}They {CURSOR}are code.\n{closer}\n", language=language)
    result = rewrite_text(f"{code}{closer}\n\nIt {CURSOR}are so.", language=language)
    assert result == f"{code}{closer}\n\nIt is so."


@pytest.mark.parametrize(("language", "quote"), [("javascript", "`"), ("java", '"""')])
def test_comment_in_long_string_is_not_prose(language, quote):
    code = f"x = {quote}\n" + "Data\n\n" * 3000
    with pytest.raises(RequestRejectedError, match="no prose"):
        rewrite_text(f"{code}// they {CURSOR}are data\n{quote};\n", language=language)


def test_note_names_skipped_lines():
    text = "It are so.\n\n```sh\nls\n```\n\nIt are so.\n\n    ls\n"
    settings = Settings()
    selection = select_prose(Document(text), 0, len(text), "markdown", settings)
    rewriter = Rewriter(FakeFixer(), settings, resolve_action("fix", settings))
    result = asyncio.run(rewriter.rewrite_selection(selection))
    assert result.note == "Skipped as code or markup: lines 3-4, 9."


@pytest.mark.parametrize(
    ("source", "model_output", "expected"),
    [
        ("The café are by Zoë.", "The café is by Zoë.", "The café is by Zoë."),
        ("It\xa0are by Dr.\xa0Li.", "It is by Dr. Li.", "It\xa0is by Dr.\xa0Li."),
        ("It are “fine”, it is.", 'It is "fine", it\'s.', "It is “fine”, it’s."),
        ('It are "fine", it is.', "It is “fine”, it’s.", 'It is "fine", it\'s.'),
    ],
)
@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_typography_is_preserved(source, model_output, expected, form):
    result = rewrite_text(unicodedata.normalize(form, source), create_constant_model(model_output))
    assert result == unicodedata.normalize(form, expected)


def test_unknown_language_error_lists_known_languages():
    assert languages.resolve_language_id("py") == "python"
    with pytest.raises(InputError, match=r"`markdwon`.*latex, mail, markdown"):
        languages.resolve_language_id("markdwon")

"""Replaces all prose in real files, and checks the result with a reference parser.

Usage: python tests/benchmarks/markup.py DIRECTORY...

The share of prose found is the fraction of the reference parser's lowercase prose words that were
replaced. Tables, link text and underlined titles are never edited, so they are not counted.
"""

import argparse
import ast
import random
import re
from collections import Counter, defaultdict
from pathlib import Path

from docutils import core, nodes
from docutils.parsers.rst import directives
from markdown_it import MarkdownIt
from mdit_py_plugins.admon import admon_plugin
from mdit_py_plugins.dollarmath import dollarmath_plugin
from mdit_py_plugins.front_matter import front_matter_plugin
from pylatexenc import latexwalker

from penline.markup.paragraphs import iter_paragraphs
from penline.markup.parsing import find_parse_range, parse_blocks
from penline.markup.protected_spans import iter_protected_spans
from penline.markup.structure import extract_structure
from penline.rewriting.diff import Edit, apply_edits
from penline.text import languages

WORD = re.compile(r"(?<![^\s(])[a-z]{2,}(?=[.,;:?!)]*(?:\s|$))")
REPLACEMENT_PREFIX = "zq"
REPLACEMENT_WORDS = ["zq", "zqa", "zqlong", "zqlongest"]
MARKDOWN_PARSER = (
    MarkdownIt("commonmark")
    .enable("table")
    .use(front_matter_plugin)
    .use(admon_plugin)
    .use(dollarmath_plugin, allow_digits=False, double_inline=True)
)
LATEX_LITERAL_ENVIRONMENT = re.compile(
    r"equation|align|gather|multline|eqnarray|math|tabular|array|tikz|verbatim|listing|tree"
)
LATEX_PROSE_COMMAND = re.compile(
    r"emph|textbf|textit|caption|footnote|(?:sub)*section|chapter|title|part"
)
RST_EXCLUDED_NODES = (
    nodes.FixedTextElement | nodes.literal | nodes.reference | nodes.table | nodes.title
) | (nodes.title_reference | nodes.system_message | nodes.problematic | nodes.docinfo)


def parse_markdown(text):
    """Yield `(is_prose, value)` for each node, as do the other reference parsers."""
    excluded_depth = 0
    for block_token in MARKDOWN_PARSER.parse(text):
        for token in block_token.children or [block_token]:
            if token.tag in ("table", "a"):
                excluded_depth += token.nesting
            if token.type == "text" and excluded_depth == 0:
                yield True, token.content
            elif token.type in ("html_block", "code_block"):
                # The reference cannot tell the content of a component or a tab from code.
                yield False, (token.type, mask_words(token.content))
            else:
                yield False, (token.type, token.content, token.attrs, token.info)


def parse_restructuredtext(text):
    directives._directives.clear()  # Penline replaces the directives in this global registry.
    settings = {"report_level": 5, "halt_level": 5, "file_insertion_enabled": False}
    settings |= {"syntax_highlight": "none", "doctitle_xform": False}
    yield from iter_rst_nodes(core.publish_doctree(text, settings_overrides=settings))


def iter_rst_nodes(node):
    if isinstance(node, nodes.Text):
        yield True, node.astext()
    elif isinstance(node, nodes.system_message | nodes.table):
        yield False, node.tagname
    elif isinstance(node, RST_EXCLUDED_NODES):
        yield False, (node.tagname, node.astext())
    else:
        yield False, node.tagname
        for child in node.children:
            yield from iter_rst_nodes(child)


def parse_latex(text):
    body = text.partition("\\begin{document}")[2] or text
    yield from iter_latex_nodes(latexwalker.LatexWalker(body).get_latex_nodes()[0])


def iter_latex_nodes(node_list):
    is_argument = False
    for node in filter(None, node_list):
        is_group = isinstance(node, latexwalker.LatexGroupNode)
        if isinstance(node, latexwalker.LatexCharsNode):
            yield True, node.chars
        elif isinstance(node, latexwalker.LatexCommentNode):
            yield False, "comment"
        elif is_group and not is_argument:
            yield from iter_latex_nodes(node.nodelist)
        elif isinstance(node, latexwalker.LatexEnvironmentNode) and not (
            LATEX_LITERAL_ENVIRONMENT.search(node.environmentname)
        ):
            yield False, node.environmentname
            yield from iter_latex_nodes(node.nodelist)
        elif LATEX_PROSE_COMMAND.fullmatch(getattr(node, "macroname", "")):
            yield False, node.macroname
            yield from iter_latex_nodes(node.nodeargd.argnlist if node.nodeargd else [])
            is_argument = False
            continue
        else:
            yield False, node.latex_verbatim()
        is_argument = isinstance(node, latexwalker.LatexMacroNode) or (is_argument and is_group)


def parse_python(text):
    tree = ast.parse(text)
    for node in ast.walk(tree):
        is_owner = isinstance(
            node, ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef
        )
        if is_owner and (docstring := ast.get_docstring(node)):
            node.body.pop(0)
            yield True, docstring
    yield False, ast.dump(tree)


REFERENCE_PARSERS = {
    "markdown": parse_markdown,
    "restructuredtext": parse_restructuredtext,
    "latex": parse_latex,
    "python": parse_python,
}


def mask_words(text):
    return re.sub(r"[a-z]+", "x", text)


def iter_editable_ranges(paragraph, start, end):
    for span in iter_protected_spans(paragraph.text, start, end, paragraph.markup):
        yield start, span.start
        if span.kind == "emphasis":
            yield from iter_editable_ranges(paragraph, *span.inner_range)
        start = span.end
    yield start, end


def replace_prose(text, language, rng):
    edits = [
        Edit(*map(paragraph.get_offset, word.span()), rng.choice(REPLACEMENT_WORDS))
        for paragraph in iter_paragraphs(text, language, "auto")
        for start, end in iter_editable_ranges(paragraph, 0, len(paragraph.text))
        for word in WORD.finditer(paragraph.text, start, end)
    ]
    return apply_edits(text, edits)


def has_consistent_range(text, language, rng):
    """Return whether a random parse range has the same editable blocks alone as within `text`."""
    offset = rng.randrange(len(text) + 1)
    start, end = find_parse_range(text, offset, offset + 2000, language)
    expected = [offset for offset in list_block_starts(text, language) if start <= offset < end]
    return [start + offset for offset in list_block_starts(text[start:end], language)] == expected


def list_block_starts(text, language):
    blocks = parse_blocks(text, language)
    return [block.start for block in blocks if block.kind != "underlined_title"]


def measure_file(path, language):
    text = path.read_text(encoding="utf-8")
    rng = random.Random(0)
    new_text = replace_prose(text, language, rng)
    counts = Counter(files=1)
    if extract_structure(text, language) != extract_structure(new_text, language):
        counts["structure_changed"] += 1
    if not has_consistent_range(text, language, rng):
        counts["range_inconsistent"] += 1
    if parse_reference := REFERENCE_PARSERS.get(language):
        old_nodes, new_nodes = list(parse_reference(text)), list(parse_reference(new_text))
        old_markup, new_markup = (
            [value for is_prose, value in parsed_nodes if not is_prose]
            for parsed_nodes in (old_nodes, new_nodes)
        )
        if old_markup != new_markup:
            counts["reference_changed"] += 1
        words = [word for is_prose, value in new_nodes if is_prose for word in WORD.findall(value)]
        counts["words"] = len(words)
        counts["replaced_words"] = sum(word.startswith(REPLACEMENT_PREFIX) for word in words)
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", nargs="+", type=Path)
    totals = defaultdict(Counter)
    for directory in parser.parse_args().directories:
        for path in sorted(filter(Path.is_file, directory.rglob("*"))):
            language = languages.detect_language(path)
            if language in languages.PROSE_LANGUAGES | languages.CODE_LANGUAGES:
                counts = measure_file(path, language)
                totals[language] += counts
                if failures := set(counts) - {"files", "words", "replaced_words"}:
                    print(path, *sorted(failures), flush=True)
    for language, counts in sorted(totals.items()):
        share = f"{counts['replaced_words'] / counts['words']:.1%}" if counts["words"] else "-"
        print(f"{language}: prose found {share}, {dict(counts)}")


if __name__ == "__main__":
    main()

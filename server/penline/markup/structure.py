"""Extracts everything but the prose from a text, so that an edit can be checked against it."""

from penline.markup.parsing import parse_blocks


def preserves_surroundings(text: str, start: int, end: int, new_text: str, language: str) -> bool:
    """Return whether replacing `text[start:end]` with `new_text` leaves the other blocks intact."""
    edited_text = text[:start] + new_text + text[end:]
    expected_blocks = _list_blocks_outside(text, start, end, language)
    return (
        _list_blocks_outside(edited_text, start, start + len(new_text), language) == expected_blocks
    )


def _list_blocks_outside(text: str, start: int, end: int, language: str) -> list[str]:
    blocks = parse_blocks(text, language)
    return [
        text[block.start : block.end]
        for block in blocks
        if block.end <= start or end <= block.start
    ]


def extract_structure(text: str, language: str) -> list[tuple[str, str]]:
    """Return the kind and the source text of each part of `text` that is not editable prose.

    An edit changes only prose if it leaves the result unchanged.
    """
    structure: list[tuple[str, str]] = []
    offset = 0
    for block in parse_blocks(text, language):
        if block.kind == "underlined_title":
            continue
        structure.append((block.kind, text[offset : block.start]))
        for span in block.markup:
            inner_start, inner_end = span.inner_range or (span.end, span.end)
            structure.append((span.kind, text[span.start : inner_start]))
            structure.append((span.kind, text[inner_end : span.end]))
        offset = block.end
    structure.append(("end", text[offset:]))
    return structure

"""The drafting prompts. Stored packs depend on the layouts of the `encode_trained_*` prompts."""

from collections.abc import Sequence
from typing import NamedTuple

from penline_models.engine.model_loader import LoadedModel
from penline_models.engine.vocabulary import Vocabulary

_MAX_TRAINED_HISTORY_TOKENS = 32


class SentenceTurn(NamedTuple):
    """A sentence, and the texts of the outline items that it covers."""

    item_texts: list[str]
    sentence: str


_OUTLINE_EXAMPLES = {
    "Server upgrade": [
        SentenceTurn(
            ["planned for Saturday 02:00", "site offline about 30 min"],
            "The server upgrade is planned for Saturday 02:00, and the site will be offline for "
            "about 30 min.",
        ),
        SentenceTurn(["reason: new storage"], "The reason is our new storage."),
        SentenceTurn(["no action needed"], "No action is needed."),
    ],
    "": [
        SentenceTurn(
            ["name: Harbour House", "kind: hotel", "price: moderate"],
            "Harbour House is a hotel with moderate prices.",
        ),
        SentenceTurn(
            ["not pet friendly", "close to: Elm Park"],
            "It is not pet friendly, and it is close to Elm Park.",
        ),
    ],
    "Version 1.2": [
        SentenceTurn(
            ["imports 15% faster", "fixed typo in `help` output"],
            "Version 1.2 makes imports 15% faster, and we fixed a typo in the `help` output.",
        ),
        SentenceTurn(
            ["known issue: no undo in editor"], "A known issue is that the editor has no undo."
        ),
    ],
    "Note to Maria": [
        SentenceTurn(["thanks for quick reply"], "Thanks for your quick reply."),
        SentenceTurn(
            ["away until Tuesday", "keys with neighbour"],
            "I am away until Tuesday, but the keys are with my neighbour.",
        ),
        SentenceTurn(["send form by Friday"], "Please send me the form by Friday."),
    ],
}
_HEADING_EXAMPLES = [
    (
        "",
        "The night train",
        "Nora nearly missed the night train. She ran the length of the platform, found her seat "
        "and watched the town slide away. By morning she was at the coast.",
    ),
    (
        "Larder keeps track of the food in your kitchen.",
        "Sharing a list",
        "Everyone in a household can share one list. When somebody uses up an item, the others see "
        "the change at once, so nothing is bought twice.",
    ),
]


def encode_outline_prompt(
    model: LoadedModel, title: str, item_texts: Sequence[str], draft_text: str
) -> list[int]:
    """Encode one few-shot prompt for all `item_texts`. The response starts with `draft_text`."""
    turns = []
    for example_title, example_turns in _OUTLINE_EXAMPLES.items():
        example_items = [item_text for turn in example_turns for item_text in turn.item_texts]
        paragraph = " ".join(turn.sentence for turn in example_turns)
        turns += [_format_outline(example_title, example_items), paragraph]
    return model.encode_conversation([*turns, _format_outline(title, item_texts)], draft_text)


def encode_item_prompt(
    model: LoadedModel, title: str, history: Sequence[SentenceTurn], item_text: str
) -> list[int]:
    """Encode a few-shot prompt for one item.

    Each sentence in `history` is a turn, so the prompts of all items share a prefix that ends at
    `item_text`.
    """
    current_turns = [*history, SentenceTurn([item_text], "")]
    turns = []
    for outline_title, sentence_turns in [*_OUTLINE_EXAMPLES.items(), (title, current_turns)]:
        for turn_index, turn in enumerate(sentence_turns):
            turn_title = outline_title if turn_index == 0 else None
            turns += [_format_outline(turn_title, turn.item_texts), turn.sentence]
    return model.encode_conversation(turns[:-1])


def encode_heading_prompt(model: LoadedModel, title: str, text_before: str) -> list[int]:
    """Encode a few-shot prompt for the paragraph under `title`, which follows `text_before`.

    Without the examples, a chat model generates a conversational reply.
    """
    turns = []
    for document, heading, paragraph in [*_HEADING_EXAMPLES, (text_before.strip(), title, "")]:
        context = f"The document so far:\n{document}\n\n" if document else ""
        turns += [f"{context}Write the paragraph under this heading: {heading}", paragraph]
    return model.encode_conversation(turns[:-1])


def encode_trained_item(
    vocabulary: Vocabulary, title: str, draft_text: str, item_text: str
) -> tuple[list[int], int]:
    """Return the prompt's token IDs, and the number of final tokens that represent the item."""
    header_ids = vocabulary.encode_text(f"{title}\nText:" if title else "Text:")
    history_ids = vocabulary.encode_continuation(f" {draft_text}") if draft_text else []
    item_ids = vocabulary.encode_continuation(f" {item_text}\nNext:")
    prompt_ids = [
        *vocabulary.special_tokens.start_ids,
        *header_ids,
        *history_ids[-_MAX_TRAINED_HISTORY_TOKENS:],
        *vocabulary.encode_continuation("\nPoint:"),
        *item_ids,
    ]
    return prompt_ids, len(item_ids)


def encode_trained_heading(
    vocabulary: Vocabulary, title: str, left_ids: Sequence[int] = (), right_ids: Sequence[int] = ()
) -> list[int]:
    """Encode the prompt that predicts a text from `title`, between optional soft tokens."""
    return _encode_labelled_input(vocabulary, "Title:", left_ids, title, right_ids, "\nText:")


def encode_trained_inverse(
    vocabulary: Vocabulary, text: str, left_ids: Sequence[int] = (), right_ids: Sequence[int] = ()
) -> list[int]:
    """Encode the prompt that predicts a title from `text`, between optional soft tokens."""
    return _encode_labelled_input(vocabulary, "Text:", left_ids, text, right_ids, "\nTitle:")


def _encode_labelled_input(
    vocabulary: Vocabulary,
    input_label: str,
    left_ids: Sequence[int],
    input_text: str,
    right_ids: Sequence[int],
    output_label: str,
) -> list[int]:
    return [
        *vocabulary.special_tokens.start_ids,
        *vocabulary.encode_text(input_label),
        *left_ids,
        *vocabulary.encode_continuation(f" {input_text}"),
        *right_ids,
        *vocabulary.encode_continuation(output_label),
    ]


def _format_outline(title: str | None, item_texts: Sequence[str]) -> str:
    """Format a user turn. If `title` is `None`, the turn continues the previous outline."""
    lines = ["Go on:" if title is None else "Write these notes as a paragraph of full sentences."]
    if title:
        lines.append(f"Title: {title}")
    lines += [f"- {item_text}" for item_text in item_texts]
    return "\n".join(lines)

"""Converts a hypothesis to the text that it inserts into a document."""

import codecs
from dataclasses import dataclass

from penline_models.decoding.hypothesis import Hypothesis
from penline_models.engine.vocabulary import Vocabulary


@dataclass(frozen=True)
class Detokenizer:
    vocabulary: Vocabulary
    before: str = ""
    """The document's text before the cursor."""
    typed_bytes: bytes = b""
    """The end of `before` that token healing removed from the prompt. The output repeats it."""

    def get_new_text(self, hypothesis: Hypothesis) -> str:
        """Return the text after `typed_bytes`, without invalid bytes and carriage returns."""
        new_bytes = self.vocabulary.decode_tokens(hypothesis.token_ids)[len(self.typed_bytes) :]
        return decode_partial_utf8(new_bytes).replace("\ufffd", "").replace("\r", "")


def decode_partial_utf8(text_bytes: bytes) -> str:
    """Decode `text_bytes`, without a last character that is still incomplete."""
    return codecs.getincrementaldecoder("utf-8")("replace").decode(text_bytes)

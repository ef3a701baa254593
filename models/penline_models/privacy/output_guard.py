"""Ends a streamed completion before a placeholder, or a credential that the model memorised."""

import re

from penline_models.api import OutputChunk
from penline_models.privacy.redaction import PLACEHOLDER, find_credentials

_CONTEXT_CHARACTERS = 400
_TRAILING_WORD = re.compile(r"[!-~]*")


class OutputGuard:
    """Filters one alternative. A chunk is held until its last word is complete."""

    def __init__(self, text_before: str) -> None:
        self._released_text = text_before[-_CONTEXT_CHARACTERS:]
        self._held_chunks: list[OutputChunk] = []
        self.is_truncated = False

    def add_chunk(self, chunk: OutputChunk) -> list[OutputChunk]:
        """Return the chunks that are safe to emit after `chunk` has arrived."""
        if self.is_truncated:
            return []
        self._held_chunks.append(chunk)
        return self._release_chunks(is_final=False)

    def flush_chunks(self) -> list[OutputChunk]:
        return self._release_chunks(is_final=True)

    def _release_chunks(self, is_final: bool) -> list[OutputChunk]:
        held_text = "".join(chunk.text for chunk in self._held_chunks)
        safe_length = len(held_text)
        if not is_final and (trailing_word := _TRAILING_WORD.match(held_text[::-1])):
            safe_length -= trailing_word.end()
        cut_index = self._find_cut_index(held_text[:safe_length]) if safe_length else None
        if cut_index is not None:
            self.is_truncated = True
            safe_length = len(held_text[:cut_index].rstrip())

        chunks = []
        while self._held_chunks and len(self._held_chunks[0].text) <= safe_length:
            chunks.append(self._held_chunks.pop(0))
            safe_length -= len(chunks[-1].text)
        if self.is_truncated:
            if safe_length > 0:
                chunk = self._held_chunks[0]
                update = {"text": chunk.text[:safe_length], "token_ids": []}
                chunks.append(chunk.model_copy(update=update))
            self._held_chunks.clear()
        self._released_text += "".join(chunk.text for chunk in chunks)
        self._released_text = self._released_text[-_CONTEXT_CHARACTERS:]
        return chunks

    def _find_cut_index(self, text: str) -> int | None:
        """Return the index of the first placeholder or credential in `text`, if there is one."""
        offset = len(self._released_text)
        indices = [
            max(credential.start - offset, 0)
            for credential in find_credentials(self._released_text + text)
            if credential.end > offset
        ]
        if PLACEHOLDER in text:
            indices.append(text.index(PLACEHOLDER))
        return min(indices, default=None)

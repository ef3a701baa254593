"""Matches banned and replaced terms in decoded text, independently of their tokenization."""

import bisect
import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from penline_models.api import SteeringParams
from penline_models.text import spelling
from penline_models.text.writing_systems import UNSPACED_RANGES

_ATOM = re.compile(rf"[^\W_{UNSPACED_RANGES}]+|\S")
"""The unit of matching: a word, or any other character that is not white space."""
_CODE_PREFIX = re.compile(r"(?:[\\/@=$#&<]|\w[._]|--)\Z")
_CODE_SUFFIX = re.compile(r"[=(/]|[._]\w")
_MID_SENTENCE_PREFIX = re.compile(r"[\w,;] \Z")
_MAX_PREFIX_LENGTH = 2
"""The longest match of `_CODE_PREFIX` and `_MID_SENTENCE_PREFIX`."""
_LOOKBEHIND_CHARACTERS_PER_ATOM = 40
_LOOKAHEAD_CHARACTERS = 100
_MAX_ACRONYM_LENGTH = 3


class TermMatch(NamedTuple):
    start: int
    end: int
    replacement: str | None
    """The preferred text, or `None` if the term is banned."""


def split_atoms(text: str) -> tuple[str, ...]:
    return tuple(map(_normalize_atom, _ATOM.findall(text)))


def _normalize_atom(atom: str) -> str:
    return atom.lower().replace("’", "'")


class TermRules:
    def __init__(
        self,
        terms: Mapping[str, str | None],
        spellings: Mapping[str, str],
        banned_stems: tuple[str, ...] = (),
    ) -> None:
        """Index `terms`, which maps each term to its replacement, or to `None` to ban it.

        `spellings` replaces single words that are not proper names. A word that starts with one of
        `banned_stems` is banned.
        """
        self._terms = terms
        self._spellings = spellings
        self._banned_stems = banned_stems
        self.banned = [term for term, replacement in terms.items() if replacement is None]
        # A ban on a single non-ASCII character also applies inside words.
        self._banned_characters = {
            _normalize_atom(term) for term in self.banned if len(term) == 1 and not term.isascii()
        }
        self._rules_by_first_atom: defaultdict[str, list[tuple[tuple[str, ...], str | None]]]
        self._rules_by_first_atom = defaultdict(list)
        self.max_atom_count = 1
        for term in sorted(terms, key=len, reverse=True):
            if term_atoms := split_atoms(term):
                self._rules_by_first_atom[term_atoms[0]].append((term_atoms, terms[term]))
                self.max_atom_count = max(self.max_atom_count, len(term_atoms))

    def __bool__(self) -> bool:
        return bool(self._terms or self._spellings or self._banned_stems)

    def with_bans(self, banned_terms: Iterable[str], banned_stems: Iterable[str]) -> TermRules:
        terms = {**self._terms, **dict.fromkeys(banned_terms)}
        return TermRules(terms, self._spellings, tuple(banned_stems))

    def copy_without_bans_in(self, text: str) -> TermRules:
        """Return a copy with no banned stems, and no bans on the terms that `text` contains."""
        normalized_text = f" {' '.join(split_atoms(text))} "
        retained_terms = {
            term: replacement
            for term, replacement in self._terms.items()
            if replacement is not None or f" {' '.join(split_atoms(term))} " not in normalized_text
        }
        return TermRules(retained_terms, self._spellings)

    def find_matches(self, text: str, offset: int) -> Iterator[TermMatch]:
        """Yield the matches in `text` that end after `offset`, from left to right."""
        scan_start = max(offset - _LOOKBEHIND_CHARACTERS_PER_ATOM * self.max_atom_count, 0)
        atom_matches = list(_ATOM.finditer(text, scan_start))
        first_new_index = bisect.bisect_right(atom_matches, offset, key=re.Match.end)
        atom_matches = atom_matches[max(first_new_index - self.max_atom_count + 1, 0) :]
        atoms = tuple(_normalize_atom(atom_match[0]) for atom_match in atom_matches)
        for index, atom in enumerate(atoms):
            start, end = atom_matches[index].span()
            for term_atoms, replacement in self._rules_by_first_atom.get(atom, ()):
                if atoms[index : index + len(term_atoms)] == term_atoms:
                    term_end = atom_matches[index + len(term_atoms) - 1].end()
                    if term_end <= offset:
                        continue
                    if match := _create_match(text, start, term_end, replacement):
                        yield match
            if end <= offset:
                continue
            new_characters = atom[max(offset - start, 0) :]
            has_banned_character = not self._banned_characters.isdisjoint(new_characters)
            if has_banned_character or atom.startswith(self._banned_stems):
                yield TermMatch(start, end, None)
            elif (
                atom in self._spellings
                and not _is_proper_name(text, start)
                and (match := _create_match(text, start, end, self._spellings[atom]))
            ):
                yield match

    def has_violation(self, text: str, offset: int, fixed_length: int) -> bool:
        """Return whether a match after `offset` has no replacement that keeps the fixed prefix.

        The fixed prefix is `text[:fixed_length]`.
        """
        matches = self.find_matches(text, offset)
        return any(not _can_replace(match, text, fixed_length) for match in matches)

    def apply_replacements(self, before: str, text: str, after: str = "") -> str | None:
        """Return the insertion `text` with terms replaced, or `None` if it still breaks a rule."""
        lookahead = after[:_LOOKAHEAD_CHARACTERS]
        full_text = before + text + lookahead
        text_start, text_end = len(before), len(before) + len(text)
        output, consumed_length = "", 0
        for match in self.find_matches(full_text, text_start):
            if consumed_length <= match.start < text_end:
                if match.end > text_end or not _can_replace(match, full_text, text_start):
                    return None
                output += f"{full_text[consumed_length : match.start]}{match.replacement}"
                consumed_length = match.end
        if not consumed_length:
            return text
        output += full_text[consumed_length:text_end]
        remaining_matches = self.find_matches(output + lookahead, text_start)
        if any(match.start < len(output) for match in remaining_matches):
            return None
        return output[text_start:]

    def apply_replacements_outside(self, text: str, protected_texts: Iterable[str]) -> str | None:
        """Replace the terms in `text` outside `protected_texts`. Return `None` on a violation."""
        protected_pattern = "|".join(map(re.escape, protected_texts)) or "(?!)"
        segments = re.split(f"({protected_pattern})", text) if self else [text]
        output = ""
        for index, segment in enumerate(segments):
            is_protected = index % 2 == 1
            replaced_segment = segment if is_protected else self.apply_replacements(output, segment)
            if replaced_segment is None:
                return None
            output += replaced_segment
        return output

    def get_stable_prefix(self, before: str, text: str) -> str:
        """Return the prefix of a streamed `text` that no further word can make part of a term."""
        atom_starts = [atom_match.start() for atom_match in _ATOM.finditer(text)]
        stable_length = 0
        if len(atom_starts) > self.max_atom_count:
            stable_length = atom_starts[-self.max_atom_count - 1]
        for match in reversed(list(self.find_matches(before + text, len(before)))):
            if match.start < len(before) + stable_length < match.end:
                stable_length = max(match.start - len(before), 0)
        return text[:stable_length].rstrip()

    def get_allowed_prefix(self, before: str, text: str, after: str = "") -> str:
        """Return the longest prefix of `text` that breaks no rule, with its terms replaced."""
        while text:
            if (replaced_text := self.apply_replacements(before, text, after)) is not None:
                return replaced_text
            last_atom_start = max((match.start() for match in _ATOM.finditer(text)), default=0)
            text = text[:last_atom_start].rstrip()
        return ""


@functools.lru_cache(8)
def get_house_rules(steering: SteeringParams) -> TermRules:
    terms = {**dict(steering.prefer), **dict.fromkeys(steering.banned)}
    return TermRules(terms, spelling.get_spelling_replacements(steering.spelling))


def _create_match(text: str, start: int, end: int, replacement: str | None) -> TermMatch | None:
    """Return the match for the term `text[start:end]`, or `None` if it needs no change."""
    if replacement is None:
        return TermMatch(start, end, None)
    if _is_code(text, start, end):
        return None
    replacement = _copy_letter_case(text[start:end], replacement)
    # A replacement that only changes case or extends the term still matches its own rule.
    is_already_replaced = len(replacement) >= end - start and text.startswith(replacement, start)
    return None if is_already_replaced else TermMatch(start, end, replacement)


def _can_replace(match: TermMatch, text: str, fixed_length: int) -> bool:
    """Return whether `match` has a replacement that leaves `text[:fixed_length]` unchanged."""
    if match.replacement is None:
        return False
    return match.replacement.startswith(text[match.start : fixed_length])


def _copy_letter_case(term: str, replacement: str) -> str:
    """Capitalise a lower-case `replacement` in the same way as `term`."""
    if not replacement.islower() or not term[0].isupper():
        return replacement
    if term.isupper() and len(term) > _MAX_ACRONYM_LENGTH:
        return replacement.upper()
    return replacement[0].upper() + replacement[1:]


def _is_proper_name(text: str, start: int) -> bool:
    prefix = text[max(start - _MAX_PREFIX_LENGTH, 0) : start]
    return text[start].isupper() and bool(_MID_SENTENCE_PREFIX.search(prefix))


def _is_code(text: str, start: int, end: int) -> bool:
    """Return whether `text[start:end]` is in code, an identifier, a command option or a URL."""
    line_prefix = text[text.rfind("\n", 0, start) + 1 : start]
    is_in_code_span = len(re.findall("`+", line_prefix)) % 2 == 1
    is_in_url = "://" in line_prefix.rpartition(" ")[2]
    if is_in_code_span or is_in_url:
        return True
    if _CODE_PREFIX.search(line_prefix[-_MAX_PREFIX_LENGTH:]) or _CODE_SUFFIX.match(text, end):
        return True
    fence_count = len(re.findall(r"^\s*(?:```|~~~)", text[:start], re.MULTILINE))
    return fence_count % 2 == 1

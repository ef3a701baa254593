"""Detects the credentials in `scheme://user:password@host`, and in `-u user:password`."""

import re
from collections.abc import Iterator

from penline_models.privacy import label_values

_MAX_PARTIAL_URL_CHARACTERS = 400
_MIN_TOKEN_CHARACTERS = 12
_USER_INFORMATION = re.compile(
    r"""://(?P<user>[^\s:/@"'<>]{0,128}+)(?::(?!\d{1,5}(?:[/?#]|\Z))"""
    r"""(?P<password>[^\s"<>]{1,256})(?=@)|(?=@))"""
)
_PARTIAL_USER_INFORMATION = re.compile(
    r"""://[^\s:/@"'<>\[]{0,128}+:(?!\d{1,5}(?:\W|\Z))(?P<password>[^\s"<>@]{1,256}+)\Z"""
)
_USER_OPTION = re.compile(r"""-(?:u|-user)[ =]["']?[\w.@-]{1,128}+:(?P<password>[^\s"']{4,256})""")


def iter_user_information_ranges(text: str, cursor: int | None) -> Iterator[tuple[int, int]]:
    """Yield the range of each password, and of each token that is given as a user name."""
    matches = [*_USER_INFORMATION.finditer(text), *_USER_OPTION.finditer(text)]
    if cursor is not None:
        search_start = max(cursor - _MAX_PARTIAL_URL_CHARACTERS, 0)
        matches += _PARTIAL_USER_INFORMATION.finditer(text, search_start, cursor)
    for match in matches:
        if match["password"] and not label_values.is_reference(match["password"]):
            yield match.span("password")
        user = match.groupdict().get("user")
        if user and label_values.is_key_value(user, _MIN_TOKEN_CHARACTERS):
            yield match.span("user")

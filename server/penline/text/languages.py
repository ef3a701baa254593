"""Canonical language ids, with their aliases, file suffixes and comment markers."""

from pathlib import PurePath

from penline.errors import InputError, ServerErrorCode

COMMIT_LANGUAGE = "gitcommit"

_PROSE_SUFFIXES = {
    "markdown": ".md .markdown .mdx .qmd .rmd",
    "restructuredtext": ".rst",
    "latex": ".tex .ltx",
    "plaintext": ".txt .text",
    "asciidoc": ".adoc .asciidoc",
    "org": ".org",
    "typst": ".typ",
    "mail": ".eml",
    COMMIT_LANGUAGE: "",
}
_PROSE_COMMENT_MARKERS = {"latex": "%", "typst": "//"}
# Each value holds the file suffixes and the line comment marker.
_CODE_SYNTAX = {
    "python": (".py .pyi", "#"),
    "javascript": (".js .mjs .cjs .jsx", "//"),
    "typescript": (".ts .mts .cts .tsx", "//"),
    "c": (".c .h", "//"),
    "cpp": (".cc .cpp .cxx .hpp", "//"),
    "csharp": (".cs", "//"),
    "go": (".go", "//"),
    "rust": (".rs", "//"),
    "java": (".java", "//"),
    "kotlin": (".kt .kts", "//"),
    "scala": (".scala", "//"),
    "swift": (".swift", "//"),
    "dart": (".dart", "//"),
    "zig": (".zig", "//"),
    "php": (".php", "//"),
    "ruby": (".rb", "#"),
    "perl": (".pl .pm", "#"),
    "r": (".r", "#"),
    "julia": (".jl", "#"),
    "elixir": (".ex .exs", "#"),
    "shellscript": (".sh .bash .zsh", "#"),
    "lua": (".lua", "--"),
    "haskell": (".hs", "--"),
    "sql": (".sql", "--"),
    "html": (".html .htm", ""),
    "css": (".css", ""),
}
_ALIASES = {
    "markdown": "md mdx quarto rmd pandoc",
    "restructuredtext": "rst",
    "latex": "tex plaintex",
    "plaintext": "text txt plain",
    "asciidoc": "adoc",
    COMMIT_LANGUAGE: "git-commit git_commit scminput jjdescription",
    "javascript": "javascriptreact jsx",
    "typescript": "typescriptreact tsx",
    "shellscript": "sh bash zsh",
    "csharp": "cs c-sharp",
    "bibtex": "bib",
    "dotenv": "env",
}
_LANGUAGE_BY_ALIAS = {
    alias: language for language, aliases in _ALIASES.items() for alias in aliases.split()
}
_CODE_SUFFIXES = {language: suffixes for language, (suffixes, _) in _CODE_SYNTAX.items()}
_LANGUAGE_BY_SUFFIX = {
    suffix: language
    for language, suffixes in (_PROSE_SUFFIXES | _CODE_SUFFIXES).items()
    for suffix in suffixes.split()
}

PROSE_LANGUAGES = frozenset(_PROSE_SUFFIXES)
CODE_LANGUAGES = frozenset(_CODE_SYNTAX)


def normalize_language_id(language_id: str) -> str:
    language = language_id.lower() or "plaintext"
    return _LANGUAGE_BY_ALIAS.get(language, language)


def resolve_language_id(language_id: str) -> str:
    """Return the canonical id of `language_id`, or raise `InputError` if it is not supported."""
    language = normalize_language_id(language_id)
    language = _LANGUAGE_BY_SUFFIX.get(f".{language}", language)
    if language not in PROSE_LANGUAGES | CODE_LANGUAGES:
        raise InputError(
            ServerErrorCode.LANGUAGE_UNKNOWN,
            "Unknown language `{language}`. The known languages are: {known_languages}.",
            language=language_id,
            known_languages=", ".join([*sorted(PROSE_LANGUAGES), *sorted(CODE_LANGUAGES)]),
        )
    return language


def detect_language(path: PurePath) -> str:
    """Return the language id for `path`. An unknown suffix is itself used as the id."""
    if path.name in ("COMMIT_EDITMSG", "MERGE_MSG"):
        return COMMIT_LANGUAGE
    suffix = path.suffix.lower()
    return _LANGUAGE_BY_SUFFIX.get(suffix) or normalize_language_id(suffix[1:])


def is_language_enabled(language: str, overrides: dict[str, bool]) -> bool:
    """Look up `language`, then "*", in `overrides`. Supported languages default to enabled."""
    is_supported = language in PROSE_LANGUAGES or language in CODE_LANGUAGES
    return overrides.get(language, overrides.get("*", is_supported))


def get_comment_marker(language: str) -> str:
    """Return the line comment marker of `language`: "" if it has none, "#" if it is unknown."""
    if language in _CODE_SYNTAX:
        _, marker = _CODE_SYNTAX[language]
        return marker
    if language in PROSE_LANGUAGES:
        return _PROSE_COMMENT_MARKERS.get(language, "")
    return "#"

"""The prompt header that precedes a text in training and inference. Stored packs depend on it."""

from penline_models.packs.manifest import TrainingMethod

PREFIX_METHODS: tuple[TrainingMethod, ...] = ("prefix", "prompt", "autoprompt")
"""These methods train one prefix per code. The others tune weights and name the code in text."""
NO_CODE = "any"


def format_code_line(code_name: str) -> str:
    return f"Style: {code_name}\n"


def format_header(method: str, code_name: str, topic: str) -> str:
    code_line = "" if method in PREFIX_METHODS else format_code_line(code_name)
    topic_line = f"Topic: {topic}\n" if topic else ""
    return f"{code_line}{topic_line}Text:\n"

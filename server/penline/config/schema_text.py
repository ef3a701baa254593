"""Descriptions of a setting's allowed values, for error messages and the docs."""

import difflib
from collections.abc import Iterable
from typing import Any

_BOUND_LABELS = {"minimum": "from", "exclusiveMinimum": "above", "maximum": "up to"}


def get_schema_variants(schema: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the non-null members of the union in `schema`, or `[schema]` if it has no union."""
    return [variant for variant in schema.get("anyOf", [schema]) if variant["type"] != "null"]


def describe_allowed_values(schema: dict[str, Any]) -> str:
    """Return the explicit `title` of `schema`, or else a description of its types and bounds."""
    title: str = schema.get("title", "")
    is_explicit_title = " " in title and title[0].islower()  # pydantic generates title case
    if is_explicit_title:
        return title
    phrases = [
        phrase for variant in get_schema_variants(schema) for phrase in _describe_variant(variant)
    ]
    if len(phrases) == 1:
        return phrases[0]
    return f"{', '.join(phrases[:-1])} or {phrases[-1]}"


def _describe_variant(variant: dict[str, Any]) -> list[str]:
    if "enum" in variant:
        return list(variant["enum"])
    match variant["type"]:
        case "boolean":
            return ["true", "false"]
        case "object" if "properties" in variant:
            return [f"a table with one of these values for {' and '.join(variant['properties'])}"]
        case "object":
            return ["a table that maps language ids to true or false"]
    type_name = "an integer" if variant["type"] == "integer" else "a number"
    bounds = [f"{label} {variant[key]:g}" for key, label in _BOUND_LABELS.items() if key in variant]
    return [" ".join([type_name, *bounds])]


def suggest_close_match(invalid_value: object, choices: Iterable[str]) -> str:
    """Return a sentence to append to an error, naming the closest of `choices`, or ""."""
    matches = difflib.get_close_matches(str(invalid_value).lower(), list(choices), n=1)
    return f" Did you mean `{matches[0]}`?" if matches else ""

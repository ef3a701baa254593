"""Validating the parameters of `penline/*` messages, which pygls leaves as plain JSON values."""

from typing import Any

from cattrs.errors import BaseValidationError
from pygls.exceptions import JsonRpcInvalidParams
from pygls.lsp.server import LanguageServer

from penline_models.errors import PenlineError


def deserialize_value[T](
    connection: LanguageServer, value: object, target_type: type[T], type_description: str
) -> T:
    """Convert `value` to the lsprotocol `target_type`, which errors call `type_description`."""
    try:
        return connection.protocol._converter.structure(value, target_type)
    except BaseValidationError:
        raise JsonRpcInvalidParams(f"Expected {type_description}.") from None


def get_param(params: object, name: str, expected_type: Any) -> Any:
    """Return `params[name]`, which must be an `expected_type`. A missing key counts as `None`."""
    value = params.get(name) if isinstance(params, dict) else None
    # Lua encodes an empty table as a list.
    is_empty_object = expected_type is dict and value == []
    if not (isinstance(value, expected_type) or is_empty_object):
        raise JsonRpcInvalidParams(f"The parameter `{name}` is missing or has the wrong type.")
    return value


def get_document_uri(params: object) -> str:
    text_document = get_param(params, "textDocument", dict)
    return str(get_param(text_document, "uri", str))


def format_rejection(error: PenlineError) -> dict[str, Any]:
    """Return the result of a `penline/*` request that changed nothing."""
    return {"refused": str(error), "code": error.code}

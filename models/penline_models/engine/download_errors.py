"""Translates huggingface_hub exceptions into `ModelError`s that name the cause and the fix."""

import contextlib
import errno
import os
from collections.abc import Iterator

import huggingface_hub as hub
from huggingface_hub.errors import DryRunError, HfHubHTTPError, LocalEntryNotFoundError
lazy import httpx2

from penline_models.errors import ErrorCode, ModelError

_WRAPPER_ERRORS = (LocalEntryNotFoundError, DryRunError)
_NOT_FOUND_STATUS_CODES = (401, 403, 404)
_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT)


@contextlib.contextmanager
def translate_download_errors(model_name: str) -> Iterator[None]:
    try:
        yield
    except ModelError:
        raise
    except Exception as error:  # huggingface_hub documents no common base class.
        raise _convert_to_model_error(model_name, error) from error


def _convert_to_model_error(model_name: str, error: BaseException) -> ModelError:
    """Describe the root cause of `error`, which huggingface_hub may have wrapped."""
    if isinstance(error, _WRAPPER_ERRORS) and error.__cause__:
        return _convert_to_model_error(model_name, error.__cause__)
    if isinstance(error, HfHubHTTPError) and error.response.status_code in _NOT_FOUND_STATUS_CODES:
        return create_not_found_error(model_name)
    if isinstance(error, OSError) and error.errno in _DISK_FULL_ERRNOS:
        return create_disk_full_error(model_name)
    if isinstance(error, httpx2.HTTPError):
        return ModelError(
            ErrorCode.DOWNLOAD_FAILED,
            "{model_name} is not on this machine and could not be downloaded ({error_type}). "
            "Check the network, or set `{model_setting}` to a local directory.",
            model_name=model_name,
            error_type=type(error).__name__,
        )
    if isinstance(error, OSError) and error.filename:
        return ModelError(
            ErrorCode.FILE_ACCESS_FAILED,
            "{model_name} is not on this machine and could not be downloaded: "
            "cannot write {filename}: {reason}.",
            model_name=model_name,
            filename=error.filename,
            reason=error.strerror,
        )
    hub_variables = [
        f"{name}={value}" for name, value in os.environ.items() if name.startswith("HF_HUB_")
    ]
    return ModelError(
        ErrorCode.DOWNLOAD_FAILED,
        "{model_name} is not on this machine and could not be downloaded: {error_type}: {cause}. "
        "Check the HF_HUB_* environment variables ({hub_variables}).",
        model_name=model_name,
        error_type=type(error).__name__,
        cause=str(error).partition("\n")[0].rstrip("."),
        hub_variables=", ".join(sorted(hub_variables)) or "none set",
    )


def create_not_found_error(model_name: str) -> ModelError:
    return ModelError(
        ErrorCode.MODEL_NOT_FOUND,
        "Hugging Face has no model named {model_name} that you can access. "
        "Check the `{model_setting}` setting: a directory requires an absolute path, "
        "and a gated model requires `hf auth login`.",
        model_name=model_name,
    )


def create_disk_full_error(model_description: str) -> ModelError:
    return ModelError(
        ErrorCode.DISK_FULL,
        "{model_description} does not fit in {cache_directory}. Free some disk space.",
        model_description=model_description,
        cache_directory=hub.constants.HF_HUB_CACHE,
    )

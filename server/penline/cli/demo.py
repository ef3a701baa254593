"""The `penline demo` command."""

import time
from typing import NamedTuple

from rich.console import Console
from rich.text import Text

from penline.cli import backends, options
from penline.cli.errors import run_coroutine
from penline.cli.settings_flags import create_settings_resolver
from penline.config.resolver import SettingsResolver
from penline.features.completer import Completer
from penline.features.completion_requests import collect_alternatives
from penline.features.workspace import Workspace
from penline.files import exclusions
from penline.text.document import Document
from penline_models.api import PrepareRequest
from penline_models.errors import ModelError

_CURSOR_MARKER = "‸"


class _Example(NamedTuple):
    title: str
    marked_text: str
    language: str = "markdown"
    is_invoked: bool = False


_EXAMPLES = (
    _Example("As you type", "If you have any questions, please do not hes‸"),
    _Example("As you type", "The tests pass on Linux, macOS and Wi‸"),
    _Example("In mid-sentence", "Thank you for taking the ‸ to read this report."),
    _Example("When invoked", "A cache makes a program faster because‸", is_invoked=True),
    _Example(
        "In code", "def is_even(number: int) -> bool:\n    return‸", "python", is_invoked=True
    ),
)


def run_demo(
    model: options.ModelOption = None,
    device: options.DeviceOption = None,
    precision: options.PrecisionOption = None,
) -> None:
    """Download the model if necessary, and print its completions of a few examples."""
    resolver = create_settings_resolver(
        model=model,
        device=device,
        precision=precision,
        enabled=True,
        languages={"*": True},
        alternatives=1,
    )
    run_coroutine(_complete_examples(resolver))


async def _complete_examples(resolver: SettingsResolver) -> None:
    exclusions.check_settings_files()
    console = Console(highlight=False, soft_wrap=True)
    workspace = Workspace(resolver)
    with backends.open_backend() as backend:
        model_config = resolver.resolve_settings().completion_model_config
        await collect_alternatives(backend, PrepareRequest(model=model_config))
        completer = Completer(workspace, backend, lambda problem: None, is_interactive=False)
        console.print("Suggestions are in [brackets].", markup=False)
        for example in _EXAMPLES:
            prefix, suffix = example.marked_text.split(_CURSOR_MARKER)
            document = Document(prefix + suffix)
            buffer = workspace.open_buffer("untitled:demo", example.language, document, None)
            start_time = time.monotonic()
            result = await completer.request_completion(buffer, len(prefix), example.is_invoked)
            if result.problem:
                raise ModelError.from_problem(result.problem)
            elapsed_seconds = time.monotonic() - start_time
            console.print(f"\n{example.title} ({elapsed_seconds:.2f} s)", style="bold")
            ghost_text = result.texts[0] if result.texts else ""
            console.print(Text.assemble(prefix, (f"[{ghost_text}]", "cyan"), suffix))
            if not result.texts:
                console.print(result.message, style="dim", markup=False)

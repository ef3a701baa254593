"""Options and arguments that several commands declare."""

from typing import Annotated

import typer

from penline_models.api import Eagerness, Precision

ModelOption = Annotated[
    str | None, typer.Option("--model", help="A Hugging Face model name or a local directory.")
]
DeviceOption = Annotated[
    str | None, typer.Option("--device", help="auto, cpu, mps, cuda or cuda:N.")
]
PrecisionOption = Annotated[
    Precision | None, typer.Option("--precision", help="The numeric format of the weights.")
]
EagernessOption = Annotated[
    Eagerness | None,
    typer.Option("--eagerness", help="Selects the confidence threshold for suggestions."),
]
StyleOption = Annotated[
    str | None, typer.Option("--style", help="The name or a description of a style.")
]
VoiceOption = Annotated[
    str | None, typer.Option("--voice", help="A voice trained by `penline learn`.")
]
PackOption = Annotated[str | None, typer.Option("--pack", help="The pack that defines the codes.")]
CodesOption = Annotated[
    list[str] | None,
    typer.Option("--code", help="NAME, NAME:WEIGHT or topic:WORDS. Can be repeated."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
JsonlOption = Annotated[
    bool, typer.Option("--jsonl", help='Read and write one {"text": ...} object per line.')
]
ReplaceOption = Annotated[
    bool, typer.Option("--replace", help="Replace a pack or a voice of this name without asking.")
]
NewPackNameArgument = Annotated[str, typer.Argument(help="The name to use for it in settings.")]

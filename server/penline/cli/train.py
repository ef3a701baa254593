"""The `penline train` command."""

import tomllib
from pathlib import Path
from typing import Annotated, Literal

import typer
from pydantic import ValidationError

from penline.cli import options, replacement
from penline.cli.errors import EXIT_USAGE, exit_with_error
from penline.cli.settings_flags import create_settings_resolver, resolve_model_name
from penline.cli.training_runner import UpdateHandler, run_training
from penline.datasets.drafting_rows import read_drafting_rows
from penline.datasets.labelled_rows import normalize_code_name, read_labelled_rows
from penline.errors import InputError, ServerErrorCode
from penline.files.reader import read_document
from penline_models import paths
from penline_models.api import ModelConfig
from penline_models.errors import Problem
from penline_models.packs import headers
from penline_models.packs.manifest import (
    REPORT_FILE,
    CodeEntry,
    DraftingMethod,
    TrainingMethod,
    TuningMethod,
    get_drafting_kind,
)
from penline_models.training import client
from penline_models.training.jobs import (
    DEFAULT_ENCODER,
    MAX_MINUTES,
    CodesJob,
    DraftingJob,
    LabelledRow,
)

PackMethod = Literal[TrainingMethod, DraftingMethod]
_DEFAULT_TUNING_METHODS: dict[DraftingMethod, TuningMethod] = {"plan": "lora", "context": "bitfit"}


def train_pack(
    name: options.NewPackNameArgument,
    data: Annotated[
        Path,
        typer.Argument(help="A JSONL or CSV file, or a directory with a subdirectory per label."),
    ],
    method: Annotated[
        PackMethod,
        typer.Option(help="The tuning method for codes, or `plan` or `context` for drafting."),
    ] = "prefix",
    tuning_method: Annotated[
        TuningMethod | None,
        typer.Option("--tune", help="The tuning method for --method plan or context."),
    ] = None,
    encoder: Annotated[
        str | None, typer.Option(help="The masked language model for --method context.")
    ] = None,
    minutes: Annotated[
        float, typer.Option(min=0.05, max=MAX_MINUTES, help="The time limit for the entire job.")
    ] = 10,
    use_simctg: Annotated[
        bool,
        typer.Option(
            "--simctg",
            help="Add the SimCTG loss, which separates hidden states for contrastive search.",
        ),
    ] = False,
    label_column: Annotated[
        str | None, typer.Option("--label", help="The name of the label column, or `none`.")
    ] = None,
    test_path: Annotated[
        Path | None, typer.Option("--test", help="A test set to evaluate the classifier on.")
    ] = None,
    framings_path: Annotated[
        Path | None,
        typer.Option("--framings", help="A TOML file with a description and examples per code."),
    ] = None,
    credit: Annotated[
        str, typer.Option(help="The attribution of the training data, stored in the pack.")
    ] = "",
    replace_existing: options.ReplaceOption = False,
    model: options.ModelOption = None,
    device: options.DeviceOption = None,
) -> None:
    """Train a pack with one control code per label, or a drafting pack."""
    if method == "plan" or method == "context":
        if use_simctg or label_column or test_path or framings_path:
            exit_with_error(
                "--simctg, --label, --test and --framings apply only to packs of codes, "
                f"not to --method {method}.",
                EXIT_USAGE,
            )
        resolver = create_settings_resolver(rewrite_model=model, device=device)
        model_config = resolver.resolve_settings().rewrite_model_config
        _train_drafting_pack(
            name,
            data,
            method,
            tuning_method,
            encoder,
            minutes,
            credit,
            model_config,
            replace_existing,
        )
        return
    if tuning_method or encoder:
        exit_with_error(
            f"--tune and --encoder require --method plan or context, not {method}.", EXIT_USAGE
        )
    if use_simctg and method in (*headers.PREFIX_METHODS, "none"):
        exit_with_error(
            "--simctg requires a --method that trains weights (lora, bitfit or full), "
            f"not {method}.",
            EXIT_USAGE,
        )
    settings = create_settings_resolver(model=model, device=device).resolve_settings()
    replacement.confirm_training_target(name, "pack", replace_existing)

    async def run_job(on_update: UpdateHandler) -> list[str]:
        rows = read_labelled_rows(data, label_column, _print_skipped_file)
        labels = {row.label.casefold(): row.label for row in rows if row.label}
        test_rows = _read_test_rows(test_path, label_column, labels) if test_path else []
        code_names = labels or {name.casefold(): name}
        framings = _read_framings(framings_path, code_names) if framings_path else []
        job = CodesJob(
            name=name,
            model=settings.completion_model_config,
            minutes=minutes,
            rows=rows,
            test_rows=test_rows,
            method=method,
            simctg=use_simctg,
            framings=framings,
            credit=credit,
        )
        return await client.run_training_job(job, on_update)

    if run_training(run_job):
        print(f"The report is {paths.get_packs_directory() / name / REPORT_FILE}")
        print(
            f'Use it with pack = "{name}" and `codes` in your settings, '
            "or select it in your editor."
        )


def _train_drafting_pack(
    pack_name: str,
    data_path: Path,
    method: DraftingMethod,
    tuning_method: TuningMethod | None,
    encoder: str | None,
    minutes: float,
    credit: str,
    model_config: ModelConfig,
    replace_existing: bool,
) -> None:
    if method == "plan" and (tuning_method in headers.PREFIX_METHODS or encoder):
        exit_with_error(
            "--method plan requires --tune lora, bitfit or full, and does not accept --encoder.",
            EXIT_USAGE,
        )
    pack_kind = get_drafting_kind(method)
    replacement.confirm_training_target(pack_name, pack_kind, replace_existing)

    async def run_job(on_update: UpdateHandler) -> list[str]:
        job = DraftingJob(
            name=pack_name,
            model=model_config,
            minutes=minutes,
            rows=read_drafting_rows(data_path, method, _print_skipped_file),
            method=method,
            tune=tuning_method or _DEFAULT_TUNING_METHODS[method],
            encoder=resolve_model_name(encoder or DEFAULT_ENCODER),
            credit=credit,
        )
        return await client.run_training_job(job, on_update)

    if run_training(run_job):
        print(f'Use it with {pack_kind} = "{pack_name}" in your settings.')


def _print_skipped_file(problem: Problem) -> None:
    typer.echo(f"Skipped: {problem.message}", err=True)


def _read_test_rows(
    path: Path, label_column: str | None, training_labels: dict[str, str]
) -> list[LabelledRow]:
    """Read the test set. `training_labels` maps each case-folded label to the spelling to use."""
    test_rows = []
    for row in read_labelled_rows(path, label_column, _print_skipped_file):
        training_label = training_labels.get(row.label.casefold())
        if training_label is None:
            raise InputError(
                ServerErrorCode.LABEL_UNKNOWN,
                "{path} has the label `{label}`, which is not in the training data.",
                path=path,
                label=row.label,
            )
        test_rows.append(row.model_copy(update={"label": training_label}))
    return test_rows


def _read_framings(path: Path, code_names: dict[str, str]) -> list[CodeEntry]:
    """Read one TOML table per code. Each case-folded table name must be a key of `code_names`."""
    try:
        tables = tomllib.loads(read_document(path))
        entries = [
            CodeEntry(**{**table, "name": normalize_code_name(table_name)})
            for table_name, table in tables.items()
        ]
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            ServerErrorCode.SYNTAX_INVALID,
            "{path} is not valid TOML: {parse_error}.",
            path=path,
            parse_error=error,
        ) from None
    except ValidationError, TypeError:
        raise InputError(
            ServerErrorCode.ROW_INVALID,
            "{path} must have one table per code, with a `description` and at most 4 `examples` "
            "of at most 500 characters each.",
            path=path,
        ) from None
    for entry in entries:
        if entry.name.casefold() not in code_names:
            raise InputError(
                ServerErrorCode.LABEL_UNKNOWN,
                "{path} describes the code `{code_name}`, "
                "which is not a label in the training data.",
                path=path,
                code_name=entry.name,
            )
    return entries

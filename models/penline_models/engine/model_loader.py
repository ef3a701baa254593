"""Loads a model directory into the fastest runner that supports its architecture."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from importlib import resources
from pathlib import Path
from typing import Any

import torch

from penline_models.engine import download, hardware, llama_loader, quantized_cache, weight_fusion
from penline_models.engine.chat_template import ChatTemplate, load_chat_template
from penline_models.engine.forward_batch import ModelRunner
from penline_models.engine.hardware import LoadPlan
from penline_models.engine.quantized_cache import QuantizedModel
from penline_models.engine.vocabulary import (
    SpecialTokens,
    Vocabulary,
    extract_special_tokens,
    load_vocabulary_from_json,
    load_vocabulary_from_tokenizer,
)
from penline_models.text.prompts import format_plain_conversation
lazy from penline_models.engine import transformers_loader

_MAX_CALIBRATION_TOKENS = 512


@dataclass(frozen=True)
class LoadedModel:
    runner: ModelRunner
    vocabulary: Vocabulary
    precision: str
    chat_template: ChatTemplate | None = None
    directory: Path = Path()

    def encode_conversation(self, turns: Sequence[str], assistant_prefix: str = "") -> list[int]:
        """Encode `turns` with the chat template, or as plain text if the model has none."""
        if self.chat_template:
            return self.chat_template.encode_prompt(turns, assistant_prefix)
        prompt = format_plain_conversation(turns, assistant_prefix)
        return self.vocabulary.special_tokens.start_ids + self.vocabulary.encode_text(prompt)


def load_model(model_directory: Path, plan: LoadPlan) -> LoadedModel:
    model = _load_weights_and_vocabulary(model_directory, plan)
    chat_template = load_chat_template(model_directory, model.vocabulary)
    return replace(model, chat_template=chat_template, directory=model_directory)


@torch.inference_mode()
def _load_weights_and_vocabulary(model_directory: Path, plan: LoadPlan) -> LoadedModel:
    """Try the int8 cache, then the Llama loader, and then transformers.

    Importing transformers takes longer than an entire start from the int8 cache.
    """
    if plan.precision == "int8":
        quantized_model = quantized_cache.read_quantized_model(model_directory)
        if quantized_model is not None:
            return _load_quantized_model(quantized_model)
    parameter_count = download.estimate_parameter_count(model_directory)
    fits_on_device = hardware.fits_in_memory(plan, parameter_count)
    if fits_on_device and (checkpoint := llama_loader.load_llama_checkpoint(model_directory)):
        return _create_fused_model(model_directory, plan, *checkpoint)
    model, tokenizer = transformers_loader.load_model_and_tokenizer(
        model_directory, plan, fits_on_device
    )
    special_tokens = extract_special_tokens(tokenizer, model)
    if fits_on_device and weight_fusion.can_fuse_model(model.config) and tokenizer.is_fast:
        tokenizer_json = tokenizer.backend_tokenizer.to_str()
        return _create_fused_model(model_directory, plan, model, tokenizer_json, special_tokens)
    vocabulary = load_vocabulary_from_tokenizer(tokenizer, special_tokens)
    calibration_ids = encode_calibration_text(vocabulary)
    runner, precision = transformers_loader.create_unfused_runner(model, plan, calibration_ids)
    return LoadedModel(runner, vocabulary, precision)


def _load_quantized_model(quantized_model: QuantizedModel) -> LoadedModel:
    with ThreadPoolExecutor() as executor:
        vocabulary_future = executor.submit(
            load_vocabulary_from_json,
            quantized_model.tokenizer_json,
            quantized_model.special_tokens,
        )
        runner = weight_fusion.create_int8_runner(quantized_model.shape, quantized_model.tensors)
        return LoadedModel(runner, vocabulary_future.result(), "int8")


def encode_calibration_text(vocabulary: Vocabulary) -> list[int]:
    """Encode the sample text that calibrates int8 layers and validates runners."""
    text = resources.files(__package__).joinpath("sample.txt").read_text(encoding="utf-8")
    token_ids = vocabulary.special_tokens.start_ids + vocabulary.encode_text(text)
    return token_ids[:_MAX_CALIBRATION_TOKENS]


def _create_fused_model(
    model_directory: Path,
    plan: LoadPlan,
    model: Any,
    tokenizer_json: str,
    special_tokens: SpecialTokens,
) -> LoadedModel:
    """Convert `model` for the fused runner, and cache its weights if `plan.precision` is int8."""
    vocabulary = load_vocabulary_from_json(tokenizer_json, special_tokens)
    if plan.precision != "int8":
        runner = weight_fusion.create_float_runner(model, plan.device, plan.dtype)
        return LoadedModel(runner, vocabulary, plan.precision)
    calibration_ids = encode_calibration_text(vocabulary)[: model.config.max_position_embeddings]
    shape, tensors = weight_fusion.quantize_model(model, calibration_ids)
    quantized_model = QuantizedModel(shape, tensors, tokenizer_json, special_tokens)
    with ThreadPoolExecutor() as executor:
        executor.submit(quantized_cache.write_quantized_model, model_directory, quantized_model)
        return LoadedModel(weight_fusion.create_int8_runner(shape, tensors), vocabulary, "int8")

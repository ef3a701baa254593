"""Builds tiny, randomly initialized models of real architectures in transformers' format."""

import json
import os
import re
from importlib import resources

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

SAMPLE_TEXT = resources.files("penline_models.engine").joinpath("sample.txt").read_text("utf-8")
DEVICE = os.environ.get("PENLINE_TEST_DEVICE", "cpu")
END_TOKEN = "<|endoftext|>"
INFILL_TOKENS = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"]

_BASE_CONFIG = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
_LLAMA_CONFIG = _BASE_CONFIG | {
    "intermediate_size": 128,
    "num_key_value_heads": 2,
    "max_position_embeddings": 2048,
}
_MIXED_ATTENTION_CONFIG = {
    "sliding_window": 8,
    "layer_types": ["sliding_attention", "full_attention"],
}

# Maps each architecture name to its transformers model type and configuration.
ARCHITECTURES = {
    "llama": ("llama", _LLAMA_CONFIG | {"tie_word_embeddings": True}),
    "qwen2": ("qwen2", _LLAMA_CONFIG),
    "qwen3": ("qwen3", _LLAMA_CONFIG | {"head_dim": 32}),
    "gpt2": ("gpt2", _BASE_CONFIG | {"n_positions": 1024}),
    "mistral": ("mistral", _LLAMA_CONFIG | {"sliding_window": 8}),
    "gemma": ("gemma3_text", _LLAMA_CONFIG | _MIXED_ATTENTION_CONFIG | {"head_dim": 16}),
    "ctrl": ("ctrl", _BASE_CONFIG | {"dff": 128, "n_positions": 1024}),
    "hybrid": ("lfm2", _LLAMA_CONFIG | {"layer_types": ["conv", "full_attention"]}),
    "recurrent": ("mamba", {"hidden_size": 64, "num_hidden_layers": 2, "state_size": 4}),
    "alibi": ("bloom", _BASE_CONFIG),
}


def build_tiny_model(
    output_directory, architecture="llama", *, infill=False, sentencepiece=False, **config_overrides
):
    """Write a model and its tokenizer to `output_directory`, and return that directory."""
    output_directory.mkdir(parents=True, exist_ok=True)
    if architecture == "ctrl":
        tokenizer = _build_ctrl_tokenizer(output_directory)
    elif sentencepiece:
        tokenizer = _build_sentencepiece_tokenizer()
    else:
        tokenizer = _build_byte_level_tokenizer(has_infill_tokens=infill)
    model_type, architecture_config = ARCHITECTURES[architecture]
    default_config = {
        "vocab_size": len(tokenizer),
        "bos_token_id": tokenizer.bos_token_id,
        "eos_token_id": tokenizer.eos_token_id,
        "pad_token_id": None,
        "initializer_range": 0.15,  # The default of 0.02 gives nearly uniform distributions.
    }
    config_values = default_config | architecture_config | config_overrides
    config = transformers.AutoConfig.for_model(model_type, **config_values)
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        model = transformers.AutoModelForCausalLM.from_config(config)
        for parameter in model.parameters():
            if parameter.ndim == 1:  # Norm weights of 1 and biases of 0 would hide bugs.
                parameter.add_(0.1 * torch.randn_like(parameter))
    model.save_pretrained(output_directory)
    tokenizer.save_pretrained(output_directory)
    return output_directory


def _build_byte_level_tokenizer(has_infill_tokens):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=640,
        special_tokens=[END_TOKEN, *INFILL_TOKENS] if has_infill_tokens else [END_TOKEN],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([SAMPLE_TEXT], trainer)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token=END_TOKEN)


def _build_sentencepiece_tokenizer():
    """Build a tokenizer like Llama 2's, with a BOS token, a prefix space and byte fallback."""
    base_tokenizer = Tokenizer(models.BPE())
    base_tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    trainer = trainers.BpeTrainer(vocab_size=380, show_progress=False)
    base_tokenizer.train_from_iterator(SAMPLE_TEXT.splitlines(), trainer)
    bpe_model = json.loads(base_tokenizer.to_str())["model"]
    byte_tokens = [f"<0x{byte:02X}>" for byte in range(256)]
    tokens = ["<unk>", "<s>", "</s>", *byte_tokens, *bpe_model["vocab"]]
    merges = [tuple(pair) for pair in bpe_model["merges"]]
    ids_by_token = {token: token_id for token_id, token in enumerate(tokens)}
    tokenizer = Tokenizer(models.BPE(ids_by_token, merges, unk_token="<unk>", byte_fallback=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    tokenizer.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Metaspace()])
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, unk_token="<unk>", bos_token="<s>", eos_token="</s>"
    )


def _build_ctrl_tokenizer(output_directory):
    """Build a pure-Python `CTRLTokenizer`, which appends @@ to tokens that do not end a word."""
    characters = sorted(set(SAMPLE_TEXT) - {" "})
    continuation_tokens = [f"{character}@@" for character in characters]
    two_letter_words = sorted(set(re.findall(r"\b[a-z]{2}\b", SAMPLE_TEXT)))
    tokens = ["<unk>", *characters, *continuation_tokens, *two_letter_words]
    ids_by_token = {token: token_id for token_id, token in enumerate(tokens)}
    vocabulary_file = output_directory / "vocab.json"
    vocabulary_file.write_text(json.dumps(ids_by_token))
    merge_lines = [f"{word[0]} {word[1]}</w>\n" for word in two_letter_words]
    merges_file = output_directory / "merges.txt"
    merges_file.write_text("#version: 0.2\n" + "".join(merge_lines))
    return transformers.CTRLTokenizer(str(vocabulary_file), str(merges_file))

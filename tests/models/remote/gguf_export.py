"""Converts a SmolLM2 checkpoint to llama.cpp's GGUF format, which avoids a second download."""

import json

import gguf
from safetensors.torch import load_file

from penline_models.engine.weight_layout import interleave_rotary_pairs


def write_gguf(model_directory, output_path):
    config = json.loads((model_directory / "config.json").read_bytes())
    writer = gguf.GGUFWriter(output_path, "llama")
    _add_hyperparameters(writer, config)
    _add_tokenizer(writer, config, model_directory)
    _add_tensors(writer, config, model_directory)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_hyperparameters(writer, config):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def _add_tokenizer(writer, config, model_directory):
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    special_vocab = gguf.SpecialVocab(model_directory, load_merges=True, special_token_types=())
    special_vocab.add_to_gguf(writer, quiet=True)

    tokenizer = json.loads((model_directory / "tokenizer.json").read_bytes())
    token_ids = tokenizer["model"]["vocab"]
    control_ids = {token["id"] for token in tokenizer["added_tokens"]}
    token_types = [
        gguf.TokenType.CONTROL if token_id in control_ids else gguf.TokenType.NORMAL
        for token_id in range(len(token_ids))
    ]
    writer.add_token_list(sorted(token_ids, key=token_ids.get))
    writer.add_token_types(token_types)


def _add_tensors(writer, config, model_directory):
    head_size = config["hidden_size"] // config["num_attention_heads"]
    name_map = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for tensor_name, tensor in load_file(model_directory / "model.safetensors").items():
        if "q_proj" in tensor_name or "k_proj" in tensor_name:
            # llama.cpp's rotary embedding expects interleaved pairs of rows.
            tensor = interleave_rotary_pairs(tensor, head_size)
        writer.add_tensor(name_map.get_name(tensor_name, (".weight",)), tensor.float().numpy())

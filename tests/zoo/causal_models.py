"""Every causal language model of the installed transformers, shrunk."""

import torch
from torch import nn

PAD = 5
MOST_WEIGHTS = 20_000_000
# They cross the chunks of the scans, and the sliding windows.
LENGTHS = ((70, 9, 33, 50), (21, 150, 12, 64), (11, 17, 8, 5))
SIZES = {
    160: "max_position_embeddings",
    100: "vocab_size vocab_size_per_layer_input",
    64: "chunk_size mamba_chunk_size mamba_d_ssm block_size",
    48: "intermediate_size intermediate_size_mlp ffn_dim ffn_hidden_size d_ff dff decoder_ffn_dim",
    40: "sliding_window window_size attention_chunk_size",
    32: "hidden_size d_model embedding_size word_embed_proj_dim attention_hidden_size lru_width",
    16: "moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size "
    "moe_shared_expert_intermediate_size expert_ffn_hidden_size",
    8: "head_dim global_head_dim d_kv kv_lora_rank q_lora_rank qk_rope_head_dim qk_nope_head_dim v_head_dim "
    "hidden_size_per_layer_input linear_head_dim linear_key_head_dim linear_value_head_dim state_size "
    "ssm_state_size mamba_d_state mamba_d_head mamba_head_dim mamba_n_heads mamba_num_heads",
    PAD: "pad_token_id",
    4: "num_attention_heads decoder_attention_heads num_key_value_heads linear_num_key_heads "
    "linear_num_heads linear_num_value_heads rotary_dim num_experts num_local_experts "
    "n_routed_experts moe_num_experts "
    "num_hidden_layers num_layers decoder_layers depth num_heads",
    2: "num_experts_per_tok moe_k moe_topk eos_token_id",
    1: "n_group topk_group n_groups mamba_n_groups first_k_dense_replace bos_token_id decoder_start_token_id",
}
ROUTED = {
    "n_routed_experts": 4,
    "num_experts_per_tok": 2,
    "n_shared_experts": 1,
    "n_group": 1,
    "topk_group": 1,
}
HYBRID = ["linear_attention", "hybrid"] * 2
WINDOWS = ["sliding_attention", "full_attention"] * 2
# Where the sizes above do not fit together, or leave out the layers that set the family apart.
MENDED = {
    "bamba": {"attn_layer_indices": [1]},
    "dbrx": {
        "attn_config": {"kv_n_heads": 2, "rope_theta": 1e4, "clip_qkv": 8.0},
        "ffn_config": {"ffn_hidden_size": 32, "moe_num_experts": 4, "moe_top_k": 2},
    },
    "deepseek_v2": ROUTED,
    "dots1": ROUTED,
    "gemma3n_text": {
        "num_kv_shared_layers": 2,
        "layer_types": WINDOWS,
        "activation_sparsity_pattern": [0.0] * 4,
    },
    "gpt_neo": {"attention_types": [[["global", "local"], 2]]},
    "granitemoehybrid": {"layer_types": ["linear_attention", "full_attention"] * 2},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "lfm2": {"layer_types": ["conv", "full_attention"] * 2},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 2},
    "longcat_flash": {"zero_expert_num": 2},
    "mamba2": {"num_heads": 8},
    "mimo_v2_flash": {"num_key_value_heads": 2, "head_dim": 24},
    "zamba": {"layers_block_type": HYBRID, "attention_hidden_size": 64},
    "zamba2": {"layers_block_type": HYBRID, "attention_hidden_size": 64},
    "zaya": {"num_experts_per_tok": 1},
}


def small_settings(default):
    given = default.to_dict()
    sizes = {
        default.attribute_map.get(name, name): size for size, names in SIZES.items() for name in names.split()
    }
    settings = {
        name: size
        for name, size in sizes.items()
        if name in given and (given[name] is not None or "head" in name)
    }
    for name, value in given.items():
        if isinstance(value, float) and ("drop" in name or "jitter" in name):
            settings[name] = 0.0
        elif name in default.sub_configs and hasattr(part := getattr(default, name), "attribute_map"):
            settings[name] = small_settings(part)
    return settings | MENDED.get(default.model_type, {})


def build(kind, **changes):
    import transformers as hf

    settings = small_settings(hf.AutoConfig.for_model(kind)) | changes
    config = hf.AutoConfig.for_model(kind, **settings, use_cache=False, is_decoder=True)
    with torch.device("meta"):
        if hf.AutoModelForCausalLM.from_config(config).num_parameters() > MOST_WEIGHTS:
            raise ValueError("it stays too large")
    return hf.AutoModelForCausalLM.from_config(config, dtype=torch.float32).train()


def batch_of(lengths, side="right"):
    rows = [torch.randint(PAD + 1, 100, (length,)) for length in lengths]
    tokens = nn.utils.rnn.pad_sequence(rows, True, PAD, side)
    mask = tokens != PAD
    is_prompt = mask.cumsum(1) <= torch.tensor(lengths)[:, None] // 3
    return {
        "input_ids": tokens,
        "attention_mask": mask.long(),
        "labels": tokens.masked_fill(~mask | is_prompt, -100),
    }


def batches():
    return [batch_of(lengths) for lengths in LENGTHS]

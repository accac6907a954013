"""Decoder-only language models."""

from functools import partial

from tests.zoo.architecture import architecture
from tests.zoo.tasks import BLOCKS, SIZES, TEXT, TOKENS, Text, hugging_face, sentences

decoder = partial(
    architecture, "Decoder-only", "transformers", sentences, lr=0.05, lengths=(TEXT,), is_causal=True
)

GROUPED = BLOCKS | {"num_key_value_heads": 1}


@decoder(microbatches=4)
def gpt2():
    return Text(hugging_face("GPT2LMHeadModel", **TOKENS, n_layer=2, n_embd=16, n_head=2, n_positions=32))


@decoder()
def llama():
    return Text(hugging_face("LlamaForCausalLM", **GROUPED))


@decoder(stages=2)
def gpt_neox():
    return Text(hugging_face("GPTNeoXForCausalLM", **BLOCKS))


@decoder()
def gemma2():
    return Text(hugging_face("Gemma2ForCausalLM", **GROUPED, head_dim=8, sliding_window=4))


@decoder(stages=2)
def opt():
    # Training mode draws a number to decide on skipping each layer, a branch that no exporter keeps.
    return Text(hugging_face("OPTForCausalLM", **SIZES, ffn_dim=24, max_position_embeddings=32)).eval()


@decoder()
def qwen3():
    return Text(hugging_face("Qwen3ForCausalLM", **GROUPED, head_dim=12, tie_word_embeddings=True))


@decoder(microbatches=4)
def mistral():
    return Text(hugging_face("MistralForCausalLM", **GROUPED, sliding_window=4))


@decoder()
def phi3():
    return Text(hugging_face("Phi3ForCausalLM", **GROUPED, original_max_position_embeddings=32))


@decoder(stages=2)
def gemma3():
    attention = {"head_dim": 8, "sliding_window": 4, "layer_types": ["sliding_attention", "full_attention"]}
    return Text(hugging_face("Gemma3ForCausalLM", **GROUPED, **attention, query_pre_attn_scalar=8))


@decoder()
def olmo2():
    return Text(hugging_face("Olmo2ForCausalLM", **BLOCKS))


@decoder(stages=2)
def falcon():
    return Text(hugging_face("FalconForCausalLM", **SIZES, ffn_hidden_size=24, max_position_embeddings=32))


@decoder(needs_trust=True)
def bloom():
    return Text(hugging_face("BloomForCausalLM", **TOKENS, hidden_size=16, n_layer=2, n_head=2))


@decoder()
def gpt_j():
    sizes = {"n_layer": 2, "n_embd": 16, "n_head": 2, "n_inner": 24, "n_positions": 32, "rotary_dim": 4}
    return Text(hugging_face("GPTJForCausalLM", **TOKENS, **sizes))


@decoder(microbatches=4)
def starcoder2():
    return Text(hugging_face("Starcoder2ForCausalLM", **GROUPED, sliding_window=4))


@decoder(stages=2)
def granite():
    multipliers = {"embedding_multiplier": 12.0, "attention_multiplier": 0.125, "residual_multiplier": 0.22}
    return Text(hugging_face("GraniteForCausalLM", **GROUPED, **multipliers, logits_scaling=8.0))

"""Mixture-of-experts language models, each with 8 experts of which a token takes 2."""

from functools import partial

from tests.zoo.architecture import architecture
from tests.zoo.tasks import BLOCKS, TEXT, Text, hugging_face, sentences

# Neither ONNX exporter can write the grouped product of the experts.
FORMATS = ("trace", "pt2")
mixture = partial(
    architecture,
    "Experts",
    "transformers",
    sentences,
    lr=0.05,
    formats=FORMATS,
    lengths=(TEXT,),
    is_causal=True,
)

EXPERTS = 8
ROUTED = BLOCKS | {"num_key_value_heads": 1, "num_experts_per_tok": 2}
NARROW = ROUTED | {"moe_intermediate_size": 8}
# The first layer is dense. The second has a shared expert beside the routed ones.
SHARED = NARROW | {"first_k_dense_replace": 1, "n_routed_experts": EXPERTS, "n_shared_experts": 1}


@mixture()
def mixtral():
    # The default coefficient is so small that a wrong gradient of the balance loss could pass.
    balance = {"output_router_logits": True, "router_aux_loss_coef": 0.5}
    return Text(hugging_face("MixtralForCausalLM", **ROUTED, **balance, num_local_experts=EXPERTS))


@mixture()
def qwen2_moe():
    experts = {"num_experts": EXPERTS, "shared_expert_intermediate_size": 24}
    return Text(hugging_face("Qwen2MoeForCausalLM", **NARROW, **experts))


@mixture(microbatches=4)
def qwen3_moe():
    return Text(hugging_face("Qwen3MoeForCausalLM", **NARROW, num_experts=EXPERTS, norm_topk_prob=True))


@mixture(stages=2)
def olmoe():
    return Text(hugging_face("OlmoeForCausalLM", **ROUTED, num_experts=EXPERTS))


@mixture()
def gpt_oss():
    attention = {"head_dim": 8, "sliding_window": 4}
    return Text(hugging_face("GptOssForCausalLM", **ROUTED, **attention, num_local_experts=EXPERTS))


@mixture()
def deepseek_v3():
    model = hugging_face(
        "DeepseekV3ForCausalLM",
        **SHARED | {"num_key_value_heads": 2},
        kv_lora_rank=8,
        q_lora_rank=8,
        qk_rope_head_dim=4,
        qk_nope_head_dim=4,
        v_head_dim=8,
        n_group=4,
        topk_group=2,
    )
    # This buffer sways the choice of experts but not their weights, which its initial zeros would hide.
    model.model.layers[1].mlp.gate.e_score_correction_bias.normal_(std=0.02)
    return Text(model)


@mixture(stages=2)
def glm4_moe():
    return Text(hugging_face("Glm4MoeForCausalLM", **SHARED, head_dim=8, n_group=2, topk_group=1))


@mixture(microbatches=4)
def granite_moe():
    return Text(hugging_face("GraniteMoeForCausalLM", **ROUTED, num_local_experts=EXPERTS))

"""Small vision-language models, with batches as their processors give them."""

import copy
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn

PAD, IMAGE, BEFORE, AFTER, VIDEO = 5, 120, 121, 122, 123
TEXT = {"vocab_size": 128, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "head_dim": 8}
TEXT |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 256}
TEXT |= {"pad_token_id": PAD, "bos_token_id": 1, "eos_token_id": 2}
WINDOWS = {"sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
DELTA = {"linear_key_head_dim": 8, "linear_value_head_dim": 8, "linear_num_key_heads": 2}
DELTA |= {"linear_num_value_heads": 4, "layer_types": ["linear_attention", "full_attention"]}
TOWER = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
TOWER |= {"image_size": 16, "patch_size": 4}
SIGLIP = TOWER | {"model_type": "siglip_vision_model", "vision_use_head": False}
QWEN_TOWER = {"depth": 2, "hidden_size": 32, "intermediate_size": 48, "num_heads": 4, "patch_size": 4}
QWEN_TOKENS = {"video_token_id": VIDEO, "vision_start_token_id": BEFORE, "vision_end_token_id": AFTER}
# The images of each sample of each batch. One batch has none at all.
COUNTS = ((1, 2, 0, 1), (0, 0, 0, 0), (0, 3, 1, 0), (2, 1, 1, 1))


@dataclass(frozen=True)
class Family:
    """`image` draws one, as its placeholders and its rows of the batch's arrays."""

    name: str
    settings: dict
    image: Callable
    token_types: str | None = None

    def build(self, **changes):
        import transformers as hf

        config = hf.AutoConfig.for_model(self.name, **copy.deepcopy(self.settings | changes))
        config.image_token_id = IMAGE
        model = hf.AutoModelForImageTextToText.from_config(config, dtype=torch.float32)
        # Some projectors start at zero, which would leave the tower without a gradient.
        for weight in model.parameters():
            if weight.ndim > 1 and not weight.any():
                nn.init.normal_(weight, std=0.02)
        return model.train()

    def batch(self, counts, side="right"):
        images = [[self.image() for _ in range(count)] for count in counts]
        rows = [
            [
                1,
                *(token for size, _ in own for token in (BEFORE, *[IMAGE] * size, AFTER)),
                *torch.randint(6, 100, (int(torch.randint(3, 12, ())),)).tolist(),
            ]
            for own in images
        ]
        tokens = nn.utils.rnn.pad_sequence(list(map(torch.tensor, rows)), True, PAD, side)
        batch = {"input_ids": tokens, "attention_mask": (tokens != PAD).long()}
        batch["labels"] = tokens.masked_fill((tokens <= PAD) | (tokens >= IMAGE), -100)
        if self.token_types:
            batch[self.token_types] = (tokens == IMAGE).long()
        parts = [arrays for own in images for _, arrays in own]
        for name in parts[0] if parts else ():
            batch[name] = torch.cat([each[name] for each in parts])
            if "pixel_attention_mask" in parts[0]:
                batch[name] = nn.utils.rnn.pad_sequence(batch[name].split(list(counts)), True)
        return batch

    def batches(self):
        return [self.batch(counts) for counts in COUNTS]


def square(placeholders):
    return lambda: (placeholders, {"pixel_values": torch.randn(1, 3, 16, 16)})


def cropped():
    height, width = (4 * torch.randint(2, 5, (2,))).tolist()
    mask = torch.zeros(1, 16, 16, dtype=torch.long)
    mask[:, :height, :width] = 1
    return 4, {"pixel_values": torch.randn(1, 3, 16, 16) * mask, "pixel_attention_mask": mask}


def grid():
    height, width = (2 * torch.randint(1, 5, (2,))).tolist()
    arrays = {
        "pixel_values": torch.randn(height * width, 96),
        "image_grid_thw": torch.tensor([[1, height, width]]),
    }
    return height * width // 4, arrays


def pooled():
    height, width = (2 * torch.randint(1, 4, (2,))).tolist()
    positions = torch.full((1, 36, 2), -1)
    positions[0, : height * width] = torch.cartesian_prod(torch.arange(height), torch.arange(width)).flip(1)
    patches = torch.rand(1, 36, 48) * (positions[..., :1] >= 0)
    return height * width // 4, {"pixel_values": patches, "image_position_ids": positions}


def parts(text, vision, **others):
    return {"text_config": TEXT | text, "vision_config": vision, **others}


def qwen(name, text, vision, rotated=1.0):
    rope = {
        "rope_type": "default",
        "rope_theta": 1e4,
        "mrope_section": [2, 1, 1],
        "partial_rotary_factor": rotated,
    }
    text = text | {"rope_parameters": rope, "head_dim": int(8 / rotated)}
    return Family(name, parts(text, QWEN_TOWER | vision, **QWEN_TOKENS), grid, "mm_token_type_ids")


CLIP = TOWER | {"model_type": "clip_vision_model"}
LLAMA = {"model_type": "llama"}
INTERPOLATED = {"out_hidden_size": 32, "num_position_embeddings": 16}
DEEPSTACK = INTERPOLATED | {"deepstack_visual_indexes": [0]}
GEMMA4 = {"hidden_size_per_layer_input": 8, "vocab_size_per_layer_input": 128, "global_head_dim": 8}
GEMMA4_TOWER = {
    "head_dim": 8,
    "num_key_value_heads": 4,
    "pooling_kernel_size": 2,
    "position_embedding_size": 8,
}
FAMILIES = {
    family.name: family
    for family in (
        Family("llava", parts(LLAMA, CLIP), square(16)),
        Family("vipllava", parts(LLAMA, CLIP, vision_feature_layers=[-1, -2]), square(16)),
        Family(
            "aya_vision",
            parts({"model_type": "cohere2"} | WINDOWS, SIGLIP, alignment_intermediate_size=32),
            square(4),
        ),
        Family("internvl", parts({"model_type": "qwen2"}, TOWER), square(4)),
        Family(
            "paligemma",
            parts({"model_type": "gemma"}, SIGLIP, projection_dim=32, hidden_size=32),
            square(16),
            "token_type_ids",
        ),
        Family("gemma3", parts(WINDOWS, SIGLIP, mm_tokens_per_image=4), square(4), "token_type_ids"),
        Family(
            "gemma4",
            parts(WINDOWS | GEMMA4 | {"use_bidirectional_attention": "vision"}, TOWER | GEMMA4_TOWER),
            pooled,
            "mm_token_type_ids",
        ),
        Family("idefics3", parts(LLAMA, TOWER, scale_factor=2, pad_token_id=PAD), cropped),
        Family("smolvlm", parts(LLAMA, TOWER, scale_factor=2, pad_token_id=PAD), cropped),
        qwen("qwen2_vl", {}, {"embed_dim": 32}),
        qwen("qwen2_5_vl", {}, {"out_hidden_size": 32, "window_size": 16, "fullatt_block_indexes": [1]}),
        qwen("qwen3_vl", {}, DEEPSTACK),
        qwen("qwen3_vl_moe", EXPERTS, DEEPSTACK),
        qwen("qwen3_5", DELTA, INTERPOLATED, 0.25),
        qwen("qwen3_5_moe", DELTA | EXPERTS | {"shared_expert_intermediate_size": 16}, INTERPOLATED, 0.25),
    )
}

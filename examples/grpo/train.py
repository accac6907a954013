"""Teaches a small Llama to count upwards by GRPO, on samples from the live model."""

import torch
import transformers as hf
from torch import Tensor, nn

import baton
from examples.tracking import options_of

DIGITS, PROMPTS, GROUP, NEW_TOKENS = 10, 8, 8, 4


class Policy(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        sizes = {
            "hidden_size": 64,
            "intermediate_size": 128,
            "num_hidden_layers": 2,
            "num_attention_heads": 4,
        }
        self.model = hf.LlamaForCausalLM(hf.LlamaConfig(vocab_size=DIGITS, **sizes))

    def forward(self, tokens: Tensor, advantages: Tensor) -> Tensor:
        """Each batch is used once, so the ratio to the old policy is 1 and needs no clipping."""
        logits = self.model(tokens[:, :-1]).logits
        chosen: Tensor = logits.log_softmax(-1).gather(-1, tokens[:, 1:, None]).squeeze(-1)
        return -(advantages[:, None] * chosen).mean()

    @torch.no_grad()
    def sample(self, prompts: Tensor) -> Tensor:
        tokens = prompts
        for _ in range(NEW_TOKENS):
            tokens = torch.cat([tokens, self.model(tokens).logits[:, -1].softmax(-1).multinomial(1)], 1)
        return tokens


def main() -> None:
    options = options_of(__doc__, steps=60)
    torch.manual_seed(0)
    policy = Policy()
    with baton.Engine(
        policy, torch.optim.AdamW(policy.parameters(), lr=3e-3), stages=2, clip_norm=1.0
    ) as engine:
        for step in range(1, options.steps + 1):
            tokens = policy.sample(torch.randint(DIGITS, (PROMPTS, 1)).repeat_interleave(GROUP, 0))
            rewards = (tokens[:, 1:] == (tokens[:, :-1] + 1) % DIGITS).float().mean(1).view(PROMPTS, GROUP)
            advantages = (rewards - rewards.mean(1, keepdim=True)) / (rewards.std(1, keepdim=True) + 1e-4)
            engine.step({"tokens": tokens, "advantages": advantages.flatten()})
            if step == 1 or step % 10 == 0:
                print(f"step {step}  reward {rewards.mean():.2f}")


if __name__ == "__main__":
    main()

"""Turns records of a prompt with a chosen and a rejected answer into pairs of token rows."""

from os.path import commonprefix
from typing import Any

from baton.error import Error
from baton.finetune.messages import messages_in
from baton.finetune.tokens import IGNORED, Encoder, Labelled, text_in

SIDES = ("chosen", "rejected")
PAIR_ARRAYS = tuple(
    f"{side}_{name}" for side in SIDES for name in ("input_ids", "attention_mask", "answer_mask")
)


def is_preference(fields: dict[str, Any]) -> bool:
    return any(side in fields for side in SIDES)


def as_completion(fields: dict[str, Any], side: str) -> dict[str, Any]:
    """The record of one answer, as supervised training has it."""
    if side not in fields:
        raise Error(f"there is no '{side}'", "give every row 'prompt', 'chosen' and 'rejected'")
    prompt, answer = fields.get("prompt"), fields[side]
    if isinstance(answer, list):
        *before, last = messages_in(answer, side)
        if last["role"] != "assistant":
            raise Error(f"'{side}' does not end with the assistant's message", "end it with the answer")
        # Many datasets repeat the prompt in front of each answer.
        if before and before[0]["role"] != "assistant":
            return fields | {"prompt": answer[:-1], "completion": answer[-1:]}
        if not isinstance(prompt, list):
            prompt = [{"role": "user", "content": text_in(fields, "prompt")}]
    elif isinstance(prompt, list):
        answer = [{"role": "assistant", "content": text_in(fields, side)}]
    else:
        text_in(fields, side)
    return fields | {"prompt": prompt, "completion": answer}


class PairEncoder(Encoder):
    arrays = PAIR_ARRAYS

    def sequences(self, fields: dict[str, Any]) -> list[Labelled]:
        if "prompt" in fields or not all(isinstance(fields.get(side), str) for side in SIDES):
            return [self.pair(as_completion(fields, side)) for side in SIDES]
        # Two whole texts, whose common start is the prompt.
        texts = [text_in(fields, side) for side in SIDES]
        prompt = commonprefix(texts)
        return [self.plain(prompt, text.removeprefix(prompt)) for text in texts]

    def columns(self, sequences: list[Labelled]) -> list[list[int]]:
        """Both get one length, so that the model can stack them."""
        length = max(len(tokens) for tokens, _ in sequences)
        return [
            row + [0] * (length - len(tokens))
            for tokens, labels in sequences
            for row in (tokens, [1] * len(tokens), [int(label != IGNORED) for label in labels])
        ]

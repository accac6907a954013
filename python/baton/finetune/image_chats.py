"""Turns chats with images into batches, through the model's own processor."""

import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from baton.error import Error
from baton.finetune.messages import IMAGE, Message, has_image_part
from baton.finetune.pictures import Source, listed_images, open_image, sources_in
from baton.finetune.records import naming_row, read_records
from baton.finetune.tokens import IGNORED, Encoder, Labelled, learns_anything

# The tokens beside an image that may merge with what the processor writes for it.
SLACK = 3


@dataclass
class Row:
    """Its tokens and labels have one token for each image."""

    file: Path
    number: int
    text: str
    tokens: np.ndarray[Any, Any]
    labels: np.ndarray[Any, Any]
    images: list[Path]


class ImageEncoder(Encoder):
    def __init__(
        self,
        processor: Any,
        placeholder: int,
        most: int | None,
        truncate: bool,
        stops: Sequence[int],
        today: Callable[[str], str],
    ) -> None:
        super().__init__(processor.tokenizer, most, truncate, stops, today)
        self.processor, self.placeholder = processor, placeholder
        # Gemma 3's template writes the token that starts an image.
        self.marker = str(getattr(processor, "image_token", None) or processor.boi_token)
        self.folder = Path()
        # Of the latest record.
        self.text = ""
        self.sources: list[Source] = []

    def chat(self, context: list[Message], messages: list[Message], fields: dict[str, Any]) -> Labelled:
        everything = context + messages
        self.sources = sources_in(everything, fields, self.folder)
        contents = [each["content"] for each in everything]
        if self.sources and self.marker not in repr(contents) and not any(map(has_image_part, everything)):
            first = next((each for each in everything if each["role"] == "user"), everything[0])
            parts = (
                [{"type": "text", "text": first["content"]}]
                if isinstance(first["content"], str)
                else first["content"]
            )
            first["content"] = [*[IMAGE] * len(self.sources), *parts]
        self.text, tokens, labels = self.written(context, messages, fields)
        if (count := self.text.count(self.marker)) != len(self.sources):
            raise Error(
                f"the chat's text has {self.marker} {count} times, for {len(self.sources)} images",
                "give each image once, in a message whose images the chat template writes",
            )
        return self.checked(tokens, labels)

    def read(self, file: Path, scratch: Path, encoding: str | None, *, quiet: bool) -> list[Row]:
        """It opens every image, so that no step meets a damaged one. Those in the file go to `scratch`."""
        self.folder, folder = file.absolute().parent, Path(tempfile.mkdtemp(dir=scratch))
        rows, left_out = list[Row](), list[Row]()
        # By their sizes, the tokens that the processor adds for some images.
        added: dict[tuple[tuple[int, int], ...], int] = {}
        for number, fields in tqdm(
            read_records(file, encoding), f"Reading {file.name}", unit=" rows", disable=quiet
        ):
            with naming_row(file, number):
                self.text, self.sources = "", []
                tokens, labels = self.label(fields)
                if not self.text and listed_images(fields):
                    raise Error(
                        "the row has images, and no chat", "give it 'messages', or 'prompt' and 'completion'"
                    )
                sizes = tuple(open_image(source).size for source in self.sources)
                images = [
                    as_file(each, folder / f"{number}-{place}") for place, each in enumerate(self.sources)
                ]
                row = Row(
                    file,
                    number,
                    self.text or self.tokenizer.decode(tokens),
                    np.array(tokens, np.int32),
                    np.array(labels, np.int32),
                    images,
                )
                if sizes not in added:
                    added[sizes] = self.processed([row])["input_ids"].size(1) - len(tokens)
                is_long = self.most and len(tokens) + added[sizes] + SLACK * len(sizes) > self.most
                (left_out if is_long and not self.can_be_cut(row) else rows).append(row)
        if left_out:
            message = (
                f"{self.most} tokens end within an image or before the answer "
                f"in {len(left_out)} of the rows of {file}"
            )
            if not rows:
                raise Error(f"{message}, and none is left", "raise --max-length, or use smaller images")
            print(
                f"warning: {message}, which are left out; the first is row {left_out[0].number}",
                file=sys.stderr,
            )
        return rows

    def can_be_cut(self, row: Row) -> bool:
        tokens = self.processed([row])["input_ids"][0]
        labels = self.checked(tokens.tolist(), self.labels_for(row, tokens).tolist())[1]
        return learns_anything(labels[: self.most]) and self.placeholder not in tokens[self.most :]

    def processed(self, rows: list[Row]) -> dict[str, torch.Tensor]:
        images = [[open_image(each) for each in row.images] for row in rows]
        start = self.tokenizer.bos_token
        # As the processor's own apply_chat_template decides it.
        adds_start = bool(start) and self.tokenizer("")["input_ids"][:1] == [self.tokenizer.bos_token_id]
        texts = [
            start + row.text if adds_start and not row.text.startswith(start) else row.text for row in rows
        ]
        try:
            batch = self.processor(
                text=texts,
                images=images if any(images) else None,
                padding=True,
                padding_side="right",
                add_special_tokens=False,
                return_tensors="pt",
            )
        except (ValueError, TypeError, RuntimeError, IndexError) as error:
            raise Error(
                f"the model's processor refuses it: {error}", "change its images, or remove the row"
            ) from error
        return {name: value for name, value in batch.items() if isinstance(value, torch.Tensor)}

    def labels_for(self, row: Row, tokens: torch.Tensor) -> torch.Tensor:
        """Finds the text between two images among `tokens`, which are the processor's for the row."""
        labels, text, place = torch.full_like(tokens, IGNORED), "".join(map(chr, tokens.tolist())), 0
        images = np.flatnonzero(row.tokens == self.tokenizer.convert_tokens_to_ids(self.marker))
        for before, after in pairwise([-1, *images, len(row.tokens)]):
            learnt = before + 1 + np.flatnonzero(row.labels[before + 1 : after] != IGNORED)
            first = min(before + 1 + SLACK, *learnt[:1], after)
            end = max(after - SLACK, *learnt[-1:] + 1, first)
            if (place := text.find("".join(map(chr, row.tokens[first:end])), place)) < 0:
                raise Error(
                    "the processor changes the text around an image", "put each image in a user's message"
                )
            labels[place : place + end - first] = torch.from_numpy(row.labels[first:end])
            place += end - first
        return labels

    def collate(self, rows: list[Row]) -> dict[str, torch.Tensor]:
        try:
            batch = self.processed(rows)
        except Error:
            for row in rows:
                with naming_row(row.file, row.number):
                    self.processed([row])
            raise
        labels = []
        for row, tokens in zip(rows, batch["input_ids"], strict=True):
            with naming_row(row.file, row.number):
                labels.append(self.labels_for(row, tokens))
        batch["labels"] = torch.stack(labels)
        shape = batch["input_ids"].shape
        return {
            name: each[:, : self.most]
            if each.shape == shape and "image" not in name and "pixel" not in name
            else each
            for name, each in batch.items()
        }


def as_file(source: Source, file: Path) -> Path:
    if isinstance(source, Path):
        return source
    file.write_bytes(source)
    return file

"""Turns records of text or chats into the rows of tokens that Baton trains on."""

import sys
import tempfile
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from os.path import commonprefix
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from tqdm import tqdm

from baton.error import Error
from baton.finetune.chats import Template
from baton.finetune.dates import RunDate
from baton.finetune.messages import Message, has_image_part, messages_in, parsed
from baton.finetune.records import FORMS, naming_row, read_records

ARRAYS = ("input_ids", "attention_mask", "labels")
IGNORED = -100
ROWS_A_GROUP = 1000
# The tokens of a row, and their labels.
Labelled = tuple[list[int], list[int]]


def text_in(fields: dict[str, Any], field: str) -> str:
    value = fields.get(field, "")
    if not isinstance(value, str):
        raise Error(f"'{field}' is no text", "write it as a string")
    if not value.strip():
        raise Error(f"'{field}' is empty", "fill it in, or remove the row")
    return value


def shared_length(one: Any, other: Any) -> int:
    return len(commonprefix([one, other]))


def learns_anything(labels: list[int]) -> bool:
    """Nothing predicts the first token."""
    return any(label != IGNORED for label in labels[1:])


class Encoder:
    """`most` is the longest that a row may be. With `truncate`, longer ones are cut.

    `stops` are the tokens at which the model stops generating, beside the tokenizer's end token.
    """

    arrays: tuple[str, ...] = ARRAYS

    def __init__(
        self,
        tokenizer: Any,
        most: int | None,
        truncate: bool,
        stops: Sequence[int] = (),
        today: Callable[[str], str] | None = None,
    ) -> None:
        self.tokenizer, self.most, self.truncate = tokenizer, most, truncate
        added = tokenizer.added_tokens_decoder
        self.stops = [token for token in (tokenizer.eos_token_id, *stops) if token in added]
        self.template = Template(
            tokenizer, [added[token].content for token in self.stops], today or RunDate()
        )

    def write(self, file: Path, scratch: Path, encoding: str | None = None, *, quiet: bool = True) -> Path:
        """Returns a Parquet file under `scratch`."""
        result = Path(tempfile.mkdtemp(dir=scratch), "tokens.parquet")
        schema = pa.schema(dict.fromkeys(self.arrays, pa.list_(pa.int64())))
        rows = iter(tqdm(self.rows(file, encoding), f"Tokenizing {file.name}", unit=" rows", disable=quiet))
        try:
            with result.open("wb") as raw, pq.ParquetWriter(raw, schema) as writer:
                while group := list(islice(rows, ROWS_A_GROUP)):
                    writer.write_table(pa.Table.from_pylist(group, schema))
        except OSError as error:
            raise Error(f"cannot write {result}: {error}", "set TMPDIR to a folder with more room") from error
        return result

    def rows(self, file: Path, encoding: str | None) -> Iterator[dict[str, list[int]]]:
        kept, cut, emptied = 0, [], []
        for number, fields in read_records(file, encoding):
            with naming_row(file, number):
                sequences = self.sequences(fields)
                if any(
                    len(labels) <= (self.most or len(labels)) and not learns_anything(labels)
                    for _, labels in sequences
                ):
                    raise Error(
                        "the row has no token to learn from",
                        "remove it, or check what the chat template marks",
                    )
            # A cut answer gets no end token: the model would learn to stop in mid-sentence.
            if not all(learns_anything(labels[: self.most]) for _, labels in sequences):
                emptied.append(number)
                continue
            if self.most and any(len(tokens) > self.most for tokens, _ in sequences):
                cut.append(number)
            kept += 1
            columns = self.columns(
                [(tokens[: self.most], labels[: self.most]) for tokens, labels in sequences]
            )
            yield dict(zip(self.arrays, columns, strict=True))
        if emptied:
            message = f"{self.most} tokens end before the answer in {len(emptied)} of the rows of {file}"
            if not kept:
                raise Error(f"{message}, and none is left", "raise --max-length")
            print(f"warning: {message}, which are left out; the first is row {emptied[0]}", file=sys.stderr)
        if cut:
            print(
                f"note: --truncate cuts {len(cut)} of the {kept} rows of {file}; the first is row {cut[0]}",
                file=sys.stderr,
            )
        if not kept:
            raise Error(f"{file} has no rows", FORMS)

    def sequences(self, fields: dict[str, Any]) -> list[Labelled]:
        return [self.label(fields)]

    def columns(self, sequences: list[Labelled]) -> list[list[int]]:
        ((tokens, labels),) = sequences
        return [tokens, [1] * len(tokens), labels]

    def label(self, fields: dict[str, Any]) -> Labelled:
        if "messages" in fields:
            return self.chat([], messages_in(parsed(fields["messages"], "messages"), "messages"), fields)
        if fields.get("completion") or ("text" not in fields and fields.keys() & {"prompt", "completion"}):
            return self.pair(fields)
        if "text" in fields:
            return self.plain("", text_in(fields, "text"))
        raise Error(f"there is nothing to train on in the fields {', '.join(map(repr, fields)):.300}", FORMS)

    def pair(self, fields: dict[str, Any]) -> Labelled:
        if isinstance(fields.get("prompt"), list):
            prompts, answers = (messages_in(fields.get(name, []), name) for name in ("prompt", "completion"))
            return self.chat(prompts, answers, fields)
        prompt, answer = text_in(fields, "prompt"), text_in(fields, "completion")
        if not self.tokenizer.chat_template:
            return self.plain(prompt, answer)
        messages = [{"role": "user", "content": prompt}, {"role": "assistant", "content": answer}]
        return self.chat([], messages, fields)

    def chat(self, context: list[Message], messages: list[Message], fields: dict[str, Any]) -> Labelled:
        if any(map(has_image_part, context + messages)):
            raise Error(
                f"the chat has an image, and {self.tokenizer.name_or_path} is given only text",
                "tune a vision-language model, on chats and not on preferences",
            )
        return self.checked(*self.written(context, messages, fields)[1:])

    def written(
        self, context: list[Message], messages: list[Message], fields: dict[str, Any]
    ) -> tuple[str, list[int], list[int]]:
        """The chat's text, its tokens and their labels."""
        if not self.tokenizer.chat_template:
            raise Error(
                f"this is a chat, and {self.tokenizer.name_or_path} has no chat template",
                "take the model's instruct version, pass --chat-template FILE, or give the rows as 'text'",
            )
        if fields.get("system") and all(message["role"] != "system" for message in context + messages):
            context = [{"role": "system", "content": text_in(fields, "system")}, *context]
        tools = parsed(fields.get("tools") or None, "tools") or None
        text, answers = self.template.write(context + messages, tools, len(context))
        encoded = self.encode(text, add_special_tokens=False, return_offsets_mapping=self.tokenizer.is_fast)
        tokens = encoded["input_ids"]
        labels = [IGNORED] * len(tokens)
        for answer in answers:
            for span in answer.spans:
                start, end = self.tokens_in(span, text, encoded)
                labels[start:end] = tokens[start:end]
            if answer.stops:
                continue
            if not self.stops:
                raise Error(
                    f"{self.tokenizer.name_or_path} has no token that ends an answer",
                    "set eos_token in its tokenizer_config.json",
                )
            # The next turn stays as the template writes it. Only its first label says to stop.
            if end == len(tokens):
                tokens.append(self.stops[0])
                text += self.tokenizer.convert_ids_to_tokens(self.stops[0])
            labels[end : end + 1] = self.stops[:1]
        return text, tokens, labels

    def tokens_in(self, span: tuple[int, int], text: str, encoded: Any) -> tuple[int, int]:
        """The range of the tokens that hold any of those characters."""
        if offsets := encoded.get("offset_mapping"):
            return (
                bisect_right(offsets, span[0], key=lambda offset: offset[1]),
                bisect_left(offsets, span[1], key=lambda offset: offset[0]),
            )
        before, through = (self.encode(text[:cut], add_special_tokens=False)["input_ids"] for cut in span)
        return shared_length(encoded["input_ids"], before), len(through)

    def plain(self, prompt: str, text: str) -> Labelled:
        start, end = self.tokenizer.bos_token, self.tokenizer.eos_token
        has_start = bool(start) and (prompt + text).lstrip().startswith(start)
        tokens, before = (
            self.encode(each, add_special_tokens=not has_start)["input_ids"]
            for each in (prompt + text, prompt)
        )
        if end and text.endswith(end) and tokens[-2:] == [self.tokenizer.eos_token_id] * 2:
            tokens = self.encode(prompt + text.removesuffix(end), add_special_tokens=not has_start)[
                "input_ids"
            ]
        if end and tokens[-1:] != [self.tokenizer.eos_token_id]:
            tokens.append(self.tokenizer.eos_token_id)
        first = shared_length(tokens, before)
        return self.checked(tokens, [IGNORED] * first + tokens[first:])

    def encode(self, text: str, **keywords: bool) -> Any:
        """Of a text that is far too long it tokenizes only the start, to over twice the most tokens."""
        size = 16 * self.most + 1024 if self.most else len(text)
        while True:
            try:
                text[:size].encode()
            except UnicodeEncodeError as error:
                raise Error(
                    f"the text holds half a character, the lone surrogate {text[error.start]!r}",
                    "remove it, or add its other half; such are left where text was cut within an emoji",
                ) from error
            encoded = self.tokenizer(text[:size], verbose=False, **keywords)
            if size >= len(text) or not self.most:
                return encoded
            if len(encoded["input_ids"]) > 2 * self.most:
                self.refuse_unless_truncated(f"more than {len(encoded['input_ids'])}")
                return encoded
            size *= 4

    def checked(self, tokens: list[int], labels: list[int]) -> Labelled:
        if self.most and len(tokens) > self.most:
            self.refuse_unless_truncated(str(len(tokens)))
        return tokens, labels

    def refuse_unless_truncated(self, count: str) -> None:
        if not self.truncate:
            raise Error(
                f"the row has {count} tokens, and the most is {self.most}",
                "pass --truncate, or a larger --max-length if the model allows it",
            )

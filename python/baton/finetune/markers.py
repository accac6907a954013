"""Follows the texts of a chat through its template, by numbered markers that are copied with them."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from baton.finetune.messages import CALLS, REASONING, Message

# In ASCII and without letters, so that JSON, Python's repr and a change of case all leave it as it is.
MARKER = re.compile(r"~\^~(\d+)~\^~")
THINKING_TAGS = re.compile(r"(</?think>)")
# Templates look for tags and commands, such as <tool_response> and /no_think, which must stay whole.
FIRST_PLAIN_LETTER = re.compile(r"(?:\s|<[^<>\s]{1,40}>|/\w+)*+(?=.)", re.DOTALL)


@dataclass
class Piece:
    """A text of a message that the template must write."""

    message: int
    kind: str
    text: str
    # An answer's text has one before and one after it. Other text has one near its start.
    markers: list[int]
    # It is the name of a function that is called with arguments.
    names_function: bool = False


@dataclass
class MarkedChat:
    messages: list[Message] = field(default_factory=list)
    pieces: list[Piece] = field(default_factory=list)
    markers: int = 0

    def add(self, message: Message, *, is_learnt: bool) -> None:
        content, changes = message["content"], dict[str, Any]()
        # Templates leave out the reasoning of earlier turns on purpose, as they do when the model is used.
        for name in REASONING if is_learnt else ():
            if name in message:
                changes[name] = self.enclose_all(message[name], f"'{name}'")
        mark = self.mark_answer if is_learnt else self.mark_context
        if message["role"] == "assistant" and not is_learnt:
            mark = self.mark_after_reasoning
        if isinstance(content, str):
            changes["content"] = mark(content)
        else:
            changes["content"] = [
                part | {"text": mark(part["text"])} if "text" in part else part for part in content
            ]
        for name in CALLS:
            if name in message:
                changes[name] = self.mark_calls(message[name])
        self.messages.append(message | changes)

    def new_piece(self, kind: str, text: str, count: int) -> list[str]:
        numbers = list(range(self.markers, self.markers + count))
        self.markers += count
        self.pieces.append(Piece(len(self.messages), kind, text, numbers))
        return [f"~^~{number}~^~" for number in numbers]

    def enclose(self, text: str, kind: str) -> str:
        """Within its outer spaces, which templates trim."""
        if not (core := text.strip()):
            return text
        before, after = self.new_piece(kind, core, 2)
        start = len(text) - len(text.lstrip())
        return text[:start] + before + core + after + text[start + len(core) :]

    def enclose_all(self, value: Any, kind: str) -> Any:
        if isinstance(value, dict):
            return {key: self.enclose_all(item, kind) for key, item in value.items()}
        if isinstance(value, list):
            return [self.enclose_all(item, kind) for item in value]
        return self.enclose(value, kind) if isinstance(value, str) else value

    def mark_answer(self, text: str) -> str:
        parts = THINKING_TAGS.split(text)
        for place in range(0, len(parts), 2):
            is_thought = parts[place + 1 : place + 2] == ["</think>"]
            parts[place] = self.enclose(parts[place], "reasoning" if is_thought else "text")
        return "".join(parts)

    def mark_context(self, text: str) -> str:
        if not (found := FIRST_PLAIN_LETTER.match(text)):
            return text
        return text[: found.end()] + self.new_piece("text", text, 1)[0] + text[found.end() :]

    def mark_after_reasoning(self, text: str) -> str:
        *reasoning, rest = text.rpartition("</think>")
        return "".join(reasoning) + self.mark_context(rest)

    def mark_calls(self, value: Any) -> Any:
        """Templates may leave out a call's id and type."""
        if isinstance(value, list):
            return [self.mark_calls(call) for call in value]
        if not isinstance(value, dict):
            return self.enclose_all(value, "tool call")
        changes = {}
        for key in [key for key in value if key not in ("id", "type", "function")]:
            first = len(self.pieces)
            changes[key] = self.enclose_all(value[key], "tool call")
            for piece in self.pieces[first:]:
                piece.names_function = key == "name" and bool(value.get("arguments"))
        if "function" in value:
            changes["function"] = self.mark_calls(value["function"])
        return value | changes


def without_markers(marked: str) -> tuple[str, list[tuple[int, int]]]:
    """The text, and the place and number of each marker in it."""
    parts, places, length = MARKER.split(marked), [], 0
    for text, number in zip(parts[::2], parts[1::2], strict=False):
        length += len(text)
        places.append((length, int(number)))
    return "".join(parts[::2]), places


def spellings(value: Any) -> set[str]:
    """The ways in which a template may write a text or another value of JSON."""
    written = {json.dumps(value), json.dumps(value, ensure_ascii=False), repr(value)}
    return {value, *(each[1:-1] for each in written)} if isinstance(value, str) else written


def unmarked_arguments(value: Any, *, inside: bool = False) -> Iterator[Any]:
    """The keys of calls' arguments, which markers would sort differently, and values that are no text."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from [key] if inside else []
            yield from unmarked_arguments(item, inside=inside or key == "arguments")
    elif isinstance(value, list):
        for item in value:
            yield from unmarked_arguments(item, inside=inside)
    elif inside and not isinstance(value, str):
        yield value

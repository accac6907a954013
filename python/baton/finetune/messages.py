"""Checks the messages of a record, and writes them in the forms that chat templates take."""

import json
import unicodedata
from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any

from baton.error import Error

Message = dict[str, Any]

REASONING = ("reasoning_content", "reasoning", "thinking")
CALLS = ("tool_calls", "function_call")
TEXT_PARTS = ("text", "input_text", "output_text")
IMAGE_PARTS = ("image", "image_url", "input_image")
# As a chat template gets one.
IMAGE = {"type": "image"}


def parsed(value: Any, field: str) -> Any:
    """A table's cell holds a list as JSON."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except ValueError as error:
        raise Error(
            f"'{field}' is no JSON: {getattr(error, 'msg', error)}", "write it as JSON, in double quotes"
        ) from error


def is_text_part(part: Any) -> bool:
    return (
        isinstance(part, dict)
        and isinstance(part.get("text"), str)
        and part.get("type", "text") in TEXT_PARTS
    )


def is_image_part(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") in IMAGE_PARTS


def has_image_part(message: Message) -> bool:
    return isinstance(message["content"], list) and any(map(is_image_part, message["content"]))


def is_message(value: Any) -> bool:
    if not isinstance(value, dict) or not isinstance(value.get("role"), str):
        return False
    content = value.get("content")
    if content is None:
        return any(value.get(field) for field in (*CALLS, *REASONING))
    if isinstance(content, list):
        return all(is_text_part(part) or is_image_part(part) for part in content)
    return isinstance(content, str)


def checked(given: Message, number: int) -> Message:
    message = {"content": ""} | {key: value for key, value in given.items() if value is not None}
    role = message["role"] = unicodedata.normalize("NFKC", given["role"]).strip().lower()
    if role != "assistant" and get_close_matches(role[:40], ["assistant"], cutoff=0.85):
        raise Error(f"message {number} has the role {role!r}, so it would not be learnt", "write 'assistant'")
    if message.get("weight", 1) not in (0, 1):
        raise Error(
            f"message {number} has the weight {message['weight']!r:.40}",
            "write 0 for an answer not to learn, and else 1 or nothing",
        )
    calls = parsed(message.pop("tool_calls", None) or [], "tool_calls")
    if not isinstance(calls, list) or not all(isinstance(call, dict) for call in calls):
        raise Error(
            f"the tool_calls of message {number} are no list of objects",
            'write them as [{"type": "function", "function": {"name": "...", "arguments": {...}}}]',
        )
    # Templates ask whether the field is there, and not whether it holds anything.
    return message | {"tool_calls": calls} if calls else message


def messages_in(value: Any, field: str) -> list[Message]:
    if not isinstance(value, list) or not all(map(is_message, value)):
        raise Error(
            f"'{field}' is no list of messages that each have a role and text",
            'write it as [{"role": "user", "content": "..."}, {"role": "assistant", "content": "..."}]',
        )
    return [checked(message, number) for number, message in enumerate(value, start=1)]


def texts_of(message: Message) -> list[str]:
    content = message["content"]
    return [content] if isinstance(content, str) else [part["text"] for part in content if is_text_part(part)]


def is_to_learn(message: Message) -> bool:
    says = "".join(texts_of(message)).strip() or any(message.get(field) for field in (*CALLS, *REASONING))
    return message["role"] == "assistant" and bool(says) and message.get("weight", 1) == 1


def with_arguments(call: dict[str, Any], *, as_text: bool) -> dict[str, Any]:
    if isinstance(call.get("function"), dict):
        return call | {"function": with_arguments(call["function"], as_text=as_text)}
    arguments = call.get("arguments")
    if as_text and isinstance(arguments, dict):
        return call | {"arguments": json.dumps(arguments, ensure_ascii=False)}
    if not as_text and isinstance(arguments, str) and arguments.lstrip().startswith("{"):
        return call | {"arguments": parsed(arguments, "arguments")}
    return call


def in_form(message: Message, *, parts: bool, arguments_as_text: bool) -> Message:
    texts = texts_of(message)
    changes: Message = {
        "content": [{"type": "text", "text": text} for text in texts] if parts else "".join(texts)
    }
    if has_image_part(message):
        changes["content"] = [
            IMAGE if is_image_part(part) else {"type": "text", "text": part["text"]}
            for part in message["content"]
        ]
    if "tool_calls" in message:
        changes["tool_calls"] = [
            with_arguments(call, as_text=arguments_as_text) for call in message["tool_calls"]
        ]
    return message | changes


def forms_of(messages: list[Message]) -> Iterator[list[Message]]:
    """The usual one first: the content as one string, and a call's arguments as an object."""
    has_calls = any("tool_calls" in message for message in messages)
    for parts in (True,) if any(map(has_image_part, messages)) else (False, True):
        for as_text in (False, True) if has_calls else (False,):
            yield [in_form(message, parts=parts, arguments_as_text=as_text) for message in messages]

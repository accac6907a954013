"""Finds and opens the images of a record."""

import base64
import binascii
import io
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from PIL import Image, ImageOps

from baton.error import Error
from baton.finetune.messages import Message, is_image_part, parsed

# A file, or its contents.
Source = Path | bytes
GIVE_FILES = "give each image as a path from the data file's folder, or as a data: URL"


def listed_images(fields: dict[str, Any]) -> list[Any]:
    value = fields.get("images") or fields.get("image") or []
    if isinstance(value, str) and value.lstrip().startswith("["):
        value = parsed(value, "images")
    return value if isinstance(value, list) else [value]


def has_images(fields: dict[str, Any]) -> bool:
    def within(value: Any) -> bool:
        if isinstance(value, dict):
            return is_image_part(value) or within(value.get("content"))
        return isinstance(value, list) and any(map(within, value))

    chats = [parsed(fields.get("messages"), "messages"), fields.get("prompt"), fields.get("completion")]
    return bool(listed_images(fields)) or within(chats)


def reference_in(value: Any) -> Any:
    """None for a part that only marks an image's place."""
    while isinstance(value, dict):
        value = next(filter(None, map(value.get, ("bytes", "image", "image_url", "url", "path"))), None)
    return value


def source_of(value: Any, folder: Path) -> Source:
    reference = reference_in(value)
    if isinstance(reference, bytes):
        return reference
    if not isinstance(reference, str):
        raise Error(f"an image is given as {value!r:.80}", GIVE_FILES)
    if reference.startswith("data:"):
        try:
            return base64.b64decode(reference.partition(",")[2])
        except (binascii.Error, ValueError) as error:
            raise Error(f"an image's data: URL is no base64: {error}", GIVE_FILES) from error
    if reference.startswith(("http://", "https://")):
        raise Error(f"the image {reference:.200} is on the web, and Baton downloads none", GIVE_FILES)
    return folder / (unquote(urlsplit(reference).path) if reference.startswith("file://") else reference)


def sources_in(messages: list[Message], fields: dict[str, Any], folder: Path) -> list[Source]:
    """In the chat's order. The record's own list fills the parts that name none."""
    parts = [
        part
        for each in messages
        if isinstance(each["content"], list)
        for part in each["content"]
        if is_image_part(part)
    ]
    listed = listed_images(fields)
    blank = sum(reference_in(part) is None for part in parts)
    if parts and blank != len(listed) and (blank or len(listed) != len(parts)):
        raise Error(
            f"the chat has places for {blank} images, and 'images' lists {len(listed)}", "make them equal"
        )
    rest = iter(listed)
    return [source_of(each if reference_in(each) else next(rest, each), folder) for each in parts or listed]


def open_image(source: Source) -> Image.Image:
    """Upright and in RGB, as transformers loads it."""
    try:
        with Image.open(io.BytesIO(source) if isinstance(source, bytes) else source) as image:
            return ImageOps.exif_transpose(image).convert("RGB")
    except FileNotFoundError as error:
        raise Error(f"there is no image {source!s}", GIVE_FILES) from error
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        name = "that it holds" if isinstance(source, bytes) else str(source)
        raise Error(f"cannot read the image {name}: {error}", "save it again, or remove the row") from error

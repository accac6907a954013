"""Takes from a hub name or a folder all of a model but its weights, which only the ranks read."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers as hf
from huggingface_hub import snapshot_download

from baton.error import Error
from baton.finetune.options import Options
from baton.finetune.text_files import open_text

# What a model folder needs. Repositories often hold the same weights in several other formats.
NEEDED = [
    "model*.safetensors",
    "*.json",
    "*.txt",
    "*.model",
    "*.tiktoken",
    "*.jinja",
    "*.py",
    "LICEN[CS]E*",
    "NOTICE*",
]


def source_of(options: Options) -> str:
    folder = Path(options.model).expanduser()
    return str(folder.absolute()) if folder.exists() else options.model


@contextmanager
def loading(part: str, options: Options, remedy: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, ImportError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise Error(f"cannot load the {part} of {options.model}: {cause}", remedy) from error


def refuse_code(settings: dict[str, Any], options: Options) -> None:
    """Called where transformers has no class of its own for what `settings` describe."""
    if "auto_map" in settings and not options.trust_remote_code:
        raise Error(
            f"{options.model} needs the Python code that comes with it",
            "read that code, and pass --trust-remote-code to run it",
        )


def takes_images(config: Any) -> bool:
    return type(config) in hf.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING


def auto_class(config: Any, *, with_images: bool) -> Any:
    is_causal = type(config) in hf.MODEL_FOR_CAUSAL_LM_MAPPING and not with_images
    return (
        hf.AutoModelForImageTextToText if takes_images(config) and not is_causal else hf.AutoModelForCausalLM
    )


def load_config(options: Options) -> Any:
    source = source_of(options)
    with loading(
        "config", options, "name a model on the hub that you may read, or a folder with config.json"
    ):
        settings = hf.PretrainedConfig.get_config_dict(source)[0]
        if settings.get("model_type") not in hf.CONFIG_MAPPING:
            refuse_code(settings, options)
        config = hf.AutoConfig.from_pretrained(source, trust_remote_code=options.trust_remote_code)
    # transformers also gives encoders a causal head, under which each token would see its own label.
    is_encoder = type(config) in hf.MODEL_FOR_MASKED_LM_MAPPING and not getattr(config, "is_decoder", False)
    has_head = type(config) in hf.MODEL_FOR_CAUSAL_LM_MAPPING or "auto_map" in settings
    if is_encoder or config.is_encoder_decoder or not (has_head or takes_images(config)):
        raise Error(
            f"{options.model} is a {config.model_type}, which is no causal language model",
            "train it from Python, with baton.train",
        )
    return config


def without_local_paths(settings: dict[str, Any]) -> dict[str, Any]:
    """A tokenizer would save where on this machine it found its files."""
    return {
        key: value
        for key, value in settings.items()
        if not (
            key.endswith(("_file", "_path", "_dir")) and isinstance(value, str) and Path(value).is_absolute()
        )
    }


def load_tokenizer(options: Options) -> Any:
    remedy = "keep its files with the model; one with code of its own needs --trust-remote-code"
    with loading("tokenizer", options, remedy):
        tokenizer = hf.AutoTokenizer.from_pretrained(
            source_of(options), trust_remote_code=options.trust_remote_code
        )
        # Without files, transformers makes up a tokenizer of special tokens alone.
        if len(tokenizer) <= len(tokenizer.added_tokens_decoder):
            raise ValueError("it has no vocabulary")
    if options.chat_template:
        with (
            loading("chat template", options, "give --chat-template a Jinja file in UTF-8"),
            open_text(options.chat_template) as text,
        ):
            tokenizer.chat_template = text.read()
    tokenizer.init_kwargs = without_local_paths(tokenizer.init_kwargs)
    return tokenizer


def load_processor(tokenizer: Any, options: Options) -> Any:
    """`tokenizer` has the template of --chat-template. Without that flag, the processor's own counts."""
    with loading(
        "processor", options, "keep its files with the model, and install the packages that it needs"
    ):
        processor = hf.AutoProcessor.from_pretrained(
            source_of(options), trust_remote_code=options.trust_remote_code
        )
        if not hasattr(processor, "image_processor"):
            raise ValueError("it takes no images")
    own = processor.tokenizer
    own.init_kwargs = without_local_paths(own.init_kwargs)
    given = tokenizer.chat_template if options.chat_template else None
    processor.chat_template = own.chat_template = given or processor.chat_template or own.chat_template
    own.pad_token = own.pad_token or own.eos_token
    return processor


def stop_tokens(config: Any, options: Options) -> list[int]:
    """Those at which `generate` stops."""
    try:
        settings = hf.GenerationConfig.from_pretrained(source_of(options))
    except (OSError, ValueError):
        settings = config.get_text_config()
    tokens = getattr(settings, "eos_token_id", None)
    return [tokens] if isinstance(tokens, int) else list(tokens or [])


def public_name(options: Options) -> str:
    """For the result. A folder's path starts from the working directory, or is only its name."""
    folder = Path(source_of(options))
    if not folder.exists():
        return options.model
    return f"./{folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder.name}"


def meta_model(config: Any, options: Options, *, with_images: bool = False) -> Any:
    """On the meta device. The export computes the buffers that no checkpoint holds."""
    remedy = "a model with code of its own needs --trust-remote-code, and the packages that it imports"
    with loading("layers", options, remedy), torch.device("meta"):
        model = auto_class(config, with_images=with_images).from_config(
            config, dtype=options.dtype or config.dtype, trust_remote_code=options.trust_remote_code
        )
    model.name_or_path = model.config.name_or_path = public_name(options)
    return model.train()


def weights_folder(options: Options) -> Path:
    folder = Path(source_of(options))
    if not folder.exists():
        with loading("weights", options, "check the connection and the room on the disk"):
            folder = Path(snapshot_download(options.model, allow_patterns=NEEDED))
    if not any(folder.glob("model*.safetensors")):
        raise Error(
            f"{options.model} has no weights in safetensors",
            "load it with transformers, and name the folder that save_pretrained writes",
        )
    return folder

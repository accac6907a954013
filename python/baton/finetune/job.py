"""Plans or runs one fine-tuning, from its options to its result."""

import shutil
import sys
import tempfile
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
from torch.utils.data import DataLoader

import baton
from baton.checkpoint_names import pretrained_in
from baton.export_cache import describe
from baton.finetune.adapter_folder import AdapterFolder
from baton.finetune.adapters import fill_adapters, with_adapters, write_adapters
from baton.finetune.dates import RunDate
from baton.finetune.dpo import DEFAULT_BETA, train_by_dpo
from baton.finetune.image_chats import ImageEncoder
from baton.finetune.merging import check_mergeable, check_replaceable, merge
from baton.finetune.model import (
    load_config,
    load_processor,
    load_tokenizer,
    meta_model,
    stop_tokens,
    takes_images,
    weights_folder,
)
from baton.finetune.options import Options, config_for_baton, words_for_plan
from baton.finetune.pictures import has_images
from baton.finetune.preferences import PairEncoder, is_preference
from baton.finetune.records import naming_row, read_records
from baton.finetune.tokens import Encoder
from baton.flags import Flags
from baton.phases import begin_phase, go_on_with, mention

PLANNED_LENGTH = 2048


def out_of(options: Options) -> Path:
    return Flags({"config": options.config}, options.words).out or Path("run").absolute()


def run(options: Options) -> None:
    if quiet := "quiet" in options.given or not sys.stderr.isatty():
        huggingface_hub.utils.disable_progress_bars()
    begin_phase(f"reading the config of {options.model}")
    config = load_config(options)
    check_quantization(config, options)
    most = options.max_length or getattr(config.get_text_config(), "max_position_embeddings", None)
    with tempfile.TemporaryDirectory(prefix="baton-finetune-") as scratch:
        flags = options.unless_given(batch_size=8, optimizer="adamw")
        data = tokenizer = None
        beta = beta_of(options)
        kind = Encoder if beta is None else PairEncoder
        with_images = takes_images(config) and any(
            holds_images(file, options) for file in (options.data, options.val_data) if file
        )
        # The data comes first, so that a bad row is named before gigabytes are downloaded.
        if options.data:
            begin_phase(f"tokenizing {options.data}")
            tokenizer = load_tokenizer(options)
            settings = (
                most,
                options.truncate,
                stop_tokens(config, options),
                RunDate(None if options.plan else out_of(options)),
            )
            if with_images and beta is not None:
                raise baton.Error(
                    f"{options.data} has preferences with images",
                    "train those from Python, with a loss of your own",
                )
            if with_images:
                tokenizer = load_processor(tokenizer, options)
                read: Callable[[Path], Any] = partial(
                    image_loader,
                    ImageEncoder(tokenizer, config.image_token_id, *settings),
                    options,
                    flags,
                    Path(scratch),
                    quiet=quiet,
                )
            else:
                if takes_images(config) and not tokenizer.chat_template:
                    tokenizer = load_processor(tokenizer, options).tokenizer
                read = partial(
                    kind(tokenizer, *settings).write,
                    scratch=Path(scratch),
                    encoding=options.encoding,
                    quiet=quiet,
                )
            data = read(options.data)
            if options.val_data and not (options.plan and with_images):
                flags["val_data"] = read(options.val_data)
        else:
            flags["input"] = [f"{name}=i64[n,l]" for name in kind.arrays]
            flags["max_length"] = min(most or PLANNED_LENGTH, PLANNED_LENGTH)
        if options.max_length:
            flags["max_length"] = options.max_length
        if options.config:
            flags["config"] = config_for_baton(options.config, Path(scratch))
        begin_phase("building the model")
        model = meta_model(config, options, with_images=with_images)
        if model.dtype == torch.float16:
            # Only this scales the loss.
            flags |= options.unless_given(precision="fp16")
        if options.lora:
            model = with_adapters(model, options.lora, options)
        if options.merge:
            check_mergeable(model)
        mentioned = parameters_text(model)
        if beta is not None:
            train_by_dpo(model, beta)
            flags |= options.unless_given(lr=1e-5 if options.lora else 1e-6)
        if not options.trust_remote_code:
            describe(model, repr([description_of(model, options), beta, with_images]))
        if options.plan:
            if hasattr(config, "quantization_config"):
                # Only the files say which weights are quantized.
                flags["init_from"] = [weights_folder(options)]
            plan(model, data, options, flags)
            return
        mention(mentioned)
        begin_phase("fetching the weights")
        weights = [weights_folder(options)]
        if options.lora:
            fill_adapters(model, options.seed)
            weights.append(write_adapters(model, Path(scratch, "adapters.safetensors")))
        flags["init_from"] = [*weights, *options.init_from]
        train(model, tokenizer, data, options, flags, Path(scratch))


def check_quantization(config: Any, options: Options) -> None:
    """Before any weight is downloaded."""
    settings = getattr(config, "quantization_config", None)
    if (settings or "quantize" in options.given) and not options.lora:
        raise baton.Error("quantized weights cannot be trained", "pass --lora RANK, which trains adapters")
    if settings and options.merge:
        raise baton.Error(
            f"--merge cannot add adapters to the quantized weights of {options.model}",
            "leave it out, or tune the plain model with --quantize nf4",
        )


def holds_images(file: Path, options: Options) -> bool:
    with closing(read_records(file, options.encoding)) as records:
        for number, fields in records:
            with naming_row(file, number):
                if has_images(fields):
                    return True
    return False


def image_loader(
    encoder: ImageEncoder,
    options: Options,
    defaults: dict[str, Any],
    scratch: Path,
    file: Path,
    *,
    quiet: bool,
) -> DataLoader[Any]:
    """Images are decoded batch by batch, since all their pixels would fit no disk."""
    flags, trains = Flags({"config": options.config}, options.words), file is options.data
    rows: Any = encoder.read(file, scratch, options.encoding, quiet=quiet)
    return DataLoader(
        rows,
        flags.batch_size or defaults["batch_size"],
        shuffle=trains and not flags.no_shuffle,
        drop_last=trains and flags.drop_last,
        collate_fn=encoder.collate,
        generator=torch.Generator().manual_seed(options.seed),
    )


def beta_of(options: Options) -> float | None:
    """None for supervised training. A file that has the fields of both kinds takes DPO only with --beta."""
    if options.beta is not None or options.data is None:
        return options.beta
    with closing(read_records(options.data, options.encoding)) as records:
        _, fields = next(records, (0, {}))
    if is_preference(fields) and fields.keys() & {"messages", "completion", "text"}:
        mention("the rows' preferences are not used; --beta trains on those by DPO")
        return None
    return DEFAULT_BETA if is_preference(fields) else None


def description_of(model: Any, options: Options) -> str:
    """All that `meta_model` and the adapters were made from."""
    chosen = [getattr(model.config, f"_{kind}_implementation", None) for kind in ("attn", "experts")]
    adapters = [options.lora, options.lora_alpha, options.lora_targets, options.seed, options.plan]
    return repr([model.config.to_json_string(use_diff=False), chosen, model.dtype, adapters])


def parameters_text(model: Any) -> str:
    total = sum(weight.numel() for weight in model.parameters())
    trained = sum(weight.numel() for weight in model.parameters() if weight.requires_grad)
    return f"training {trained:,} of {total:,} parameters ({trained / total:.2%})"


def replace_template(tokenizer: Any, folder: Path, scratch: Path) -> None:
    """The base's own came along with its other files, in any of several places."""
    try:
        shutil.rmtree(folder / "additional_chat_templates", ignore_errors=True)
        (folder / "chat_template.json").unlink(missing_ok=True)
        tokenizer.save_pretrained(scratch / "tokenizer")
        for file in (scratch / "tokenizer").iterdir():
            if file.name in ("chat_template.jinja", "tokenizer_config.json"):
                Path(shutil.copyfile(file, folder / f".{file.name}.partial")).replace(folder / file.name)
    except OSError as error:
        raise baton.Error(
            f"cannot put the chat template into {folder}: {error}",
            "the trained weights are there; copy the template to its chat_template.jinja",
        ) from error


def plan(model: Any, data: Any, options: Options, flags: dict[str, Any]) -> None:
    result = baton.plan(model, data, words=words_for_plan(options.words), **flags)
    print(result.text, end="")
    if options.html:
        try:
            options.html.write_text(result.page)
        except OSError as error:
            raise baton.Error(
                f"cannot write {options.html}: {error.strerror}", "name another file"
            ) from error


def train(
    model: Any, tokenizer: Any, data: Any, options: Options, flags: dict[str, Any], scratch: Path
) -> None:
    def save_adapter(folder: Path) -> None:
        # The embeddings are never trained here, and the model does not hold them.
        model.save_pretrained(folder, save_embedding_layers=False)
        tokenizer.save_pretrained(folder)

    adapter = AdapterFolder(out_of(options) / "adapter", save_adapter, scratch) if options.lora else None
    merged = out_of(options) / "model" if options.merge else None
    if merged:
        check_replaceable(merged)
    rate = 2e-4 if options.lora else 2e-5
    flags = options.unless_given(lr=rate, lr_schedule="linear", weight_decay=0, clip_norm=1) | flags
    flags |= options.unless_given(only_trained=bool(options.lora))
    result = baton.train(model, data, seed=options.seed, words=options.words, **flags)
    if not result.is_first or not result.out or not result.weights:
        return
    go_on_with("writing the result")
    written = adapter.folder if adapter else result.weights
    if adapter:
        adapter.write()
    if merged:
        merge(model, [str(flags["init_from"][0]), *options.init_from], merged)
    if options.chat_template and (folder := merged or result.weights).is_dir():
        replace_template(tokenizer, folder, scratch)
    go_on_with(None)
    if "quiet" not in options.given:
        print(f"wrote {written}{f' and {merged}' if merged else ''} after {len(result.losses)} steps")
        is_causal = type(pretrained_in(model)).__name__.endswith(("ForCausalLM", "LMHeadModel"))
        loader = f"transformers.AutoModelFor{'CausalLM' if is_causal else 'ImageTextToText'}"
        if merged or (not adapter and written.is_dir()):
            print(f"load it with {loader}.from_pretrained({str(merged or written)!r})")
        elif adapter:
            loader = f"peft.AutoPeftModel{'ForCausalLM' * is_causal}"
            print(f"load it with {loader}.from_pretrained({str(written)!r})")

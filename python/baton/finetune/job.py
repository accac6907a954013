"""Plans or runs one fine-tuning, from its options to its result."""

import shutil
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any

import huggingface_hub
import torch

import baton
from baton.export_cache import describe
from baton.finetune.adapter_folder import AdapterFolder
from baton.finetune.adapters import fill_adapters, with_adapters, write_adapters
from baton.finetune.dates import RunDate
from baton.finetune.dpo import DEFAULT_BETA, train_by_dpo
from baton.finetune.model import load_config, load_tokenizer, meta_model, stop_tokens, weights_folder
from baton.finetune.options import Options, config_for_baton, words_for_plan
from baton.finetune.preferences import PairEncoder, is_preference
from baton.finetune.records import read_records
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
    most = options.max_length or getattr(config.get_text_config(), "max_position_embeddings", None)
    with tempfile.TemporaryDirectory(prefix="baton-finetune-") as scratch:
        flags = options.unless_given(batch_size=8, optimizer="adamw")
        data = tokenizer = None
        beta = beta_of(options)
        kind = Encoder if beta is None else PairEncoder
        # The data comes first, so that a bad row is named before gigabytes are downloaded.
        if options.data:
            begin_phase(f"tokenizing {options.data}")
            tokenizer = load_tokenizer(options)
            today = RunDate(None if options.plan else out_of(options))
            encoder = kind(tokenizer, most, options.truncate, stop_tokens(config, options), today)
            data = encoder.write(options.data, Path(scratch), options.encoding, quiet=quiet)
            if options.val_data:
                flags["val_data"] = encoder.write(
                    options.val_data, Path(scratch), options.encoding, quiet=quiet
                )
        else:
            flags["input"] = [f"{name}=i64[n,l]" for name in kind.arrays]
            flags["max_length"] = min(most or PLANNED_LENGTH, PLANNED_LENGTH)
        if options.max_length:
            flags["max_length"] = options.max_length
        if options.config:
            flags["config"] = config_for_baton(options.config, Path(scratch))
        begin_phase("building the model")
        model = meta_model(config, options)
        if model.dtype == torch.float16:
            # Only this scales the loss.
            flags |= options.unless_given(precision="fp16")
        if options.lora:
            model = with_adapters(model, options.lora, options)
        mentioned = parameters_text(model)
        if beta is not None:
            train_by_dpo(model, beta)
            flags |= options.unless_given(lr=1e-5 if options.lora else 1e-6)
        if not options.trust_remote_code:
            describe(model, repr([description_of(model, options), beta]))
        if options.plan:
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
        for file in map(Path, tokenizer.save_pretrained(scratch / "tokenizer")):
            if file.name in ("chat_template.jinja", "tokenizer_config.json"):
                Path(shutil.copyfile(file, folder / f".{file.name}.partial")).replace(folder / file.name)
    except OSError as error:
        raise baton.Error(
            f"cannot put the chat template into {folder}: {error}",
            "the trained weights are there; copy the template to its chat_template.jinja",
        ) from error


def plan(model: Any, data: Path | None, options: Options, flags: dict[str, Any]) -> None:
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
    model: Any, tokenizer: Any, data: Path | None, options: Options, flags: dict[str, Any], scratch: Path
) -> None:
    def save_adapter(folder: Path) -> None:
        # The embeddings are never trained here, and the model does not hold them.
        model.save_pretrained(folder, save_embedding_layers=False)
        tokenizer.save_pretrained(folder)

    adapter = AdapterFolder(out_of(options) / "adapter", save_adapter, scratch) if options.lora else None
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
    elif options.chat_template and written.is_dir():
        replace_template(tokenizer, written, scratch)
    go_on_with(None)
    if "quiet" not in options.given:
        print(f"wrote {written} after {len(result.losses)} steps")
        if adapter or written.is_dir():
            loader = "peft.AutoPeftModelForCausalLM" if adapter else "transformers.AutoModelForCausalLM"
            print(f"load it with {loader}.from_pretrained({str(written)!r})")

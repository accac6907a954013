"""`baton.finetune` on chats with images, through transformers' own processors."""

import base64
import io
import re

import pytest
import torch
import transformers as hf
from peft import LoraConfig, PeftModel, get_peft_model
from PIL import Image

from tests.parity.command import read_metrics
from tests.python.chats import finetune, make_tokenizer, refusal, template, write_lines
from tests.zoo.vision_language import FAMILIES, TEXT

FLAGS = "--batch-size 2 --optimizer sgd --lr 0.05 --lr-schedule constant --no-shuffle --stages 2"
SIZES = {"wide.png": (40, 16), "tall.jpg": (16, 24), "square.png": (32, 32)}
SPECIAL = ("<image>", "<start>", "<end>", "<video>")


def processor_for(name):
    written = {"llava": "<image>\n", "gemma3": "<start>", "qwen3_vl": "<start><image><end>"}[name]
    parts = (
        f"{{% for p in m.content %}}{{{{ p.text if p.type == 'text' else {written!r} }}}}{{% endfor %}}</s>"
    )
    tokenizer, given = make_tokenizer(None, SPECIAL), {"chat_template": template(parts)}
    tokens = {
        "image_token": "<image>",
        "boi_token": "<start>",
        "eoi_token": "<end>",
        "video_token": "<video>",
    }
    tokenizer._set_model_specific_special_tokens(tokens)
    tokenizer.init_kwargs |= tokens
    square = {"height": 16, "width": 16}
    if name == "llava":
        images = hf.CLIPImageProcessor(size={"shortest_edge": 16}, crop_size=square)
        return hf.LlavaProcessor(images, tokenizer, 4, "default", num_additional_image_tokens=1, **given)
    if name == "gemma3":
        return hf.Gemma3Processor(
            hf.Gemma3ImageProcessor(size=square), tokenizer, image_seq_length=4, **given
        )
    images = hf.Qwen2VLImageProcessor(patch_size=4, size={"shortest_edge": 64, "longest_edge": 1024})
    return hf.Qwen3VLProcessor(images, tokenizer, hf.Qwen3VLVideoProcessor(), **given)


def save_base(name):
    family, processor = FAMILIES[name], processor_for(name)
    model = family.build(
        text_config=family.settings["text_config"] | {"vocab_size": 262, "pad_token_id": 1, "eos_token_id": 1}
    )
    model.config.image_token_id = processor.tokenizer.convert_tokens_to_ids("<image>")
    model.save_pretrained("base")
    processor.save_pretrained("base")
    return processor


def turn(role, *parts):
    content = [
        {"type": "image", "image": each} if each in SIZES else {"type": "text", "text": each}
        for each in parts
    ]
    return {"role": role, "content": content}


CHATS = [
    [turn("user", "wide.png", "what is it?"), turn("assistant", "noise")],
    [turn("user", "hello"), turn("assistant", "hi")],
    [turn("user", "and you?"), turn("assistant", "fine")],
    [turn("user", "more"), turn("assistant", "no")],
    [
        turn("user", "a", "tall.jpg", "square.png"),
        turn("assistant", "two"),
        turn("user", "wide.png"),
        turn("assistant", "two"),
    ],
    [turn("user", "square.png", "size?"), turn("assistant", "32")],
]


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, (width, height) in SIZES.items():
        Image.fromarray(torch.randint(256, (height, width, 3), dtype=torch.uint8).numpy()).save(name)
    write_lines(tmp_path / "chats.jsonl", [{"messages": each} for each in CHATS])


def batch_of(processor, chats):
    """The labels are found in the decoded tokens, and so owe nothing to the code under test."""
    processor.tokenizer.pad_token = "</s>"
    batch = processor.apply_chat_template(
        chats, tokenize=True, return_dict=True, return_tensors="pt", processor_kwargs={"padding": True}
    )
    batch["labels"] = torch.full_like(batch["input_ids"], -100)
    header = "".join(map(chr, processor.tokenizer.encode("<s>assistant\n")))
    for tokens, labels in zip(batch["input_ids"], batch["labels"], strict=True):
        for found in re.finditer(f"(?s){re.escape(header)}(.*?\x01)", "".join(map(chr, tokens.tolist()))):
            labels[slice(*found.span(1))] = tokens[slice(*found.span(1))]
    return batch


def eager_losses(model, processor):
    optimizer, losses = torch.optim.SGD(model.parameters(), 0.05), []
    for first in range(0, len(CHATS), 2):
        optimizer.zero_grad()
        (loss := model.train()(**batch_of(processor, CHATS[first : first + 2])).loss).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        losses.append(loss.item())
    return losses


def losses_of(run):
    return [record["loss"] for record in read_metrics(run) if "loss" in record]


def assert_alike(tuned, eager, processor):
    batch = batch_of(processor, CHATS)
    assert tuned(**batch).loss.item() == pytest.approx(eager(**batch).loss.item(), rel=1e-5)


@pytest.mark.parametrize("name", ["gemma3", "qwen3_vl"])
def test_the_whole_model_trains_as_in_pytorch(name, tmp_path):
    processor = save_base(name)
    finetune("base", f"--data chats.jsonl --val-data chats.jsonl {FLAGS}")
    eager = hf.AutoModelForImageTextToText.from_pretrained("base")
    assert losses_of(tmp_path / "run") == pytest.approx(eager_losses(eager, processor), rel=1e-4)
    tuned = hf.AutoModelForImageTextToText.from_pretrained("run/model")
    assert_alike(tuned, eager, hf.AutoProcessor.from_pretrained("run/model"))


def test_adapters_go_on_the_language_model_and_are_merged(tmp_path):
    processor = save_base("llava")
    finetune("base", f"--data chats.jsonl --lora 3 --merge {FLAGS}")
    base = hf.AutoModelForImageTextToText.from_pretrained
    torch.manual_seed(0)
    eager = get_peft_model(base("base"), LoraConfig.from_pretrained("run/adapter", inference_mode=False))
    assert len(eager.targeted_module_names) == 7 * TEXT["num_hidden_layers"]
    assert all("language_model" in name for name in eager.targeted_module_names)
    adapted = PeftModel.from_pretrained(base("base"), "run/adapter")
    assert_alike(base("run/model"), adapted, processor)
    batch = batch_of(processor, CHATS)
    assert adapted(**batch).loss < base("base")(**batch).loss - 1e-3


def test_the_ways_to_give_an_image_train_alike(tmp_path):
    import pandas as pd

    save_base("llava")
    contents = (tmp_path / "wide.png").read_bytes()
    url = f"data:image/png;base64,{base64.b64encode(contents).decode()}"
    question, answer = {"type": "text", "text": "what is it?"}, turn("assistant", "noise")
    asking = [{"role": "user", "content": [{"type": "image"}, question]}, answer]
    (tmp_path / "data").mkdir()
    records = [
        {
            "messages": [
                {"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}, question]},
                answer,
            ]
        },
        {"messages": asking, "images": ["../wide.png"]},
        {"prompt": "what is it?", "completion": "noise", "image": str(tmp_path / "wide.png")},
        {"prompt": "<image>\nwhat is it?", "completion": "noise", "images": '["../wide.png"]'},
    ]
    write_lines(tmp_path / "data/ways.jsonl", records)
    pd.DataFrame([{"messages": asking, "images": [{"bytes": contents, "path": None}]}]).to_parquet(
        "held.parquet"
    )
    finetune(
        "base", "--data data/ways.jsonl --val-data held.parquet --batch-size 1 --optimizer sgd --lr 1e-12"
    )
    loss = hf.AutoModelForImageTextToText.from_pretrained("base")(
        **batch_of(processor_for("llava"), CHATS[:1])
    ).loss.item()
    assert losses_of(tmp_path / "run") == pytest.approx([loss] * 4, rel=1e-5)
    validated = [record["val_loss"] for record in read_metrics(tmp_path / "run") if "val_loss" in record]
    assert validated == pytest.approx([loss], rel=1e-5)


def cut_short():
    Image.effect_noise((64, 64), 50).save(whole := io.BytesIO(), "png")
    return f"data:image/png;base64,{base64.b64encode(whole.getvalue()[:900]).decode()}"


@pytest.mark.parametrize(
    ("images", "flags", "words"),
    [
        (["gone.png"], "", "there is no image"),
        (["chats.jsonl"], "", "cannot read the image"),
        ([cut_short()], "", "truncated"),
        (["https://example.org/cat.png"], "", "downloads none"),
        (["wide.png", "tall.jpg"], "", "places for 1 images, and 'images' lists 2"),
        (["wide.png"], "--max-length 36", "and the most is 36"),
    ],
)
def test_a_bad_image_is_named_with_its_record(tmp_path, capsys, images, flags, words):
    save_base("llava")
    chat = [{"role": "user", "content": [{"type": "image"}]}, turn("assistant", "noise")]
    write_lines(tmp_path / "bad.jsonl", [{"messages": CHATS[1]}, {"messages": chat, "images": images}])
    message = refusal(capsys, "base", f"--data bad.jsonl {flags}")
    assert "bad.jsonl, row 2" in message
    assert words in message


def test_truncating_leaves_out_a_row_whose_image_it_would_cut(tmp_path, capsys):
    save_base("llava")
    finetune("base", "--data chats.jsonl --max-length 50 --truncate --batch-size 8")
    assert (
        "in 1 of the rows of chats.jsonl, which are left out; the first is row 5" in capsys.readouterr().err
    )

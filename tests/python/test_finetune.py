"""`python -m baton.finetune`, on a tiny model and tokenizer that are made here."""

import copy
import json
import shutil
import subprocess
import sys
from datetime import datetime
from unittest.mock import Mock

import pytest
import torch
import transformers as hf
from peft import AutoPeftModelForCausalLM, LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file

from baton import Error
from baton.finetune.adapter_folder import AdapterFolder
from baton.finetune.adapters import fill_adapters, with_adapters
from baton.finetune.model import load_config, meta_model
from baton.finetune.options import parse
from baton.meta_device import faked_on_cpu, tensors_of
from tests.parity.command import read_metrics, read_run
from tests.pretrained.hub import llama
from tests.pretrained.quantized import in_nf4, write_folder
from tests.python.chats import PLAIN, TWO_TURNS, chat, finetune, make_tokenizer, refusal, write_lines
from tests.zoo import causal_models
from tests.zoo.catalogue import ZOO

CHATS = [
    chat(f"count to {n}", " ".join(map(str, range(n))), *["again", "no"] * (n % 2)) for n in range(1, 13)
]


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    folder = tmp_path_factory.mktemp("base")
    config = llama(vocab_size=258, num_hidden_layers=2, max_position_embeddings=128, tie_word_embeddings=True)
    torch.manual_seed(0)
    hf.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    make_tokenizer(PLAIN).save_pretrained(folder)
    return folder


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_lines(tmp_path / "chats.jsonl", CHATS)


def collate(records):
    """Builds the template's text piece by piece, so that the labels owe nothing to the code under test."""
    tokenizer, rows = make_tokenizer(None), []
    for record in records:
        row = {"input_ids": [], "labels": []}
        for message in record["messages"]:
            pieces = (f"<s>{message['role']}\n", f"{message['content']}</s>", "\n")
            for piece, counts in zip(pieces, (False, message["role"] == "assistant", False), strict=True):
                tokens = tokenizer.encode(piece)
                row["input_ids"] += tokens
                row["labels"] += tokens if counts else [-100] * len(tokens)
        rows.append(row)
    tokenizer.pad_token = "</s>"
    return hf.DataCollatorForSeq2Seq(tokenizer)(rows)


def train_eagerly(model, rates):
    weights, losses = [weight for weight in model.parameters() if weight.requires_grad], []
    optimizer = torch.optim.AdamW(weights, weight_decay=0)
    for step, rate in enumerate(rates):
        optimizer.zero_grad()
        optimizer.param_groups[0]["lr"] = rate
        loss = model(**collate(CHATS[4 * step : 4 * step + 4])).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1)
        optimizer.step()
        losses.append(loss.item())
    return losses


def loss_of(model, records=CHATS):
    return model(**collate(records)).loss.item()


def test_the_whole_model_trains_and_validates_as_in_pytorch(base, tmp_path):
    write_lines(tmp_path / "val.jsonl", [TWO_TURNS, *CHATS[:2]])
    finetune(base, "--data chats.jsonl --val-data val.jsonl --batch-size=4 --lr 3e-3 --no-shuffle --stages 2")
    eager = hf.AutoModelForCausalLM.from_pretrained(base)
    records = read_metrics(tmp_path / "run")
    losses = [record["loss"] for record in records if "loss" in record]
    assert losses == pytest.approx(train_eagerly(eager, [3e-3, 2e-3, 1e-3]), rel=1e-4)
    validated = [record["val_loss"] for record in records if "val_loss" in record]
    assert validated == pytest.approx([loss_of(eager, [TWO_TURNS, *CHATS[:2]])], rel=1e-4)
    tuned = hf.AutoModelForCausalLM.from_pretrained("run/model")
    assert loss_of(tuned) == pytest.approx(loss_of(eager), rel=1e-4)
    assert hf.AutoTokenizer.from_pretrained("run/model").chat_template == PLAIN


def test_lora_resumes_and_peft_loads_what_pytorch_would_train(base, tmp_path):
    (tmp_path / "flags.toml").write_text('data = "chats.jsonl"\nlr = 0.01\nlr-schedule = "constant"\n')
    flags = "--config flags.toml --lora 4 --batch-size 4 --no-shuffle --save-every 2 --resume"
    finetune(base, f"{flags} --steps 2")
    finetune(base, f"{flags} --steps 3")

    config = LoraConfig(r=4, lora_alpha=8, target_modules="all-linear")
    eager = get_peft_model(hf.AutoModelForCausalLM.from_pretrained(base), config)
    torch.manual_seed(0)
    for name, weight in eager.named_parameters():
        if "lora_A" in name:
            torch.nn.init.kaiming_uniform_(weight, a=5**0.5)
    assert read_run(tmp_path / "run").losses == pytest.approx(train_eagerly(eager, [0.01] * 3), rel=1e-4)
    tuned = PeftModel.from_pretrained(hf.AutoModelForCausalLM.from_pretrained(base), "run/adapter")
    assert loss_of(tuned) == pytest.approx(loss_of(eager), rel=1e-4)
    assert all("lora_" in name for name in load_file("run/adapter/adapter_model.safetensors"))
    assert not (tmp_path / "run/model").exists()


def test_qlora_gives_an_adapter_that_peft_loads(base, tmp_path, capsys):
    flags = "--data chats.jsonl --lora 4 --batch-size 4 --no-shuffle --lr 0.01 --lr-schedule constant"
    finetune(base, f"{flags} --quantize nf4 --stages 2")
    reference = write_folder(hf.AutoModelForCausalLM.from_pretrained(base), tmp_path / "nf4", in_nf4)
    make_tokenizer(PLAIN).save_pretrained("nf4")
    finetune("nf4", f"{flags} --out stored")

    eager = with_adapters(copy.deepcopy(reference), 4, parse(["nf4", "--plan"]))
    fill_adapters(eager, seed=0)
    losses = train_eagerly(eager, [0.01] * 3)
    for out in ("run", "stored"):
        assert read_run(tmp_path / out).losses == pytest.approx(losses, rel=1e-4)
        tuned = PeftModel.from_pretrained(copy.deepcopy(reference), f"{out}/adapter")
        assert loss_of(tuned) == pytest.approx(loss_of(eager), rel=1e-4)
    assert "pass --lora" in refusal(capsys, base, "--data chats.jsonl --quantize nf4 --out other")
    assert "--merge cannot" in refusal(capsys, "nf4", f"{flags} --merge --out other")


def test_an_adapter_names_no_path_and_replaces_no_file_of_the_users(base, tmp_path, capsys):
    adapter, flags = tmp_path / "run/adapter", "--data chats.jsonl --lora 2 --steps 1 --overwrite"
    finetune(shutil.copytree(base, tmp_path / "models/base"), flags)
    assert not [file for file in adapter.iterdir() if str(tmp_path).encode() in file.read_bytes()]
    assert AutoPeftModelForCausalLM.from_pretrained(adapter).peft_config["default"].r == 2

    # Earlier versions wrote no manifest.
    (adapter / ".baton.json").unlink()
    (adapter / "notes.txt").write_text("mine")
    finetune(base, flags.replace("--lora 2", "--lora 4"))
    assert json.loads((adapter / "adapter_config.json").read_text())["r"] == 4
    assert (adapter / "notes.txt").read_text() == "mine"

    (adapter / "README.md").write_text("my card")
    assert "README.md, which Baton did not write" in refusal(capsys, base, flags)
    assert (adapter / "README.md").read_text() == "my card"


def test_a_failed_save_keeps_the_earlier_adapter(tmp_path):
    def save(folder):
        folder.mkdir()
        (folder / "first").write_text(str(len(room)))
        if not room.pop():
            raise OSError("No space left on device")

    room = [False, True, True]
    (tmp_path / "scratch").mkdir()
    folder = AdapterFolder(tmp_path / "adapter", save, tmp_path / "scratch")
    folder.write()
    with pytest.raises(Error, match="No space left"):
        folder.write()
    assert (tmp_path / "adapter/first").read_text() == "2"


def test_a_dated_template_resumes_on_a_later_day_and_goes_into_the_result(base, tmp_path, monkeypatch):
    dated = "{{ strftime_now('%d %b') }}" + PLAIN
    (tmp_path / "dated.jinja").write_text(dated)
    (tmp_path / "rows.csv").write_text("prompt;completion\nщи?;щи\n", encoding="cp1251")
    (tmp_path / "flags.toml").write_text(
        'chat-template = "dated.jinja"\nencoding = "cp1251"\nbetas = [0.9, 0.95]'
    )
    for day in (1, 2):
        clock = Mock(now=Mock(return_value=datetime(2030, 1, day)), fromisoformat=datetime.fromisoformat)
        monkeypatch.setattr("baton.finetune.dates.datetime", clock)
        finetune(base, f"--data rows.csv --config flags.toml --save-every 1 --resume --steps {day}")
    assert [record["step"] for record in read_metrics(tmp_path / "run") if "loss" in record] == [1, 2]
    assert hf.AutoTokenizer.from_pretrained("run/model").chat_template == dated


@pytest.mark.parametrize(("kind", "dtype"), [("deepseek_v3", "bfloat16"), ("gpt_oss", "float16")])
def test_each_tensor_has_the_type_that_from_pretrained_gives_it(tmp_path, kind, dtype):
    ZOO[kind.replace("_", "-")].build().model.save_pretrained(tmp_path)
    options = parse([str(tmp_path), "--plan", "--dtype", dtype])
    loaded = hf.AutoModelForCausalLM.from_pretrained(tmp_path, dtype=dtype)
    model = meta_model(load_config(options), options)
    with faked_on_cpu(model):
        own, expected = (
            {name: each.dtype for name, each in tensors_of(of).items()} for of in (model, loaded)
        )
    assert own == expected
    assert torch.float32 in {tensor.dtype for tensor in loaded.state_dict().values()}


def test_a_plan_needs_only_the_config_and_passes_over_flags_of_training(base, tmp_path, capsys):
    shutil.copy(base / "config.json", tmp_path)
    finetune(tmp_path, "--plan --lora 4 --lr 0.1 --no-shuffle --stages 2 --betas 0.9 0.95 --out elsewhere")
    assert "2 stages" in capsys.readouterr().out


def test_the_module_runs_as_a_command():
    reply = subprocess.run([sys.executable, "-m", "baton.finetune", "model"], capture_output=True, text=True)
    assert reply.returncode == 2
    assert reply.stderr.startswith("error: there is no data to train on\nhelp: ")


def after_a_chat(record):
    return f"{json.dumps(TWO_TURNS)}\n{json.dumps(record)}\n"


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.jsonl", after_a_chat(chat("hello?")), "a.jsonl, row 2: the chat has no answer"),
        ("a.jsonl", after_a_chat(chat("hello?", " ")), "a.jsonl, row 2: the chat has no answer"),
        (
            "a.jsonl",
            after_a_chat({"messages": [{"from": "gpt"}]}),
            "row 2: 'messages' is no list of messages",
        ),
        ("a.jsonl", after_a_chat({"messages": chat("a", "b")["messages"][1:]}), "starts with an answer"),
        ("a.jsonl", after_a_chat({"text": "x" * 128}), "row 2: the row has 129 tokens, and the most is 128"),
        ("a.jsonl", after_a_chat({"text": 7}), "row 2: 'text' is no text"),
        ("a.jsonl", after_a_chat({"question": "?"}), "row 2: there is nothing to train on"),
        ("a.jsonl", '{"text": "a"}\n{"text": "b\n', "a.jsonl, row 2: this is no JSON"),
        ("a.jsonl", "7\n", "row 1: this is no JSON object"),
        ("a.jsonl", "", "a.jsonl has no rows"),
        ("a.csv", "text\n", "a.csv has no rows"),
        ("a.csv", "prompt,completion\na,b\nc,\n", "a.csv, row 2: 'completion' is empty"),
        ("a.csv", "text\none, two\n", "Expected 1 fields in line 2"),
        ("a.csv", "messages\n[{'role'}]\n", "row 1: 'messages' is no JSON"),
        ("a.parquet", "text", "cannot read a.parquet"),
        ("a.docx", "text", "cannot tell the format of a.docx"),
    ],
)
def test_bad_data_is_named(base, tmp_path, capsys, name, text, expected):
    (tmp_path / name).write_text(text)
    assert expected in refusal(capsys, base, f"--data {name}")


@pytest.mark.parametrize(
    ("chat_template", "expected"),
    [
        ("", "has no chat template"),
        ("{{ messages[0].content | length }}" + PLAIN, "cannot tell where the answers stand"),
        ("{{ raise_exception('no system') }}", "the chat template refuses the chat: no system"),
        ("{% if 0 %}{% generation %}{% endgeneration %}{% endif %}" + PLAIN, "no token to learn"),
    ],
)
def test_a_template_that_cannot_serve_is_named(base, tmp_path, capsys, chat_template, expected):
    (tmp_path / "other.jinja").write_text(chat_template)
    message = refusal(capsys, base, "--data chats.jsonl --chat-template other.jinja")
    assert "chats.jsonl, row 1: " in message
    assert expected in message


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--data none.jsonl", "there is no file none.jsonl"),
        ("--plan --lora 0", "'0' is no whole number above 0"),
        ("--data chats.jsonl --eval", "--eval trains nothing"),
        ("--data chats.jsonl --html plan.html", "--html needs a plan"),
        ("--plan --lora-alpha 4", "need adapters"),
        ("--plan --lora 4 --lora-targets q_proj,query", "has no module 'query'"),
        ("--plan --lora 4 --lora-targets query", "peft cannot adapt"),
        ("--plan --config none.toml", "cannot read none.toml"),
        ("--data chats.jsonl --max-length 4 --truncate", "none is left"),
    ],
)
def test_a_bad_flag_is_named(base, capsys, flags, expected):
    assert expected in refusal(capsys, base, flags)


@pytest.mark.parametrize(
    ("kind", "targets"),
    [("qwen2_moe", ""), ("gpt_oss", ""), ("mixtral", "--lora-targets w1,w3,gate,q_proj"), ("gpt2", "")],
)
def test_adapters_on_experts_train_as_in_peft_and_are_merged(kind, targets, tmp_path):
    causal_models.build(kind, vocab_size=258, num_hidden_layers=2).save_pretrained("base")
    make_tokenizer(PLAIN).save_pretrained("base")
    flags = f"--data chats.jsonl --batch-size 4 --lr 3e-3 --no-shuffle --stages 2 --lora 3 {targets} --merge"
    finetune("base", flags)
    load = hf.AutoModelForCausalLM.from_pretrained
    eager = with_adapters(load("base"), 3, parse(["base", *flags.split()]))
    fill_adapters(eager, seed=0)
    assert bool(eager.targeted_parameter_names) == (kind != "gpt2")
    losses = [record["loss"] for record in read_metrics(tmp_path / "run") if "loss" in record]
    assert losses == pytest.approx(train_eagerly(eager, [3e-3, 2e-3, 1e-3]), rel=1e-4)
    assert loss_of(PeftModel.from_pretrained(load("base"), "run/adapter")) == pytest.approx(
        loss_of(eager), rel=1e-4
    )
    merged = eager.merge_and_unload().state_dict()
    torch.testing.assert_close(load("run/model").state_dict(), merged, rtol=0, atol=2e-4)


def test_merging_is_refused_before_it_would_replace_a_folder(base, tmp_path, capsys):
    (tmp_path / "run/model").mkdir(parents=True)
    (tmp_path / "run/model/notes.txt").touch()
    assert "which Baton did not write" in refusal(capsys, base, "--data chats.jsonl --lora 2 --merge")
    with pytest.raises(SystemExit):
        finetune(base, "--data chats.jsonl --lora 2 --merge --lora-targets lm_head")
    assert "which is also" in capsys.readouterr().err
    assert not (tmp_path / "run/metrics.jsonl").exists()


def test_a_flag_of_training_cannot_pass_for_the_model(base, capsys):
    assert "--stages comes before the model" in refusal(capsys, "--stages", f"2 {base} --plan")


def test_what_a_folder_lacks_is_named(base, tmp_path, capsys):
    assert "cannot load the config" in refusal(capsys, tmp_path, "--plan")
    hf.BertConfig().save_pretrained(tmp_path)
    assert "no causal language model" in refusal(capsys, tmp_path, "--plan")
    shutil.copy(base / "config.json", tmp_path)
    assert "cannot load the tokenizer" in refusal(capsys, tmp_path, "--data chats.jsonl")
    make_tokenizer(PLAIN).save_pretrained(tmp_path)
    assert "no weights in safetensors" in refusal(capsys, tmp_path, "--data chats.jsonl")


def test_a_models_own_code_runs_only_when_asked_for(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(hf.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "modules"))
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "own.py").write_text("raise ValueError('the code ran')\n")
    assert "pass --trust-remote-code" in refusal(capsys, tmp_path, "--plan")
    assert "the code ran" in refusal(capsys, tmp_path, "--plan --trust-remote-code")


def test_it_says_what_it_does_and_exports_again_only_what_has_changed(base, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    base = shutil.copytree(base, tmp_path / "base")

    def tune(flags=""):
        finetune(base, f"--data chats.jsonl --lora 2 --steps 2 --stages 2 --lr 0.1 --overwrite {flags}")
        return capsys.readouterr().out, [record.get("loss") for record in read_metrics(tmp_path / "run")]

    said, losses = tune()
    for words in ("exporting the model", " parameters (", "layout on cpu: 2 ranks, 2 stages", "step 1 of 2"):
        assert words in said
    assert f"AutoPeftModelForCausalLM.from_pretrained('{tmp_path}/run/adapter')" in said
    said, again = tune()
    assert ("from the cache" in said, again) == (True, losses)

    (entry,) = (tmp_path / "cache/baton/exports").iterdir()
    facts = json.loads((entry / "facts.json").read_text())
    facts["code"][next(file for file in facts["code"] if file.endswith("modeling_llama.py"))][1] += 1
    (entry / "facts.json").write_text(json.dumps(facts))
    assert "exporting the model" in tune()[0]
    assert tune("--lora-alpha 64")[1] != losses
    config = json.loads((base / "config.json").read_text())
    (base / "config.json").write_text(json.dumps(config | {"rms_norm_eps": 0.1}))
    assert tune()[1] != losses


def test_a_bad_flag_is_refused_before_the_model_is_read(capsys):
    assert "--lr cannot be" in refusal(capsys, "absent", "--data chats.jsonl --lr -1")

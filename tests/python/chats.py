"""Chats, templates and a tokenizer for the tests of `baton.finetune`."""

import json

import pandas as pd
import pytest
import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from baton.finetune.cli import main
from baton.finetune.tokens import Encoder

PROMPT = "{% if add_generation_prompt %}<s>assistant\n{% endif %}"


def template(content="{{ m.content }}</s>", prompt=PROMPT):
    return "{% for m in messages %}<s>{{ m.role }}\n" + content + "{{ '\\n' }}{% endfor %}" + prompt


def chat(*texts):
    roles = ("user", "assistant") * len(texts)
    return {"messages": [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]}


PLAIN = template()
# An answer also stands in a question, and one in the header of its own turn.
TWO_TURNS = chat("say yes", "yes", "and now?", "assistant")


def make_tokenizer(chat_template, special=()):
    """A token for each byte."""
    alphabet = ["<s>", "</s>", *special, *sorted(pre_tokenizers.ByteLevel.alphabet())]
    core = Tokenizer(models.BPE({token: number for number, token in enumerate(alphabet)}, []))
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    core.add_special_tokens(list(special))
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<s>", eos_token="</s>", chat_template=chat_template
    )


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def learnt(file, chat_template=PLAIN, most=None, encoding=None):
    """For each row, the text of the tokens that have labels."""
    tokenizer = make_tokenizer(chat_template)
    rows = pd.read_parquet(Encoder(tokenizer, most, truncate=True).write(file, file.parent, encoding))
    return [tokenizer.decode(labels[labels >= 0].tolist()) for labels in rows["labels"]]


def finetune(model, flags):
    main([str(model), *flags.split()])


def refusal(capsys, model, flags):
    capsys.readouterr()
    with pytest.raises(SystemExit) as stop:
        finetune(model, flags)
    message = capsys.readouterr().err
    assert stop.value.code == 2
    assert message.startswith("error: ")
    assert "\nhelp: " in message
    return message

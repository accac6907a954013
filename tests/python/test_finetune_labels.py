"""What `baton.finetune` teaches of a chat: the answers as they were written, and then to stop."""

import json

import pandas as pd
import pytest
from tokenizers import processors

from baton import Error
from baton.finetune import chats
from baton.finetune.tokens import Encoder
from tests.python.chats import PLAIN, TWO_TURNS, chat, learnt, make_tokenizer, template, write_lines

THOUGHT = "{% if loop.last and m.role == 'assistant' %}[thought]{% endif %}{{ m.content }}</s>"
MARKED = "{% if m.role == 'user' %}{{ m.content }}{% else %}"
MARKED += "{% generation %}{{ m.content }}!{% endgeneration %}{% endif %}"
BOTH = "yes</s>assistant</s>"


@pytest.mark.parametrize(
    ("chat_template", "expected"),
    [
        (PLAIN, BOTH),
        (template(MARKED), "yes!</s>assistant!</s>"),
        (template("{{ m.content }}"), BOTH),
        (template(THOUGHT), "yes</s>[thought]assistant</s>"),
        (template(prompt="{% if add_generation_prompt %}<s>assistant\n{% else %}</s>{% endif %}"), BOTH),
        (template(prompt="{% if add_generation_prompt %}<s>assistant\n[think]{% endif %}"), BOTH),
    ],
    ids=["plain", "marked", "no closing token", "last turn differs", "closed chat", "prompt opens a thought"],
)
def test_only_the_answers_have_labels(tmp_path, chat_template, expected):
    assert learnt(write_lines(tmp_path / "rows.jsonl", [TWO_TURNS]), chat_template) == [expected]


def test_each_form_of_row_has_its_labels(tmp_path):
    *context, answer = TWO_TURNS["messages"]
    assert learnt(write_lines(tmp_path / "a.jsonl", [{"prompt": context, "completion": [answer]}])) == [
        "assistant</s>"
    ]
    rows = write_lines(tmp_path / "b.jsonl", [{"text": "once"}, {"prompt": "1+1=", "completion": "2"}])
    assert learnt(rows) == learnt(rows, chat_template=None) == ["once</s>", "2</s>"]


def test_a_message_has_only_its_own_fields(tmp_path):
    calling = chat("time?", "")
    calling["messages"][1]["tool_calls"] = [{"name": "clock"}]
    records = [calling, chat("json?", '{"a":  1}')]
    pd.DataFrame(records).to_parquet(tmp_path / "rows.parquet")
    calls = template("{{ m.tool_calls[0].name if 'tool_calls' in m else m.content }}</s>")
    for file in (write_lines(tmp_path / "rows.jsonl", records), tmp_path / "rows.parquet"):
        assert learnt(file, calls) == ["clock</s>", '{"a":  1}</s>']


def test_truncation_leaves_out_a_row_whose_answer_it_cuts_off(tmp_path, capsys):
    rows = write_lines(tmp_path / "rows.jsonl", [chat("a", "answer"), chat("a" * 30, "b")])
    assert learnt(rows, most=23) == ["ans"]
    assert "warning: 23 tokens end before the answer in 1 of the rows" in capsys.readouterr().err


ASKED = {"role": "user", "content": "hi"}
CALL = {"id": "call_1", "type": "function", "function": {"name": "f", "arguments": {"é": "x\ny", "b": None}}}
CALLED = 'f{"é": "x\\ny", "b": null}</s>'
NAME = "{% for c in m.tool_calls %}{{ c.function.name }}"
CALLING = template(NAME + "{{ c.function.arguments | tojson }}{% endfor %}{{ m.content }}</s>")
CALLING_WITH_TEXT = template(NAME + "{{ '' + c.function.arguments }}{% endfor %}{{ m.content }}</s>")
ARGUMENTS = template("{{ m.tool_calls[0].arguments | tojson if m.tool_calls else m.content }}</s>")
PARTS = [{"type": "text", "text": "one, "}, {"type": "text", "text": "two"}]
LAST_THOUGHT = template("{{ m.content if loop.last else m.content.split('</think>')[-1] }}</s>")


def numbers_for(function):
    return {"name": function, "arguments": {"a": 1, "b": None}}


def test_a_template_may_not_leave_out_which_of_two_functions_is_called(tmp_path):
    records = [{"messages": [ASKED, said("", tool_calls=[numbers_for(name)])]} for name in "fg"]
    with pytest.raises(Error, match=r"row 2: .* leaves out or changes the tool call .* 'g'"):
        learnt(write_lines(tmp_path / "rows.jsonl", records), ARGUMENTS)


def said(content, **more):
    return {"role": "assistant", "content": content, **more}


def taught(record, chat_template, special=(), stops=(), most=None):
    tokenizer = make_tokenizer(chat_template, special)
    tokens, labels = Encoder(tokenizer, most, False, stops).label(record)
    assert len(tokens) == len(labels)
    return tokenizer.decode([label for label in labels if label >= 0])


@pytest.mark.parametrize(
    ("chat_template", "messages", "expected"),
    [
        (CALLING, [said(None, tool_calls=[CALL])], CALLED),
        (CALLING_WITH_TEXT, [said(None, tool_calls=[CALL])], CALLED),
        (
            CALLING,
            [said("", tool_calls=[{"function": {"name": "f", "arguments": '{"a":1}'}}])],
            'f{"a": 1}</s>',
        ),
        (
            CALLING,
            [said(None, tool_calls=[CALL]), {"role": "tool", "content": "{}"}, said("done")],
            CALLED + "done</s>",
        ),
        (ARGUMENTS, [said("", tool_calls=[numbers_for("f")])] * 2, '{"a": 1, "b": null}</s>' * 2),
        (PLAIN, [said(PARTS)], "one, two</s>"),
        (template("{% for p in m.content %}{{ p.text }}{% endfor %}</s>"), [said(PARTS)], "one, two</s>"),
        (template("{{ m.thinking }}|{{ m.content }}</s>"), [said("4", thinking="2+2")], "2+2|4</s>"),
        (PLAIN, [said("<think>2+2</think>4")], "<think>2+2</think>4</s>"),
        (
            LAST_THOUGHT,
            [said("<think>a</think>b", weight=0), ASKED, said("<think>c</think>d")],
            "<think>c</think>d</s>",
        ),
        (template(MARKED), [said("no", weight=0), ASKED, said("yes", weight=1)], "yes!</s>"),
        (PLAIN, [said("a</s>b<s>"), ASKED, said("c</s>")], "a</s>b<s></s>c</s></s>"),
        (template("{{ m.content | trim }}</s>"), [said(" a\n"), ASKED], "a</s>"),
        (
            template("{{ m.content }}{{ ' /go' if m.role == 'user' and loop.revindex < 3 }}</s>"),
            [said("a"), ASKED, said("b")],
            "a</s>b</s>",
        ),
    ],
)
def test_an_answer_is_learnt_whole(chat_template, messages, expected):
    assert taught({"messages": [ASKED, *messages]}, chat_template) == expected


@pytest.mark.parametrize(
    ("chat_template", "record", "expected"),
    [
        (PLAIN, [said("I look", tool_calls=[CALL])], "the tool call of message 2"),
        (PLAIN, [said("", function_call=CALL["function"])], "the tool call of message 2"),
        (
            template(NAME + "{% endfor %}{{ m.content }}</s>"),
            [said("", tool_calls=[{"function": {"name": "f", "arguments": {"count": 3}}}])],
            "the tool call of message 2.*count",
        ),
        (PLAIN, [said("4", reasoning_content="2+2")], "the 'reasoning_content' of message 2"),
        (LAST_THOUGHT, [said("<think>a</think>b"), ASKED, said("c")], "the reasoning of message 2"),
        (template("{{ m.content[0].text }}</s>"), [said(PARTS)], "the text of message"),
        (template("{{ m.content.replace('[x]', '') }}</s>"), [said("a [x] b")], "the text of message 2"),
        (
            template("{{ m.content if m.role != 'system' }}</s>"),
            [said("hi"), {"role": "system", "content": "hi"}, said("hi")],
            "message 3, of the role 'system'",
        ),
        (
            template(NAME + "{% endfor %}{% generation %}{{ m.content }}</s>{% endgeneration %}"),
            [said("a", tool_calls=[{"function": {"name": "f"}}])],
            "outside of",
        ),
        (PLAIN, {"messages": [ASKED, said("a")], "tools": [{"name": "f"}]}, "leaves out the row's 'tools'"),
        (PLAIN, [said("a", role="asistant"), ASKED, said("b")], "the role 'asistant'"),
        (PLAIN, [said("a", weight=0.5)], "the weight 0.5"),
        (PLAIN, [said("a", weight=0)], "no answer to learn"),
        (PLAIN, [said("cut \ud83d")], "lone surrogate"),
        (PLAIN, {"text": "x" * 1_000_000}, "more than 3072 tokens"),
    ],
)
def test_what_cannot_be_learnt_as_written_is_refused(chat_template, record, expected):
    with pytest.raises(Error, match=expected):
        taught(
            record if isinstance(record, dict) else {"messages": [ASKED, *record]}, chat_template, most=128
        )


@pytest.mark.parametrize(
    ("closing", "stops", "expected"),
    [
        ("", [2], "yes<|user|>assistant</s>"),
        ("", [], BOTH),
        ("<|end|>\n", [4], "yes<|end|>assistant<|end|>"),
        ("<|end|>\n", [], "yes<|end|></s>assistant<|end|></s>"),
    ],
)
def test_each_turn_ends_in_a_token_at_which_generation_stops(closing, stops, expected):
    turns = "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}" + closing + "{% endfor %}"
    chat_template = turns + "{{ '<|assistant|>' if add_generation_prompt }}"
    assert taught(TWO_TURNS, chat_template, ("<|user|>", "<|assistant|>", "<|end|>"), stops) == expected


def test_a_system_field_opens_the_chat():
    tokenizer = make_tokenizer(PLAIN)
    tokens, _ = Encoder(tokenizer, None, False).label(
        {"system": "Be brief", "prompt": "a", "completion": "b"}
    )
    assert tokenizer.decode(tokens).startswith("<s>system\nBe brief</s>")


@pytest.mark.parametrize("text", ["a", "<s>a", "a</s>", "<s>a</s>"])
def test_a_text_has_one_start_and_one_end(text):
    tokenizer = make_tokenizer(None)
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
        single="<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 1)]
    )
    assert tokenizer.decode(Encoder(tokenizer, None, False).label({"text": text})[0]) == "<s>a</s>"


def test_the_messages_that_are_rendered_grow_linearly_with_the_turns(monkeypatch):
    render, counts = chats.render_jinja_template, []

    def counting(conversations, *arguments, **keywords):
        counts[-1] += len(conversations[0])
        return render(conversations, *arguments, **keywords)

    monkeypatch.setattr(chats, "render_jinja_template", counting)
    for turns in (20, 200):
        counts.append(0)
        assert taught(chat(*["and?", "so"] * turns), PLAIN) == "so</s>" * turns
    assert counts[1] < 11 * counts[0]


def test_a_null_argument_stays_or_is_refused(tmp_path):
    records = [{"messages": [ASKED, said("", tool_calls=[CALL])]}]
    assert learnt(write_lines(tmp_path / "rows.jsonl", records), CALLING) == [CALLED]
    pd.DataFrame({"messages": [json.dumps(records[0]["messages"])]}).to_parquet(tmp_path / "text.parquet")
    assert learnt(tmp_path / "text.parquet", CALLING) == [CALLED]
    pd.DataFrame(records).to_parquet(tmp_path / "rows.parquet")
    with pytest.raises(Error, match="'b' is null or not given"):
        learnt(tmp_path / "rows.parquet", CALLING)

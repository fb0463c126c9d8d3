"""The chat templates that models ship, from the copies in TRL's package. Rows are spelled out as in
test_chats.py: text between « and » has the loss."""

import datetime
import importlib.util
import itertools
import json
import re
import shutil
from pathlib import Path

import pytest
import zoo
from chats import conversation
from support import END, byte_tokenizer

import yoke as yk

FOLDER = Path(importlib.util.find_spec("trl").origin).parent / "chat_templates"
# name: the token that ends an answer, and the one that ends a tool call if the template has those
SHIPPED = {
    "gemma": ("<end_of_turn>", None),
    "gemma3": ("<end_of_turn>", None),
    "gemma4_v2": ("<turn|>", "<turn|>"),
    "gemma4": ("<turn|>", "<|tool_response>"),
    "gemma4_v5": ("<turn|>", "<|tool_response>"),
    "gemma4_v10": ("<turn|>", "<|tool_response>"),
    "phi3_5": ("<|end|>", None),
    "phi4": ("<|im_end|>", None),
    "phi4_mini": ("<|end|>", None),
    "mistral_medium_3_5_v2": (END, END),
    "qwen3": ("<|im_end|>", "<|im_end|>"),
    "qwen3_5_think": ("<|im_end|>", "<|im_end|>"),
    "lfm2_v2": ("<|im_end|>", "<|im_end|>"),
    "lfm2_2_5_v4": ("<|im_end|>", "<|im_end|>"),
}
MARKERS = {token for pair in SHIPPED.values() for token in pair if token}
MARKERS |= {"<|tool_call>", "<tool_call|>", "<tool_response|>", "<|channel>", "<channel|>", "</s>"}
TOKENIZER = byte_tokenizer(pad_token=END, extra_special_tokens=sorted(MARKERS))
TOKENIZER.add_tokens(["\n"])  # as Gemma's has

PLACE = {"type": "string", "description": "A <city> & more", "enum": ["Köln", "Kiel"]}
DAYS = {"type": "array", "description": "Which", "items": {"type": "integer"}}
SCHEMA = {"type": "object", "properties": {"city": PLACE, "days": DAYS}, "required": ["city"]}
WEATHER = {"name": "weather", "description": "The sky's state", "parameters": SCHEMA}
TOOLS = [{"type": "function", "function": WEATHER}]
ASK = {"role": "user", "content": "Q1"}


def reply(content, **keys):
    return {"role": "assistant", "content": content} | keys


def calls(*cities, content="", **keys):
    made = [
        {"id": city, "type": "function", "function": {"name": "weather", "arguments": arguments}}
        for city in cities
        for arguments in [{"city": city, "days": [1, 2.5, True]}]
    ]
    return reply(content, tool_calls=made, **keys)


def result(city, content):
    return {"role": "tool", "tool_call_id": city, "name": "weather", "content": content}


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


PLAIN = conversation(("user", "Q1"), ("assistant", "A1"), ("user", "Q2"), ("assistant", "A2"))
IN_PARTS = [ASK | {"content": parts("Q1 ", " Q2")}, reply(parts("A1 ", " A2"))]
WITH_CALLS = [ASK, calls("C1", "C2"), result("C1", "T1"), result("C2", "T2")]
WITH_CALLS += [calls("C3", content="A0"), result("C3", "T3"), reply("A1"), *PLAIN[2:]]
INNER = {"tool_responses": [{"name": "weather", "response": {"sky": "T1"}}]}
RENDERED = [
    {"messages": PLAIN},
    {"messages": [{"role": "system", "content": parts("S1", "S2")}, *IN_PARTS]},
    {"messages": [{"role": "system", "content": "S1"}, *WITH_CALLS], "tools": TOOLS},
    {"messages": [ASK, reply("A1", reasoning_content="R1")], "enable_thinking": True},
    {"messages": [ASK, calls("C1", content="A1", **INNER)], "tools": TOOLS},
]


def template(name):
    return (FOLDER / f"{name}.jinja").read_text()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shipped") / "model"
    sizes = {"vocab_size": len(TOKENIZER), "max_position_embeddings": 4096}
    return zoo.make(folder, "llama", tokenizer=TOKENIZER, **sizes)


def spelled(row):
    pairs = zip(row["input_ids"], row["labels"], strict=True)
    return "".join(
        ("«{}»" if has_loss else "{}").format(TOKENIZER.decode([id for id, _ in group]))
        for has_loss, group in itertools.groupby(pairs, lambda pair: pair[1] != -100)
    )


@pytest.fixture
def rows(yoke, model):
    def preview(name, messages, **keys):
        options = {"chat_template_path": FOLDER / f"{name}.jinja", "max_seq_length": 4096}
        records = [{"messages": messages} | keys]
        return [spelled(row) for row in yoke.preview(model, records, **options)]

    return preview


def learnt(rows):
    return re.findall("«(.*?)»", "".join(rows), re.DOTALL)


def labels_in(texts):
    return [re.findall(r"[ACQRST]\d", text) for text in texts]


@pytest.mark.parametrize("name", SHIPPED)
def test_the_text_is_that_of_transformers(load, model, tmp_path, name):
    shutil.copytree(model, tmp_path, dirs_exist_ok=True)
    # Midnight must not pass between the two renderings.
    source = "{% macro strftime_now(format) %}2025-10-20{% endmacro %}" + template(name)
    (tmp_path / "chat_template.jinja").write_text(source)
    ours = load(tmp_path)
    for variables, prompt in itertools.product(RENDERED, (False, True)):
        keys = dict(variables, chat_template=source, add_generation_prompt=prompt)
        try:
            wanted = TOKENIZER.apply_chat_template(keys.pop("messages"), tokenize=False, **keys)
        except Exception:
            assert variables["messages"] is not PLAIN
            with pytest.raises(AssertionError, match="the chat template"):
                ours.chat(variables, prompt)
        else:
            assert ours.chat(variables, prompt) == wanted


@pytest.mark.parametrize("day", ["2027-01-01", "2028-03-01", "2027-08-09", "2027-12-31"])
def test_a_template_that_works_out_yesterday(yoke, model, day):
    name, date = "mistral_medium_3_5_v2", datetime.date.fromisoformat(day)
    options = {"chat_template_path": FOLDER / f"{name}.jinja", "max_seq_length": 4096}
    (row,) = yoke.preview(model, [{"messages": PLAIN}], chat_template_date=day, **options)
    wanted = TOKENIZER.apply_chat_template(
        PLAIN, chat_template=template(name), tokenize=False, strftime_now=date.strftime
    )
    assert str(date - datetime.timedelta(days=1)) in wanted
    assert TOKENIZER.decode(row["input_ids"]) == wanted


@pytest.mark.parametrize("name", SHIPPED)
def test_only_replies_and_their_ends_are_learnt(rows, name):
    end, call_end = SHIPPED[name]
    answers = learnt(rows(name, PLAIN))
    assert labels_in(answers) == [["A1"], ["A2"]]
    assert all(answer.endswith(end) for answer in answers)
    if call_end:
        replies = learnt(rows(name, WITH_CALLS, tools=TOOLS))
        wanted = [["C1", "C2"], ["A0", "C3"], ["A1"], ["A2"]]
        assert [sorted(labels) for labels in labels_in(replies)] == wanted
        assert all(map(str.endswith, replies, [call_end, call_end, end, end]))


@pytest.mark.parametrize("name", ["gemma3", "gemma4_v5", "lfm2_2_5_v4", "qwen3_5_think"])
def test_parts_are_joined_as_the_template_joins_them(rows, name):
    (row,) = rows(name, IN_PARTS)
    wanted = TOKENIZER.apply_chat_template(IN_PARTS, chat_template=template(name), tokenize=False)
    assert re.sub("[«»]", "", row) == wanted
    assert labels_in(learnt([row])) == [["A1", "A2"]]


@pytest.mark.parametrize("name", ["gemma4_v2", "gemma4_v5", "gemma4_v10"])
def test_results_within_the_models_message_get_no_loss(rows, name):
    thinks = {"tools": TOOLS, "chat_template_kwargs": {"enable_thinking": True}}
    for messages in (
        [ASK, calls("C1", content="A1", reasoning="R1", **INNER), *PLAIN[2:]],
        [ASK, calls("C1", content=None, reasoning="R1", **INNER), reply("A1"), *PLAIN[2:]],
    ):
        made = rows(name, messages, **thinks)
        assert labels_in(learnt(made)) == [["R1", "C1"], ["A1"], ["A2"]]
        whole = TOKENIZER.apply_chat_template(
            messages,
            chat_template=template(name),
            tokenize=False,
            tools=TOOLS,
            enable_thinking=True,
        )
        assert "T1" in whole and re.sub("[«»]", "", made[-1]) == whole


def test_errors_count_the_records_own_messages(yoke, model):
    messages = [ASK, calls("C1", content="A1", **INNER), result("C1", "T2"), reply("A2")]
    options = {"model_name_or_path": model, "train_file": yoke.file_for([{"messages": messages}])}
    for name, words in (
        ("gemma4_v5", 'message 3: the chat template leaves out this "tool"'),
        ("qwen3", 'message 2: the chat template leaves out "tool_responses"'),
    ):
        path = FOLDER / f"{name}.jinja"
        assert words in yoke.error("preview", chat_template_path=path, **options)


@pytest.mark.parametrize("name", ["gemma4_v2", "gemma4", "gemma4_v5"])
def test_gemmas_reasoning(rows, name):
    thought = "<|channel>thought\nR1\n<channel|>A1"
    as_part = [{"type": "thinking", "thinking": "R1"}, *parts("A1")]
    for message in (reply("A1", reasoning_content="R1"), reply(as_part), reply(thought)):
        assert learnt(rows(name, [ASK, message])) == [f"{thought}<turn|>"]


def test_a_channel_that_the_prompt_opens_is_closed(rows):
    messages = [ASK, calls("C1"), result("C1", "T1"), reply("A1")]
    (row,) = rows("gemma4_v5", messages, chat_template_kwargs={"enable_thinking": True})
    assert row.endswith("<tool_response|><|channel>thought\n«<channel|>A1<turn|>»\n")


def test_a_template_that_takes_reasoning_only_as_a_part(yoke, model, tmp_path):
    """As Ministral 3's does."""
    (path := tmp_path / "chat.jinja").write_text(
        "{% for m in messages %}{{ m.role[0] }}:{% if m.content is string %}{{ m.content }}"
        "{% else %}{% for p in m.content %}"
        "{{ p.text or '[THINK]' + p['thinking'] + '[/THINK]' }}{% endfor %}{% endif %}</s>"
        "{% endfor %}{{ 'a:' if add_generation_prompt }}"
    )
    thought = {"type": "thinking", "thinking": "R1\n"}
    records = [
        {"messages": [{"role": "system", "content": [*parts("S1"), thought]}, ASK, message]}
        for message in (reply("A1", reasoning_content="R1\n"), reply([thought, *parts("A1")]))
    ]
    made = [spelled(row) for row in yoke.preview(model, records, chat_template_path=path)]
    assert made == ["s:S1[THINK]R1\n[/THINK]</s>u:Q1</s>a:«[THINK]R1\n[/THINK]A1</s>»"] * 2


@pytest.mark.parametrize("name", ["gemma4_v5", "qwen3"])
@pytest.mark.parametrize("data", [{"sky": "grün", "rain": 0.1}, [{"sky": "T1"}]], ids=str)
def test_data_that_a_template_cannot_write_becomes_json(rows, name, data):
    def made(content):
        return rows(name, [ASK, calls("C1"), result("C1", content), reply("A1")])

    assert made(data) == made(json.dumps(data, ensure_ascii=False))


def test_generation_stops_after_answers_and_calls(yoke, model, tmp_path):
    records = [{"messages": [ASK, calls("C1")]}, {"messages": PLAIN}]
    wanted = set(TOKENIZER.convert_tokens_to_ids([END, "<turn|>", "<|tool_response>"]))
    for replies_only in (True, False, True):  # the last comes from the token cache
        options = {"assistant_only_loss": replies_only, "max_steps": 1}
        run = yoke.train(model, records, chat_template_path=FOLDER / "gemma4_v5.jinja", **options)
        saved = json.loads((run.folder / "generation_config.json").read_text())
        assert set(saved["eos_token_id"]) == wanted

    tokenizer = yk.AutoTokenizer.from_pretrained(model)
    tokenizer.chat_template = template("gemma4_v5")
    settings = yk.SFTConfig(tmp_path / "python", num_processes=1, max_steps=1, save_strategy="no")
    trainer = yk.SFTTrainer(str(model), settings, train_dataset=records, processing_class=tokenizer)
    trainer.train()
    assert set(trainer.model.generation_config.eos_token_id) == wanted


def test_white_space_that_is_one_token_ends_no_turn(yoke, model, tmp_path):
    (path := tmp_path / "chat.jinja").write_text(
        "{% for m in messages %}{{ m.role[0] + ':' + m.content + '\\n</s>' }}{% endfor %}"
    )
    (row,) = yoke.preview(model, [{"messages": PLAIN[:2]}], chat_template_path=path)
    assert spelled(row) == "u:Q1\n</s>a:«A1\n</s>»"


def test_a_template_that_only_the_processor_has(load, model, tmp_path):
    folder = shutil.copytree(model, tmp_path / "model")
    (folder / "config.json").write_text(json.dumps({"text_config": {}}))
    (folder / "chat_template.json").write_text(json.dumps({"chat_template": "the processor's"}))
    assert load(folder).chat(PLAIN) == "the processor's"
    load(folder).save(tmp_path / "saved")
    assert (tmp_path / "saved/chat_template.jinja").read_text() == "the processor's"
    (folder / "chat_template.jinja").write_text("the tokenizer's")
    assert load(folder).chat(PLAIN) == "the tokenizer's"

"""What each form of a chat or instruction record becomes. Rows are spelled out: text between « and
» has the loss, and $ stands for END."""

import datetime
import itertools
import json
import random
import subprocess

import datasets
import pyarrow
import pytest
import zoo
from chats import CALL, CHATS, TEMPLATES, TOOLS, conversation
from support import END, byte_tokenizer

import yoke as yk

TOKENIZER = byte_tokenizer(pad_token=END)
ASK = "{{ 'a:' if add_generation_prompt }}"
PLAIN = "{% for m in messages %}{{ m.role[0] }}:{{ m.content + eos_token }}{% endfor %}" + ASK

# Like Llama's and Qwen's, it asks whether keys are there, and skips roles that it does not know.
WITH_TOOLS = (
    "{% if tools is not none %}{{ tools | tojson }}{% endif %}"
    "{% for d in documents or [] %}{{ d | tojson }}{% endfor %}{{ mood | default('') }}"
    "{% for m in messages if m.role in ['system', 'user', 'assistant', 'tool'] %}"
    "{{ m.role[0] }}{{ '/' + m.name if 'name' in m }}{{ '#' + m.tool_call_id if m.tool_call_id }}:"
    "{{ m.content }}{% if 'tool_calls' in m %}{% for call in m.tool_calls %}"
    "{{ call.function.name }}{{ call.function.arguments | tojson }}{% endfor %}{% endif %}"
    "{{ eos_token }}{% endfor %}" + ASK
)
OFFERED = json.dumps(TOOLS)
CALLED = 'weather{"city": "Köln"}'
HI = {"role": "user", "content": "Hi"}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chats") / "model"
    return zoo.make(folder, "llama", tokenizer=TOKENIZER, max_position_embeddings=4096)


def spelled(row):
    text = ""
    pairs = zip(row["input_ids"], row["labels"], strict=True)
    for has_loss, group in itertools.groupby(pairs, lambda pair: pair[1] != -100):
        ids, labels = zip(*group, strict=True)
        assert not has_loss or ids == labels
        text += ("«{}»" if has_loss else "{}").format(TOKENIZER.decode(ids))
    return text.replace(END, "$")


@pytest.fixture
def options_for(yoke, model, tmp_path):
    def make(template, records):
        path = tmp_path / "chat.jinja"
        path.write_text(TEMPLATES.get(template, template or ""))
        files = {"model_name_or_path": model, "train_file": yoke.file_for(records)}
        return files | {"chat_template_path": path if template else None}

    return make


@pytest.fixture
def rows(yoke, options_for):
    def preview(template, records, **options):
        process = yoke("preview", **options_for(template, records) | options)
        return [spelled(json.loads(line)) for line in process.stdout.splitlines()]

    return preview


def chat(*messages, **keys):
    return {"messages": list(messages)} | keys


def reply(content=None, **keys):
    return {"role": "assistant", "content": content} | keys


def test_sharegpt_gives_the_rows_of_messages(rows):
    def sharegpt(*turns, **keys):
        return {"id": "x", "conversations": [{"from": a, "value": b} for a, b in turns]} | keys

    call = ("function_call", json.dumps(CALL["function"]))
    records = [
        sharegpt(("system", "S"), ("human", "Hi"), ("gpt", "Ho"), system=None),
        sharegpt(("Human", "Hi"), ("chatgpt", "Ho"), ("user", "So?"), ("model", "No"), system="S"),
        sharegpt(("human", "Hi"), call, ("observation", "9"), ("gpt", "Cold"), tools=OFFERED),
    ]
    same = [
        chat(*conversation(("system", "S"), ("user", "Hi"), ("assistant", "Ho"))),
        chat(*conversation(("system", "S")), HI, reply("Ho"), HI | {"content": "So?"}, reply("No")),
        chat(
            HI, reply(tool_calls=[CALL]), *conversation(("tool", "9")), reply("Cold"), tools=TOOLS
        ),
    ]
    wanted = [
        "s:S$u:Hi$a:«Ho$»",
        "s:S$u:Hi$a:«Ho$»u:So?$a:«No$»",
        f"{OFFERED}u:Hi$a:«{CALLED}$»t:9$a:«Cold$»",
    ]
    assert rows(WITH_TOOLS, records) == rows(WITH_TOOLS, same) == wanted
    # A template with no form for a call is given the turn's text.
    assert rows(PLAIN, [sharegpt(("human", "Hi"), call, ("observation", "9"))]) == [
        f"u:Hi$a:«{call[1]}$»t:9$"
    ]


def test_instruction_records(rows):
    records = [
        {"instruction": "Q", "input": "", "output": "A", "system": "", "history": []},
        {"instruction": "Q", "input": "C", "output": 42, "system": "S", "history": None},
        {"instruction": "Q", "input": None, "output": 0.1},
        {"instruction": "Q", "output": None},
    ]
    assert rows(PLAIN, records) == [
        "u:Q$a:«A$»",
        "s:S$u:Q\n\nC$a:«42$»",
        "u:Q$a:«0.1$»",
        "u:Q$",
    ]
    assert rows(None, records) == ["Q\n«A$»", "S\n\nQ\n\nC\n«42$»", "Q\n«0.1$»", "Q\n"]
    pairs = [["Q0", "A0"]]
    histories = [records[1] | {"history": history} for history in (pairs, json.dumps(pairs))]
    assert rows(PLAIN, histories) == ["s:S$u:Q0$a:«A0$»u:Q\n\nC$a:«42$»"] * 2


def test_every_key_of_openais_records(rows):
    as_text = CALL | {"id": "c1", "function": {"name": "weather", "arguments": '{"city":"Köln"}'}}
    result = {"role": "tool", "tool_call_id": "c1", "content": "9"}
    parts = [{"type": "text", "text": "H"}, {"type": "text", "text": "i"}]
    cases = [
        (chat(HI, reply("A"), tools=OFFERED), f"{OFFERED}u:Hi$a:«A$»"),
        (chat(HI, reply("A"), tools=[json.dumps(TOOLS[0])]), f"{OFFERED}u:Hi$a:«A$»"),
        (chat(HI, reply("A"), tools=[]), "u:Hi$a:«A$»"),
        (chat(HI, reply("A"), tools="[]", documents=None), "u:Hi$a:«A$»"),
        (chat(HI, reply("A", weight=0), HI, reply("B", weight=1)), "u:Hi$a:A$u:Hi$a:«B$»"),
        (chat(HI | {"name": "Jo", "weight": 0}, reply("A", tool_calls=[])), "u/Jo:Hi$a:«A$»"),
        (
            chat(HI, reply(tool_calls=[as_text]), result, reply("A"), parallel_tool_calls=False),
            f"u:Hi$a:«{CALLED}$»t#c1:9$a:«A$»",
        ),
        (
            chat(HI, reply("So", tool_calls=[CALL, as_text]), parallel_tool_calls=True),
            f"u:Hi$a:«So{CALLED}{CALLED}$»",
        ),
        (
            chat(
                HI,
                reply(function_call=as_text["function"]),
                {"role": "function", "name": "weather", "content": "9"},
                functions=[TOOLS[0]["function"]],
            ),
            f"{OFFERED}u:Hi$a:«{CALLED}$»t/weather:9$",
        ),
        (chat({"role": "developer", "content": "S"}, HI, reply("A")), "s:S$u:Hi$a:«A$»"),
        (chat(HI, reply(refusal="No")), "u:Hi$a:«No$»"),
        (chat(HI | {"content": parts}, reply(parts)), "u:Hi$a:«Hi$»"),
        (chat(HI, reply(7)), "u:Hi$a:«7$»"),
        (chat(HI, reply()), "u:Hi$"),
        ({"messages": json.dumps([HI, reply("A")])}, "u:Hi$a:«A$»"),
        (
            chat(HI, reply("A"), documents=[{"text": "D"}], chat_template_kwargs={"mood": "!"}),
            '{"text": "D"}!u:Hi$a:«A$»',
        ),
        (chat(HI, reply("A"), chat_template_kwargs='{"mood": "?"}'), "?u:Hi$a:«A$»"),
        (
            chat(HI, reply(tool_calls=[{"function": {"name": "f", "arguments": {"x": None}}}])),
            'u:Hi$a:«f{"x": null}$»',
        ),
    ]
    records, wanted = zip(*cases, strict=True)
    assert rows(WITH_TOOLS, list(records)) == list(wanted)


def test_the_null_keys_that_datasets_adds(rows):
    other = {"type": "function", "function": {"name": "tide", "parameters": {"port": "string"}}}
    call = {"type": "function", "function": {"name": "tide", "arguments": {"port": "Kiel"}}}
    records = [
        chat(HI, reply(tool_calls=[CALL]), tools=TOOLS, chat_template_kwargs={"mood": "!"}),
        chat(HI | {"name": "Jo"}, reply(tool_calls=[call]), tools=[other]),
        chat(HI, reply("A", weight=1), chat_template_kwargs={"other": 1}),
    ]
    padded = pyarrow.array(records).to_pylist()
    assert padded[0]["messages"][1]["tool_calls"][0]["function"]["arguments"]["port"] is None
    assert rows(WITH_TOOLS, padded) == rows(WITH_TOOLS, records)


def test_a_message_takes_the_form_that_the_template_wants(rows):
    """The first is like DeepSeek's: it writes a call only beside null, and its arguments as text.
    It also runs a call on into the tool's result, with no token to end the turn."""
    calls_as_text = (
        "{% for m in messages %}{% if m.content is none %}{% for c in m.tool_calls %}"
        "a:{{ c.function.name + c.function.arguments }};{% endfor %}"
        "{% else %}{{ m.role[0] }}:{{ m.content + eos_token }}{% endif %}{% endfor %}" + ASK
    )
    call = {"function": {"name": "f", "arguments": '{"x":1}'}}
    record = chat(HI, reply("", tool_calls=[call]), *conversation(("tool", "9")), reply("A"))
    assert rows(calls_as_text, [record]) == ['u:Hi$a:«f{"x":1};»t:9$a:«A$»']

    developer = chat({"role": "developer", "content": "S"}, HI, reply("A"))
    assert rows(PLAIN, [developer]) == ["d:S$u:Hi$a:«A$»"]
    only_parts = PLAIN.replace("m.content", "m.content[0].text")
    assert rows(only_parts, [chat(HI, reply("A"))]) == ["u:Hi$a:«A$»"]
    own_role = chat({"role": "critic", "content": "S"}, HI, reply("A"))
    assert rows(WITH_TOOLS.replace("'tool']", "'critic']"), [own_role]) == ["c:S$u:Hi$a:«A$»"]


NO_SYSTEM = PLAIN.replace("in messages", "in messages if m.role != 'system'")
CALLS_ALONE = WITH_TOOLS.replace("{{ m.content }}", "{{ m.content if not m.tool_calls }}")
IMAGE = [{"type": "image_url", "image_url": {"url": "x.png"}}]
REFUSED = [
    (WITH_TOOLS, chat(HI, {"role": "narrator", "content": "A"}), 'message 2: the role "narrator"'),
    (PLAIN, chat(HI, {"from": "asistant", "value": "A"}), 'the role "asistant"'),
    (PLAIN, chat(HI, {"content": "A"}), 'message 2: it has no "role"'),
    (PLAIN, chat(HI, {"role": "assistant", "text": "A"}), 'no "content"; its keys are ["role", "t'),
    (PLAIN, chat(HI, reply(), HI, reply("A")), "message 2: its content is null"),
    (PLAIN, chat(HI | {"content": IMAGE}, reply("A")), 'has the type "image_url"'),
    (PLAIN, chat(HI, reply("A"), images=["x.png"]), 'has "images"'),
    (PLAIN, chat(HI, reply("A", weight=0.5)), '"weight" must be 0'),
    (PLAIN, chat(HI | {"weight": 1}, reply("A")), "only the assistant's turns"),
    (PLAIN, chat(HI, reply("A", train=False)), '"train" is not supported'),
    (PLAIN, chat(HI, reply("A"), tools=TOOLS), 'leaves out "tools"'),
    (PLAIN, chat(HI, reply("A"), documents=[{"text": "D"}]), 'leaves out "documents"'),
    (PLAIN, chat(HI, reply(tool_calls=[CALL])), "leaves out tool calls"),
    (PLAIN, chat(HI, reply("A", reasoning_content="R")), 'leaves out "reasoning_content"'),
    (NO_SYSTEM, chat(*CHATS[1]), 'message 1: the chat template leaves out this "system"'),
    (PLAIN.replace("in messages", "in messages[:1]"), chat(HI, reply("A")), "out this reply"),
    (CALLS_ALONE, chat(HI, reply("Let me see.", tool_calls=[CALL])), "content beside a tool call"),
    (
        WITH_TOOLS.replace("in m.tool_calls", "in m.tool_calls[:1]"),
        chat(HI, reply(tool_calls=[CALL, {"function": {"name": "tide", "arguments": {}}}])),
        "leaves out a tool call",
    ),
    (WITH_TOOLS, chat(HI, reply("A"), tools="weather"), '"tools" is a string, and must then be'),
    (WITH_TOOLS, chat(HI, reply("A"), tools=TOOLS, functions=TOOLS), "remove one"),
    (
        WITH_TOOLS,
        chat(HI, reply(function_call={"name": "f", "arguments": "{"})),
        '"arguments" is a string',
    ),
    (
        WITH_TOOLS,
        chat(HI, reply(tool_calls=[CALL] * 2), parallel_tool_calls=False),
        '"parallel_tool_calls" is false',
    ),
    (
        PLAIN,
        chat(HI, reply("A"), chat_template_kwargs={"add_generation_prompt": True}),
        'cannot set "add_generation_prompt"',
    ),
    (
        "opens the thought",
        chat(HI, reply("<think>R</think>A"), chat_template_kwargs={"quick": True}),
        "the model cannot write any",
    ),
    (None, {"instruction": "Q", "output": "A", "history": [["a", "b"]]}, "need a chat template"),
    (PLAIN, {"instruction": "Q", "output": "A", "history": [["a"]]}, "must be a pair"),
]


@pytest.mark.parametrize(("template", "record", "words"), REFUSED, ids=[c[2] for c in REFUSED])
def test_what_cannot_be_honoured_is_refused(yoke, options_for, template, record, words):
    first = [chat(HI)] if "messages" in record else [{**record, "history": None}]
    message = yoke.error("preview", **options_for(template, [*first, record]))
    assert "line 2: " in message and words in message


def test_reasoning_that_the_template_strips_is_learnt(rows):
    thought = "<think>\nR\n</think>\n\nA"
    records = [
        chat(HI, reply(thought)),
        chat(HI, reply("A", reasoning_content="R")),
        chat(HI, reply("R\n</think>\n\nA")),
        chat(HI, reply("A")),
        chat(HI, reply(thought), HI, reply("<think>S</think>B")),
    ]
    first = "u:Hi$a:<think>\n«R\n</think>\n\nA$»"
    assert rows("opens the thought", records) == [
        *[first] * 3,
        "u:Hi$a:<think>\n«</think>\n\nA$»",
        first,
        "u:Hi$a:A$u:Hi$a:<think>\n«S</think>B$»",
    ]
    never_opens = TEMPLATES["opens the thought"].replace("'<think>\\n'", "''")
    assert rows(never_opens, records[:2]) == [f"u:Hi$a:«{thought}$»"] * 2
    own_tags = PLAIN.replace("m.content", "m.content.split('|')[-1]")
    assert rows(own_tags, [chat(HI, reply("R|A"))]) == ["u:Hi$a:«R|A$»"]


def test_a_filter_that_loses_nothing_has_its_way(rows):
    record = chat(HI, reply("\u3000a\xa0\n"), HI, reply("b"))
    filtered = PLAIN.replace("m.content", "m.content | trim | upper")
    assert rows(filtered, [record]) == ["u:HI$a:«A$»u:HI$a:«B$»"]


def test_each_reply_follows_the_prompt_that_the_model_is_shown(rows):
    result = {"role": "tool", "content": "9"}
    off = {"enable_thinking": False}
    records = [
        chat(HI, reply("A", thinking="R"), result, reply("<think>S</think>B"), HI, reply("C")),
        chat(HI, reply("A"), HI, reply("B"), chat_template_kwargs=off),
    ]
    assert rows("thinks in the last turn", records) == [
        "u:Hi$a:«<think>R</think>A$»t:9$a:«<think>S</think>B$»",
        "u:Hi$a:A$t:9$a:B$u:Hi$a:«<think></think>C$»",
        "u:Hi$a:<think></think>«A$»",
        "u:Hi$a:A$u:Hi$a:<think></think>«B$»",
    ]
    # As Mistral's did, this one writes the system prompt only if a user's turn comes last.
    moves_system = (
        "{% for m in messages[1:] %}{% if m.role == 'user' %}(I){{ messages[0].content if loop.last"
        " }}{{ m.content }}(/I){% else %} {{ m.content + eos_token }}{% endif %}{% endfor %}"
    )
    record = chat(*conversation(("system", "S")), HI, reply("A"), HI, reply("B"))
    assert rows(moves_system, [record]) == [
        "(I)SHi(/I) «A$»",
        "(I)Hi(/I) A$(I)SHi(/I) «B$»",
    ]


def test_rows_stop_once_a_prompt_fills_the_length(rows):
    record = chat(*[HI, reply("A")] * 50)
    assert rows("opens the thought", [record], max_seq_length=28) == [
        "u:Hi$a:<think>\n«</think>\n\nA$»",
        "u:Hi$a:A$u:Hi$a:<think>\n«</th»",
        "u:Hi$a:A$u:Hi$a:A$u:Hi$a:<th",
    ]


def random_conversation(rng):
    def text():
        return "".join(
            rng.choices(["a", "é", " ", "\n", "a:", "u:", "[user]\n"], k=rng.randint(0, 3))
        )

    thinks = rng.choice([0, 0.05, 0.5])
    messages = conversation(("system", "S")) * rng.randint(0, 1)
    for _ in range(rng.choice([1, 2, 5, 13, 40])):
        for step in range(rng.choice([1, 1, 1, 3])):
            messages += conversation(("tool" if step else "user", text()))
            thought = f"<think>{text()}</think>" * (rng.random() < thinks)
            messages.append(reply(thought + text(), weight=int(rng.random() > 0.1)))
    return [*messages, HI, reply("A", weight=1)]


def rows_by_transformers(template, messages):
    """Renders each reply's whole prompt, and the conversation that ends with that reply."""

    def render(count, **how):
        text = TOKENIZER.apply_chat_template(
            messages[:count], chat_template=template, tokenize=False, **how
        )
        return text.replace(END, "$")

    finished, text, marked, tail = [], "", "", ""
    for i in (i for i, message in enumerate(messages) if message.get("weight")):
        prompt, whole = render(i, add_generation_prompt=True), render(i + 1)
        if not whole.startswith(prompt):  # earlier turns changed as the reply came
            whole = prompt + messages[i]["content"] + "$"
        if not prompt.startswith(text):
            finished.append(marked + tail)
            text = marked = ""
        end = whole.rindex("$") + 1
        marked += f"{prompt[len(text) :]}«{whole[len(prompt) : end]}»"
        text, tail = whole[:end], whole[end:]
    return [*finished, marked + tail]


@pytest.mark.parametrize(
    "style",
    [
        "marked turns",
        "forgets old thoughts",
        "thinks in the last turn",
        "numbers its turns",
        "forgets after twenty turns",
    ],
)
def test_random_conversations_against_transformers(rows, style):
    rng = random.Random(style)
    conversations = [random_conversation(rng) for _ in range(12)]
    wanted = [row for c in conversations for row in rows_by_transformers(TEMPLATES[style], c)]
    assert rows(style, [chat(*messages) for messages in conversations]) == wanted


COUNTER = r"""
#include <stdio.h>
void *__libc_malloc(size_t);
static _Atomic long calls;
void *malloc(size_t size) { calls++; return __libc_malloc(size); }
__attribute__((destructor)) static void report(void) { fprintf(stderr, "\n%ld\n", (long)calls); }
"""


def test_work_grows_linearly_with_the_turns(yoke, options_for, tmp_path):
    """Every value that a template makes is an allocation, so their number measures the work."""
    counter = tmp_path / "counter.so"
    compiler = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", counter]
    subprocess.run(compiler, input=COUNTER, text=True, check=True)

    def work(turns):
        options = options_for("forgets old thoughts", [chat(*[HI, reply("A")] * (turns // 2))])
        return int(yoke("preview", env={"LD_PRELOAD": counter}, **options).stderr.split()[-1])

    least, some, most = work(2), work(200), work(2000)
    assert 8 < (most - least) / (some - least) < 12


def test_the_date_that_a_template_prints(yoke, rows, options_for):
    template, records = "{{ strftime_now('%a %d %b %Y') }} " + PLAIN, [chat(HI, reply("A"))]
    assert rows(template, records, chat_template_date="2024-02-29") == [
        "Thu 29 Feb 2024 u:Hi$a:«A$»"
    ]
    before = datetime.date.today()
    (row,) = rows(template, records)
    assert row[:15] in {f"{day:%a %d %b %Y}" for day in (before, datetime.date.today())}
    for date in ("2023-02-29", "29.2.2024", "2024-02-29x"):
        message = yoke.error("preview", chat_template_date=date, **options_for(template, records))
        assert "such as 2025-01-31" in message


def test_learning_more_than_the_replies(rows):
    records = [chat(HI, reply("A")), chat(HI, reply("A", weight=0), HI, reply("B"))]
    assert rows(PLAIN, records, assistant_only_loss=False) == [
        "«u:Hi$a:A$»",
        "u:Hi$a:A$u:Hi$a:«B$»",
    ]
    assert rows("forgets old thoughts", [chat(*CHATS[2])], assistant_only_loss=False) == [
        "«USER:A$ASSISTANT:<think>hm</think>B$»",
        "USER:A$ASSISTANT:B$USER:C$ASSISTANT:« <think>so</think>D $»",
    ]
    split = [{"prompt": [HI, reply("A"), HI], "completion": [reply("B")]}]
    assert rows(PLAIN, split) == ["u:Hi$a:A$u:Hi$a:«B$»"]
    assert rows(PLAIN, split, completion_only_loss=False) == ["u:Hi$a:«A$»u:Hi$a:«B$»"]
    assert rows(None, [{"prompt": "Q", "completion": "A"}], completion_only_loss=False) == ["«QA$»"]


@pytest.fixture
def python_rows(model, tmp_path):
    loaded = yk.AutoModelForCausalLM.from_pretrained(model)

    def prepare(template, records, formatting_func=None, **settings):
        tokenizer = yk.AutoTokenizer.from_pretrained(model)
        tokenizer.chat_template = TEMPLATES.get(template, template)
        return yk.SFTTrainer(
            loaded,
            yk.SFTConfig(tmp_path / "out", num_processes=1, **settings),
            train_dataset=records,
            processing_class=tokenizer,
            formatting_func=formatting_func,
        ).train_dataset

    return prepare


def test_sft_trainer_reads_what_the_command_reads(python_rows):
    def rows(*arguments, **settings):
        return [spelled(row) for row in python_rows(*arguments, **settings)]

    with_tools = datasets.Dataset.from_list([chat(HI, reply("A"), tools=OFFERED)])
    assert rows(WITH_TOOLS, with_tools) == [f"«{OFFERED}u:Hi$a:A$»"]
    assert rows(WITH_TOOLS, with_tools, assistant_only_loss=True) == [f"{OFFERED}u:Hi$a:«A$»"]
    turns = [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "A"}]
    assert rows(PLAIN, [{"conversations": turns}], assistant_only_loss=True) == ["u:Hi$a:«A$»"]
    alpaca = {"instruction": "Q", "input": "C", "output": "A", "day": datetime.date(2025, 1, 1)}
    assert rows(PLAIN, [alpaca]) == ["u:Q\n\nC$a:«A$»"]
    assert rows(PLAIN, [alpaca | {"text": "T"}, alpaca | {"text": ""}]) == ["«T$»", "«$»"]
    assert rows(PLAIN, [alpaca], lambda record: record["output"] + END) == ["«A$»"]
    pair = [{"prompt": "Q", "completion": "A"}]
    assert rows(PLAIN, pair) == ["Q«A$»"]
    assert rows(PLAIN, pair, completion_only_loss=False) == ["«QA$»"]
    long = [{"text": "a" * 2000}]
    assert rows(PLAIN, long) == [f"«{'a' * 1024}»"]
    assert rows(PLAIN, long, max_length=None) == [f"«{'a' * 2000}$»"]
    with pytest.raises(ValueError, match=r'the dataset, line 1: .*leaves out "tools"'):
        rows(PLAIN, with_tools)


def test_sft_trainer_gives_each_row_its_records_other_columns(python_rows):
    records = [chat(*CHATS[2], number=7), chat(*CHATS[0], number=8)]
    made = python_rows("forgets old thoughts", records, assistant_only_loss=True)
    assert [row["number"] for row in made] == [7, 7, 8]
    assert spelled(made[0]) == "USER:A$ASSISTANT:«<think>hm</think>B$»"


def test_sft_trainer_honours_mask_columns(python_rows):
    def labels(record, **settings):
        (row,) = python_rows(PLAIN, [{"input_ids": [40, 41, 42, 43]} | record], **settings)
        assert row.keys() == {"input_ids", "labels"}
        return row["labels"]

    completion, assistant = {"completion_mask": [0, 0, 1, 1]}, {"assistant_masks": [0, 1, 1, 0]}
    assert labels(completion, completion_only_loss=True) == [-100, -100, 42, 43]
    assert labels(completion, max_length=3) == [-100, -100, 42]
    assert labels(assistant) == [-100, 41, 42, -100]
    assert labels(completion | assistant) == [-100, -100, 42, -100]
    assert labels(completion, completion_only_loss=False) == [40, 41, 42, 43]

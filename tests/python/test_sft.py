"""Which tokens of a conversation have a loss. A token for each byte lets us spell them out."""

import pytest
import torch
import zoo
from chats import CALL, CHATS, TEMPLATES, TOOLS, conversation
from pytest import approx
from support import END, EOS, byte_tokenizer, read_json

TOKENIZER = byte_tokenizer(pad_token=END)


def labelled(marked):
    """Text between « and » has the loss, and $ stands for END."""
    row = {"input_ids": [], "labels": []}
    for i, part in enumerate(marked.replace("»", "«").replace("$", END).split("«")):
        ids = TOKENIZER(part).input_ids
        row["input_ids"] += ids
        row["labels"] += ids if i % 2 else [-100] * len(ids)
    return row


@pytest.fixture
def llama(tmp_path):
    return zoo.make(
        tmp_path / "model", "llama", tokenizer=TOKENIZER, pad_token_id=EOS, eos_token_id=1
    )


@pytest.fixture
def template(tmp_path):
    def write(style):
        (tmp_path / "chat.jinja").write_text(TEMPLATES[style])
        return tmp_path / "chat.jinja"

    return write


def assert_learns(yoke, model, record, marked, **options):
    """A bar parts the rows of one record."""
    rows = [labelled(part) for part in marked.split("|")]
    shown = [row["input_ids"] for row in yoke.preview(model, [record], **options)]
    assert shown == [row["input_ids"] for row in rows]
    wanted = zoo.score(zoo.load(model, "sft"), rows)
    assert yoke.evaluate(model, [record], **options)["eval_loss"] == approx(wanted, rel=2e-6)


WITH_CALL = [
    CHATS[0][0],
    {"role": "assistant", "tool_calls": [CALL]},
    *conversation(("tool", "9"), ("assistant", "Cold")),
]


@pytest.mark.parametrize(
    ("style", "messages", "marked"),
    [
        ("marked turns", CHATS[0], "[user]\nHi$\n[assistant]\n«Hi$»\n"),
        (
            "marked turns",
            CHATS[1],
            "[system]\nBe brief.$\n[user]\n2+2?$\n[assistant]\n«4$»\n"
            "[user]\n{{ 7 * 7 }} é$\n[assistant]\n«assistant: 4$»\n",
        ),
        (
            "marked turns",
            conversation(("assistant", "好"), ("assistant", "")),
            "[assistant]\n«好$»\n[assistant]\n«$»\n",
        ),
        (
            "instructions",
            CHATS[1],
            "(I) Be brief. 2+2? (/I) «4 $»(I) {{ 7 * 7 }} é (/I) «assistant: 4 $»",
        ),
        (
            "forgets old thoughts",
            CHATS[2],
            "USER:A$ASSISTANT:«<think>hm</think>B$»|"
            "USER:A$ASSISTANT:B$USER:C$ASSISTANT:« <think>so</think>D $»",
        ),
        (
            "forgets old thoughts",
            WITH_CALL,
            'USER:Hi$ASSISTANT:«{"name": "weather", "arguments": {"city": "Köln"}}$»'
            "TOOL:9$ASSISTANT:«Cold$»",
        ),
        ("calls take no turn", WITH_CALL, "(Hi)«weather$»(9)«Cold$»"),
        ("plain endings", CHATS[0] * 2, "$user=Hi;;$assistant=«Hi;;»$user=Hi;;$assistant=«Hi;;»"),
    ],
)
def test_replies(yoke, llama, template, style, messages, marked):
    assert_learns(yoke, llama, {"messages": messages}, marked, chat_template_path=template(style))


def test_what_follows_the_generation_prompt_is_learned(yoke, llama, tmp_path):
    (tmp_path / "chat.jinja").write_text(
        "{{ tools | length }}{{ mood }}{% for m in messages %}{{ m.role[0] }}:"
        "{{ '()' if m.role == 'assistant' }}"
        "{{ m.content + eos_token }}{% endfor %}{{ 'a:' if add_generation_prompt }}"
    )
    record = {"messages": CHATS[0], "tools": TOOLS, "chat_template_kwargs": {"mood": "!"}}
    assert_learns(
        yoke, llama, record, "1!u:Hi$a:«()Hi$»", chat_template_path=tmp_path / "chat.jinja"
    )


def test_prompts_and_completions(yoke, llama, template):
    assert_learns(yoke, llama, {"prompt": "2+2=", "completion": "4"}, "2+2=«4$»")
    assert_learns(yoke, llama, {"prompt": "a", "completion": f"b{END}"}, "a«b$»")
    assert_learns(yoke, llama, {"prompt": "ab", "completion": "cdef"}, "ab«cd»", max_length=4)
    assert_learns(
        yoke, llama, {"q": "a", "a": "b"}, "a«b$»", task="sft", source_column="q", target_column="a"
    )
    record = {"prompt": [*CHATS[0], CHATS[0][0]], "completion": conversation(("assistant", "No"))}
    marked = "USER:Hi$ASSISTANT:Hi$USER:Hi$ASSISTANT:«No$»"
    assert_learns(yoke, llama, record, marked, chat_template_path=template("forgets old thoughts"))


def test_training_and_answering(yoke, llama, template):
    """EOS is the padding token too, and the model's own config does not stop at it."""
    pairs = [(f"{i}+1", str(i + 1)) for i in range(8)] * 5
    records = [{"messages": conversation(("user", a), ("assistant", b))} for a, b in pairs]
    rows = [labelled(f"[user]\n{a}$\n[assistant]\n«{b}$»\n") for a, b in pairs]
    path = template("marked turns")
    run = yoke.train(llama, records, chat_template_path=path, **zoo.SETTINGS)
    zoo.assert_follows(run, zoo.load(llama, "sft"), rows, zoo.load(run.folder, "sft"))
    assert read_json(run.folder / "generation_config.json")["eos_token_id"] == [1, EOS]

    tuned = yoke.train(run.folder, records, learning_rate=1e-2, max_steps=200).folder
    assert yoke("generate", model_name_or_path=tuned, prompt="3+1").stdout == "4\n"
    assert yoke("generate", model_name_or_path=tuned, prompt="3+1", chat=False).stdout.startswith(
        "3+1"
    )
    assert [line["prediction"] for line in yoke.predict(tuned, records[:8])] == [
        b for _, b in pairs[:8]
    ]
    prompt = torch.tensor([labelled("[user]\n5+1$\n[assistant]\n")["input_ids"]])
    answer = zoo.load(tuned, "sft").generate(
        prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=9
    )
    assert TOKENIZER.decode(answer[0, prompt.shape[1] :]) == f"6{END}"


def test_rows_without_a_reply(yoke, llama, template):
    options = {"chat_template_path": template("marked turns"), "max_length": 30, "max_steps": 1}
    unanswered, long = {"messages": CHATS[0][:1]}, {"messages": CHATS[1]}
    run = yoke.train(llama, [{"messages": CHATS[0]}, unanswered, long], **options)
    assert "sft; rows cut short 1, rows with no label 2" in run.stderr
    assert (
        "rows with no label 1"
        in yoke.train(llama, [{"prompt": "ab", "completion": "c"}, {"prompt": "ab"}]).stderr
    )

    def error(record, **changes):
        return yoke.error(
            "train",
            model_name_or_path=llama,
            train_file=yoke.file_for([record]),
            **options | changes,
        )

    assert 'the role "assistant"' in error(unanswered)
    assert "raise --max_seq_length" in error(long)
    assert "no chat template" in error(long, chat_template_path=None)
    assert "turns must alternate" in error(
        {"messages": CHATS[0][::-1]}, chat_template_path=template("instructions")
    )

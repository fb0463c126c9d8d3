"""Models from the Hub: their losses and outputs, and their fine-tuned copies in `transformers`."""

import shutil

import pytest
import torch
import zoo
from chats import conversation
from pytest import approx
from support import HUB, QUICK_MODELS, hub_model, slow_but
from transformers import AutoTokenizer

import yoke as yk

TEXTS = [
    "Angela Merkel met Tim Cook in Paris on Monday.",
    "Die Straße ist naß 👍🏽, но это не 日本語。",
    "def f(x):\n\treturn  x ** 2",
]
PROMPTS = ["translate English to German: The house is wonderful.", "summarize: " + TEXTS[0] * 12]


def check_tuning(yoke, name, task, records, rows, **options):
    """One step, with the oracle's loss and gradient norm. The copy's loss is the oracle's too."""
    model = zoo.CLASSES[task].from_pretrained(name, dtype=torch.float32)
    run = yoke.train(
        name,
        records,
        dropout=0,
        max_steps=1,
        learning_rate=1e-6,
        validation_file=yoke.file_for(records),
        **options,
    )
    assert "lacks" not in run.stderr
    (loss := zoo.loss_of(model.eval(), rows)).backward()
    norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1).item()
    model.zero_grad()
    assert run.logged("loss") == approx([loss.item()], rel=1e-4)
    assert run.logged("grad_norm") == approx([norm], rel=1e-2)
    assert run.logged("eval_loss") == approx(
        [zoo.score(zoo.load(run.folder, task), rows)], rel=1e-4
    )
    assert run.logged("eval_loss")[0] < run.logged("loss")[0]
    shutil.rmtree(run.folder)
    return model


@pytest.mark.parametrize(
    "short_name",
    slow_but(
        QUICK_MODELS,
        ["bert", "multilingual-bert", "distilbert", "roberta", "xlm-roberta", "modernbert"],
    ),
)
def test_encoders(yoke, short_name):
    tokenizer, rows = AutoTokenizer.from_pretrained(HUB[short_name]), []
    for ids in tokenizer(TEXTS).input_ids:
        masked = [tokenizer.mask_token_id if i % 4 == 2 else token for i, token in enumerate(ids)]
        rows.append(
            {
                "input_ids": masked,
                "labels": [a if a != b else -100 for a, b in zip(ids, masked, strict=True)],
            }
        )
    check_tuning(yoke, HUB[short_name], "mlm", rows, rows)


@pytest.mark.slow
@pytest.mark.parametrize("short_name", ["modernbert", "mpnet"])
def test_a_new_classifier_on_an_encoder(yoke, short_name):
    """The long text passes ModernBERT's window, and MPNet's last bucket."""
    name, texts = HUB[short_name], [*TEXTS, " ".join([TEXTS[0]] * 14)]
    batch = AutoTokenizer.from_pretrained(name)(texts, padding=True, return_tensors="pt")
    assert (
        yk.AutoTokenizer.from_pretrained(name)(texts, padding=True)["input_ids"]
        == batch.input_ids.tolist()
    )

    models = yk.AutoModelForSequenceClassification, zoo.CLASSES["classification"]
    with torch.no_grad():
        found, wanted = (
            kind.from_pretrained(name)(**batch, output_hidden_states=True).hidden_states[-1]
            for kind in models
        )
    shown = batch.attention_mask.bool()
    assert ((found - wanted).norm(dim=-1) < 1e-4 * wanted.norm(dim=-1))[shown].all()

    records = [{"text": text, "label": "ab"[i % 2]} for i, text in enumerate(texts)]
    run = yoke.train(name, records, max_steps=1, validation_file=yoke.file_for(records))
    with torch.no_grad():
        loss = zoo.load(run.folder, "classification")(**batch, labels=torch.tensor([0, 1] * 2)).loss
    assert run.logged("eval_loss") == approx([loss.item()], rel=1e-4)
    shutil.rmtree(run.folder)


@pytest.mark.parametrize("short_name", slow_but(QUICK_MODELS, ["t5", "flan-t5"]))
def test_t5(yoke, short_name):
    name = HUB[short_name]
    tokenizer = AutoTokenizer.from_pretrained(name)
    targets = [TEXTS[0], "Die Straße ist naß."]  # T5 has tokens for all their characters
    records = [{"source": a, "target": b} for a, b in zip(PROMPTS, targets, strict=True)]
    rows = [dict(tokenizer(r["source"], text_target=r["target"])) for r in records]
    model = check_tuning(yoke, name, "seq2seq", records, rows)
    for beams in (1, 4):
        inputs = tokenizer(PROMPTS, padding=True, return_tensors="pt")
        ids = model.generate(**inputs, max_new_tokens=12, num_beams=beams)
        lines = yoke.predict(name, records, max_new_tokens=12, num_beams=beams)
        assert [line["prediction"] for line in lines] == tokenizer.batch_decode(
            ids, skip_special_tokens=True
        )
    assert yoke.evaluate(name, records, fp16=True)["eval_loss"] == approx(
        zoo.score(model, rows), rel=3e-3
    )


@pytest.mark.slow
def test_named_entities(yoke):
    words = TEXTS[0].split()
    tags = ["B-PER", "I-PER", "O", "B-PER", "I-PER", "O", "B-LOC", "O", "O"]
    records = [{"tokens": words, "ner_tags": tags}]
    assert yoke.predict(HUB["ner"], records)[0]["prediction"] == tags

    # Wrong labels, so that the loss is large enough to compare.
    wrong = {"tokens": words, "ner_tags": ["B-PER"] * len(words)}
    batch = AutoTokenizer.from_pretrained(HUB["ner"])(words, is_split_into_words=True)
    firsts = [batch.word_ids().index(word) for word in range(len(words))]
    row = {
        "input_ids": batch.input_ids,
        "labels": [3 if i in firsts else -100 for i in range(len(batch.input_ids))],
    }
    assert (
        check_tuning(yoke, HUB["ner"], "token-classification", [wrong], [row]).config.id2label[3]
        == "B-PER"
    )


@pytest.mark.slow
def test_pythia(yoke):
    name = hub_model("pythia")
    tokenizer = AutoTokenizer.from_pretrained(name)
    rows = [{"input_ids": ids, "labels": ids} for ids in tokenizer(TEXTS).input_ids]
    model = check_tuning(yoke, name, "clm", rows, rows)
    ids = model.generate(**tokenizer(TEXTS[0], return_tensors="pt"), max_new_tokens=20)
    found = yoke("generate", model_name_or_path=name, prompt=TEXTS[0], max_new_tokens=20).stdout
    assert found == tokenizer.decode(ids[0], skip_special_tokens=True) + "\n"


def test_a_chat_model(yoke):
    name = hub_model("smollm2")
    tokenizer = AutoTokenizer.from_pretrained(name)
    messages = conversation(("user", "What is the capital of France?"), ("assistant", TEXTS[1]))
    prompt = tokenizer.apply_chat_template(messages[:1], add_generation_prompt=True).input_ids
    ids = tokenizer.apply_chat_template(messages).input_ids
    labels = [-100] * len(prompt) + ids[len(prompt) : -1] + [-100]
    assert labels[-2] == tokenizer.eos_token_id == tokenizer.pad_token_id
    model = check_tuning(
        yoke, name, "sft", [{"messages": messages}], [{"input_ids": ids, "labels": labels}]
    )

    answer = model.generate(
        torch.tensor([prompt]), attention_mask=torch.ones(1, len(prompt)), max_new_tokens=20
    )
    found = yoke(
        "generate", model_name_or_path=name, prompt=messages[0]["content"], max_new_tokens=20
    ).stdout
    assert found == tokenizer.decode(answer[0, len(prompt) :], skip_special_tokens=True) + "\n"

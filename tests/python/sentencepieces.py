"""Small SentencePiece models, and the folders of tokenizers that are made of them."""

import functools
import io
import json

import sentencepiece
from support import FORTUNES

ENGLISH, GERMAN = "literature", "de/sprichworte"
M2M100_LANGUAGES = (
    "af am ar ast az ba be bg bn br bs ca ceb cs cy da de el en es et fa ff fi fr fy ga gd gl gu "
    "ha he hi hr ht hu hy id ig ilo is it ja jv ka kk km kn ko lb lg ln lo lt lv mg mk ml mn mr ms "
    "my ne nl no ns oc or pa pl ps pt ro ru sd si sk sl so sq sr ss su sv sw ta th tl tn tr uk ur "
    "uz vi wo xh yi yo zh zu"
)
NLLB_LANGUAGES = ["deu_Latn", "eng_Latn", "fra_Latn", "rus_Cyrl"]

# How Llama's and Gemma's models were trained.
VERBATIM = {
    "model_type": "bpe",
    "byte_fallback": True,
    "normalization_rule_name": "identity",
    "remove_extra_whitespaces": False,
    "allow_whitespace_only_pieces": True,
    "split_digits": True,
    "vocab_size": 700,
}


@functools.cache
def train(*names, **settings):
    """The bytes of a model file, learned from the fortune files of these names."""
    texts = [(FORTUNES / name).read_text()[:12000] for name in names or (ENGLISH, GERMAN)]
    lines = [line.expandtabs(4) for text in texts for line in text.splitlines()]
    model = io.BytesIO()
    settings = {k: list(v) if isinstance(v, tuple) else v for k, v in settings.items()}
    settings = {"vocab_size": 300, "minloglevel": 2, "num_threads": 1} | settings
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines), model_writer=model, **settings
    )
    return model.getvalue()


def pieces(model):
    processor = sentencepiece.SentencePieceProcessor(model_proto=model)
    return [processor.id_to_piece(i) for i in range(len(processor))]


def write(folder, files):
    """Each file is bytes, or a value to write as JSON."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        (folder / name).unlink(missing_ok=True)  # overwriting would wait for the disk
        (folder / name).write_bytes(data)
    return folder


def numbered(*tokens):
    return {token: i for i, token in enumerate(dict.fromkeys(tokens))}


def marian(folder, config=(), **settings):
    """As in the OPUS models: </s> is 0, <unk> is 1, and <pad> is the last."""
    source, target = train(ENGLISH, **settings), train(GERMAN, **settings)
    own = [sorted(set(pieces(model)) - {"<s>"}) for model in (source, target)]
    config = {"tokenizer_class": "MarianTokenizer", "source_lang": "en"} | dict(config)
    files = {"source.spm": source, "target.spm": target, "tokenizer_config.json": config}
    if config.get("separate_vocabs"):
        files["target_vocab.json"] = numbered("</s>", "<unk>", "<pad>", *own[1])
        files["vocab.json"] = numbered("</s>", "<unk>", "<pad>", *own[0])
    else:
        files["vocab.json"] = numbered(
            "</s>", "<unk>", ">>de<<", ">>fr<<", "日本語", *own[0], *own[1], "<pad>"
        )
    return write(folder, files)


def m2m100(folder, config=(), **settings):
    """As in facebook/m2m100_418M: the vocabulary is in its own order, and lacks a few pieces."""
    model = train(**{"model_type": "bpe"} | settings)
    languages = [f"__{code}__" for code in M2M100_LANGUAGES.split()]
    files = {
        "sentencepiece.bpe.model": model,
        "vocab.json": numbered("<s>", "<pad>", "</s>", "<unk>", *sorted(pieces(model)[:-3])),
        "tokenizer_config.json": {"tokenizer_class": "M2M100Tokenizer"} | dict(config),
        "special_tokens_map.json": {"additional_special_tokens": languages},
    }
    return write(folder, files)


def nllb(folder, config=()):
    usual = {"tokenizer_class": "NllbTokenizer", "additional_special_tokens": NLLB_LANGUAGES}
    files = {
        "sentencepiece.bpe.model": train(model_type="bpe"),
        "tokenizer_config.json": usual | dict(config),
    }
    return write(folder, files)

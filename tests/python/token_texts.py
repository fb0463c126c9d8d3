"""Awkward texts for tokenizers, and comparing pairs, words and offsets on them."""

import itertools
import random
from pathlib import Path

from support import FORTUNES
from tokenizing import CODE_POINTS, SPACES, mixtures

PROSE = "The quick unaffable Straße İstanbul naïve café e\u0301 ΟΔΟΣ привет 日本語 한국어 مرحبا"
ODDITIES = "हिन्दी ไทย ｆｕｌｌ ﬁne ½ 2024 3.14 don't I'M x_1 f(x)={a:[1]}; // ## ##ing ▁ 𝔘"
WORDS = [
    *PROSE.split(),
    *ODDITIES.split(),
    *["👩\u200d👩\u200d👧", "🇩🇪", "👍🏽", "❤\ufe0f", "\0", "\ufffd", "\r\n", " .", " n't"],
]
MARKERS = ["[MASK]", "[SEP]", "<mask>", "<s>", "</s>", "<unk>", "<extra_id_3>", "<|im_end|>"]
TEXTS = [
    *mixtures([*WORDS, *SPACES, *" " * 30, *MARKERS], 600),
    *mixtures(CODE_POINTS[:0x500] * 40 + CODE_POINTS[:0x20000], 300),
    Path(__file__).read_text(),
    "a" * 101,
    "ab" * 3000,
]
SENTENCES = [" ".join(random.Random(i).choices(WORDS[:14], k=i % 9 + 1)) for i in range(60)]


def prose():
    return [(FORTUNES / name).read_text()[:30000] for name in ("literature", "de/sprichworte")]


def assert_same_tokens(ours, oracle, sides, max_length=0, offsets=True):
    split = isinstance(sides[0], list)
    wanted = oracle(
        *sides, is_split_into_words=split, truncation=max_length > 0, max_length=max_length or None
    ).encodings[0]
    tokens = ours.tokens(*sides, max_length=max_length)
    assert [t.id for t in tokens] == wanted.ids, sides
    assert [t.type for t in tokens] == wanted.type_ids, sides
    assert [None if t.word < 0 else t.word for t in tokens] == wanted.word_ids, sides
    for token, span in zip(tokens, wanted.offsets, strict=True):
        if token.sequence >= 0 and offsets:
            text = (sides[token.sequence][token.word] if split else sides[token.sequence]).encode()
            found = tuple(len(text[:at].decode()) for at in (token.start, token.end))
            # `tokenizers` leaves a combining accent out of its letter's span.
            assert found == span or "\u0301" in text.decode(), (sides, token.id)


def assert_same_pairs(ours, oracle):
    for i, (first, second) in enumerate(itertools.pairwise(SENTENCES)):
        assert_same_tokens(ours, oracle, [first], max_length=i % 3 * 5)
        assert_same_tokens(ours, oracle, [first, second], max_length=i % 4 and 6 + i % 13)
        assert_same_tokens(ours, oracle, [first.split(), second.split()])

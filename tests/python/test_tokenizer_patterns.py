"""Regular expressions in tokenizer.json, which `tokenizers` reads in Oniguruma's Ruby syntax."""

import json
import random

import pytest
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers
from tokenizing import CODE_POINTS, SPACES, mixtures

BEHAVIORS = ["isolated", "removed", "merged_with_previous", "merged_with_next", "contiguous"]
PARTS = [*"aaabbfAB112  \n\r\t_-.{},]²ſ漢、é\u0301\u180e\u200d", "1234567", "a{,}", "\r\n"]
TEXTS = mixtures(PARTS, 40)
KNOWN = r"""
    \p{N}{1,3}+  \h+  \H  a{,3}  \d{,3}b  a{,}  a{2}?b  a{1,2}?  1{2,1}1  a++a  a{1}{2}  a{  \v
    (?m).+  .+  ^.  .$  \Z  \z  \A.  \R  \N+  \O  \b  \B  a*|b  a(?i)b|f  (?i:'s|a)  (?i)\p{Ll}
    (?x)a#c  a(?#c)+  (?<name>a)b  (a|b)\1  []a]  [^]a]  [a-]  [a-b-f]  [a[0-9]]  [^a[^b]]  [\b]
    [\w&&[^a\d]]+  [^\S\n]+  [^\W\d]+  [a&&]  \x41\x{42}  \012  (?<=a|bb)1  \p{^L}  \P{^L}
    \-\.\]  \u0041
"""
SETS = r"""
    \w [\w] \W [\W] \s [\S] \d [\D] \h \p{Han} \p{Latin} \P{Greek} \p{Word} \p{Punct} \p{letter}
    \p{Lu} \p{White_Space} (?i)[a-z] [[:^alpha:]] [[:alnum:]] [[:ascii:]] [[:blank:]] [[:cntrl:]]
    [[:digit:]] [[:graph:]] [[:lower:]] [[:print:]] [[:punct:]] [[:space:]] [[:upper:]] [[:word:]]
"""
ATOMS = r"a b A 1 \x20 . \n \d \D \s \S \w \W \h \H \R \p{L} \p{N} \P{L} \p{Han} \p{Lu}"
CLASS_ITEMS = r"a b-f A-Z 1 \d \D \s \S \w \W \h \p{L} \P{N} \n \- [:alpha:] [:^digit:] 漢"


@pytest.fixture
def compare(load, tmp_path):
    """Checks the pieces that a pattern cuts texts into, or with no behavior, what it replaces."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    vocabulary = {token: i for i, token in enumerate(alphabet + [f"##{c}" for c in alphabet])}
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    oracle = Tokenizer(models.WordPiece(vocabulary, unk_token="!", max_input_chars_per_word=200))
    config = {"tokenizer_class": "PreTrainedTokenizerFast"}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))

    def check(pattern, texts, behavior="isolated", invert=False):
        regex = Regex(pattern)
        steps = [pre_tokenizers.Split(regex, behavior, invert)] if behavior else []
        oracle.normalizer = None if behavior else normalizers.Replace(regex, "=")
        oracle.pre_tokenizer = pre_tokenizers.Sequence([*steps, as_bytes])
        oracle.save(str(tmp_path / "tokenizer.json"), pretty=False)
        ours = load(tmp_path)
        # `tokenizers` panics on the offsets of what replaces an empty match at the start.
        replace, oracle.normalizer = oracle.normalizer, None
        for text in texts:
            wanted = oracle.encode(replace.normalize_str(text) if replace else text).ids
            assert ours.encode(text) == wanted, (pattern, behavior, text[:50])

    return check


def test_where_the_two_syntaxes_differ(compare):
    for pattern in [*KNOWN.split(), "(?x) a + # more\n b"]:
        compare(pattern, TEXTS)
        compare(pattern, TEXTS, behavior=None)


def test_sets_have_the_same_members(compare):
    """In blocks that no recent version of Unicode has changed."""
    text = "".join(
        [
            *CODE_POINTS[:0x360],
            *CODE_POINTS[0x370:0x530],
            *SPACES,
            *"\u200c\u200dⅣⒶK、。々あ漢\ue000",
        ]
    )
    for pattern in SETS.split():
        compare(pattern, [text[at : at + 50] for at in range(0, len(text), 50)], "removed")


def test_a_group_that_repeats_very_often(compare):
    compare(r"\p{N}{1,3}+", ["a" + "1" * 100_000 + "b"])


def random_class(rng, depth):
    items = CLASS_ITEMS.split()
    parts = [
        random_class(rng, depth - 1) if depth and rng.random() < 0.2 else rng.choice(items)
        for _ in range(rng.randint(1, 3))
    ]
    return "[" + rng.choice(["", "^"]) + rng.choice(["", "", "", "&&"]).join(parts) + "]"


def random_pattern(rng, depth=2):
    """Each repeated part takes a character: the engines end a loop of empty matches differently."""
    needed = ["", "", "", "+", "+?", "++", "{2}", "{1,3}", "{1,3}+", "{1,2}?", "{2,}", "{2,1}"]
    optional = ["?", "*", "??", "*?", "?+", "*+", "{,2}", "{,2}?", "{2}?"]

    def atom():
        chance = rng.random()
        if depth and chance < 0.2:
            opening = rng.choice(["(", "(?:", "(?>", "(?m:", "(?:(?m)"])
            return opening + random_pattern(rng, depth - 1) + ")"
        return random_class(rng, 1) if chance < 0.4 else rng.choice(ATOMS.split())

    def extra():
        anchors = ["^", "$", r"\b", r"\B", r"\A", r"\Z", r"(?!\S)", r"(?<=\w)", "(?=a)", "(?i:a)"]
        return rng.choice(anchors) if rng.random() < 0.3 else atom() + rng.choice(optional)

    def sequence():
        parts = [extra() for _ in range(rng.randint(0, 2))]
        if depth < 2 or not parts or rng.random() < 0.7:
            parts.insert(rng.randint(0, len(parts)), atom() + rng.choice(needed))
        return "".join(parts)

    return "|".join(sequence() for _ in range(rng.randint(1, 2)))


def test_random_patterns(compare):
    rng = random.Random(0)
    for _ in range(250):
        compare(random_pattern(rng), TEXTS, rng.choice([*BEHAVIORS, None]), rng.random() < 0.3)


@pytest.mark.parametrize(
    ("pattern", "words"),
    [
        (r"a\Kb", "this escape"),
        (r"\Qa\E", "this escape"),
        (r"\xc3\xa4", "a single byte"),
        ("(?~a)", "this kind of group"),
        ("(?i)ss", "ligature"),
        ("(?i:ß)", "ligature"),
        (r"(?i)[\p{Lu}]", "a class of one case"),
        ("(" * 60 + "a" + ")" * 60, "deep nesting"),
    ],
)
def test_what_pcre2_cannot_say_is_refused(compare, pattern, words):
    with pytest.raises(AssertionError, match=f"{words}.* is not supported, at byte"):
        compare(pattern, [])

"""The names that `transformers` has for tokenizers. One class serves all but the translators."""

from yoke._native.registry import TOKENIZER_CLASSES
from yoke._text.tokenizer import PreTrainedTokenizerFast
from yoke._text.translation import TRANSLATORS

_NAMES = {
    name for known in TOKENIZER_CLASSES.values() for name in (known.name, known.alias) if name
}
_NAMES |= {name + "Fast" for name in _NAMES if name.endswith("Tokenizer")}

CLASSES = {
    name: TRANSLATORS.get(name.removesuffix("Fast"), PreTrainedTokenizerFast)
    for name in ["AutoTokenizer", "PreTrainedTokenizer", *sorted(_NAMES)]
}

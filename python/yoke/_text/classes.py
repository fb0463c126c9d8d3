"""The names that `transformers` has for tokenizers. One class serves them all."""

from yoke._native.registry import TOKENIZER_CLASSES
from yoke._text.tokenizer import PreTrainedTokenizerFast

_NAMES = {
    name for known in TOKENIZER_CLASSES.values() for name in (known.name, known.alias) if name
}
_NAMES |= {name + "Fast" for name in _NAMES if name.endswith("Tokenizer")}

CLASSES = dict.fromkeys(
    ["AutoTokenizer", "PreTrainedTokenizer", *sorted(_NAMES)], PreTrainedTokenizerFast
)

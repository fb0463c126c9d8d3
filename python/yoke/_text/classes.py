"""The names that `transformers` has for tokenizers. One class serves them all."""

from yoke._native.registry import FAMILIES, TOKENIZER_CLASSES
from yoke._text.tokenizer import PreTrainedTokenizerFast

_NAMES = {name.removesuffix("Fast") for name in TOKENIZER_CLASSES}
# Some families have a second name for another's class, as MT5Tokenizer is for T5Tokenizer.
_NAMES |= {family.config_class.replace("Config", "Tokenizer") for family in FAMILIES.values()}

CLASSES = dict.fromkeys(
    ["AutoTokenizer", *(name + ending for name in sorted(_NAMES) for ending in ("", "Fast"))],
    PreTrainedTokenizerFast,
)

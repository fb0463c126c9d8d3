"""The tokenizers that know languages. Scripts tell them from the others with `isinstance`."""

from ctypes import byref, c_int32

from yoke._native.library import lib
from yoke._text.tokenizer import PreTrainedTokenizerFast


class MarianTokenizer(PreTrainedTokenizerFast):
    _own_settings = ("source_lang", "target_lang")

    @property
    def supported_language_codes(self) -> list[str]:
        """A text that starts with one, such as ">>fr<<", is translated into that language."""
        return list(self._languages)


class _MultilingualTokenizer(PreTrainedTokenizerFast):
    """It marks each text with the token of `src_lang`, and each target with that of `tgt_lang`."""

    _own_settings = ("src_lang", "tgt_lang")

    @property
    def lang_code_to_id(self) -> dict[str, int]:
        return dict(self._languages)

    def get_lang_id(self, lang: str) -> int:
        found = c_int32()
        lib.yoke_tokenizer_language_id(self._native, lang, byref(found))
        return found.value

    def get_lang_token(self, lang: str) -> str:
        return str(self.convert_ids_to_tokens(self.get_lang_id(lang)))

    def set_src_lang_special_tokens(self, src_lang: str) -> None:
        self.src_lang = src_lang


class M2M100Tokenizer(_MultilingualTokenizer):
    @property
    def lang_code_to_token(self) -> dict[str, str]:
        return {code: self.get_lang_token(code) for code in self._languages}

    @property
    def lang_token_to_id(self) -> dict[str, int]:
        return {self.get_lang_token(code): number for code, number in self._languages.items()}


class NllbTokenizer(_MultilingualTokenizer):
    pass


TRANSLATORS: dict[str, type[PreTrainedTokenizerFast]] = {
    each.__name__: each for each in (MarianTokenizer, M2M100Tokenizer, NllbTokenizer)
}
PreTrainedTokenizerFast.subclasses.update(TRANSLATORS)

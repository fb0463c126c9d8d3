"""A tokenizer's files: loading, saving and changing them, and its tokens by text and id."""

import ctypes
import json
import os
import tempfile
from collections.abc import Iterable
from ctypes import byref
from pathlib import Path
from typing import Any, ClassVar, NoReturn, Protocol, TypeVar

import numpy as np

from yoke._arrays import Array, to_list
from yoke._errors import UnsupportedError
from yoke._native.handles import Handle
from yoke._native.hub_options import native_options, take_hub_options
from yoke._native.library import ask_json, lib, take_bytes
from yoke._native.registry import TOKENIZER_CLASSES, TokenizerClass
from yoke._native.structs import EncodeRequest, Text, Token
from yoke._ranks.world import warn

V = TypeVar("V", bound="Vocabulary")

ROLES = tuple(f"{role}_token" for role in ("bos", "eos", "unk", "sep", "pad", "cls", "mask"))
_EXTRA = "additional_special_tokens"
_SETTINGS = {"model_max_length", "padding_side", "truncation_side", "model_input_names"}
_SETTINGS |= {"clean_up_tokenization_spaces", "split_special_tokens"}
_ENDS = {"add_bos_token": "bos_token_id", "add_eos_token": "eos_token_id"}
_ONLY_AT_LOAD = {"add_prefix_space", "legacy", "extra_special_tokens", *_ENDS}
_ONLY_AT_LOAD |= {"split_by_punct", "trim_offsets", "legacy_behaviour", "fix_mistral_regex"}
_LANGUAGES = ("src_lang", "tgt_lang", "source_lang", "target_lang")
_ONLY_FOR_BERT = ("do_lower_case", "strip_accents", "tokenize_chinese_chars")
_TOKEN = np.dtype(Token)
_TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
NO_LIMIT = int(1e30)


class Saveable(Protocol):
    """A tokenizer of yoke's, or of `transformers`."""

    def save_pretrained(self, save_directory: "str | os.PathLike[str]", /) -> object: ...


def load_native(name: str, options: dict[str, Any]) -> Handle:
    return Handle(lib.yoke_tokenizer_free, lib.yoke_tokenizer_load, name, native_options(options))


def encode_tokens(native: Handle, request: EncodeRequest, is_target: bool = False) -> Array:
    """A record for each token, with the fields of yoke_token."""
    tokens, count = ctypes.c_void_p(), ctypes.c_size_t()
    encode = lib.yoke_tokenizer_encode_target if is_target else lib.yoke_tokenizer_encode
    encode(native, byref(request), None, byref(tokens), byref(count))
    return np.frombuffer(take_bytes(tokens, count.value * _TOKEN.itemsize), _TOKEN)


def _added_token(token: object, is_special: bool) -> dict[str, object]:
    """`token` is a text, or an `AddedToken` of `tokenizers`, whose flags hold."""
    usual = {"content": str(token), "special": is_special, "normalized": not is_special}
    own = {name: getattr(token, name) for name in _TOKEN_FLAGS if not isinstance(token, str)}
    return usual | own | ({"special": True} if is_special else {})


def _ids_around_a_text(native: Handle) -> list[int]:
    request = EncodeRequest(first=ctypes.pointer(Text(data=b"", size=0)), add_special_tokens=True)
    return list(encode_tokens(native, request)["id"])


def _load_saved(folder: str, ends: dict[str, bool]) -> Handle:
    """GPT-NeoX's class does not read `add_bos_token` and `add_eos_token` back from its files."""
    native = load_native(folder, {})
    if not any(ends.values()) or _ids_around_a_text(native):
        return native
    changes = json.dumps({"config": ends})
    return Handle(lib.yoke_tokenizer_free, lib.yoke_tokenizer_derive, native, changes)


class Vocabulary:
    """Special tokens and settings are attributes, which a script may set."""

    # As in `transformers` 5, these are what the script has set, whatever the files add.
    add_bos_token = add_eos_token = False

    subclasses: ClassVar[dict[str, type["Vocabulary"]]] = {}
    """The classes of `transformers` that have members of their own, by name."""
    _own_settings: ClassVar[tuple[str, ...]] = ()

    def __init__(self, native: Handle, name_or_path: str = "") -> None:
        self.name_or_path = name_or_path
        self._take(native)

    def _take(self, native: Handle) -> None:
        facts = ask_json(lib.yoke_tokenizer_describe, native)
        self._native, self._config = native, facts["config"]
        self._vocab_size, self._template = facts["vocab_size"], facts["chat_template"]
        self._special: dict[str, str] = facts["special_tokens"]
        self._languages: dict[str, int] = facts["languages"] or {}
        self._added = {token["content"]: token for token in facts["added_tokens"] or ()}
        self._added_by_id = {token["id"]: text for text, token in self._added.items()}
        self._files: dict[str, bytes] | None = None
        self._other_decoder: Handle | None = None

    def _derive(self, **changes: Any) -> Handle:
        text = json.dumps(changes)
        return Handle(lib.yoke_tokenizer_free, lib.yoke_tokenizer_derive, self._native, text)

    def _change(self, **changes: Any) -> None:
        self._take(self._derive(**changes))

    def _decoder(self, cleans_up: bool | None) -> Handle:
        if cleans_up is None or cleans_up == self.clean_up_tokenization_spaces:
            return self._native
        if self._other_decoder is None:
            self._other_decoder = self._derive(config={"clean_up_tokenization_spaces": cleans_up})
        return self._other_decoder

    @property
    def native(self) -> Handle:
        return self._native

    @classmethod
    def from_pretrained(
        cls: type[V], pretrained_model_name_or_path: "str | os.PathLike[str]", **settings: Any
    ) -> V:
        name = os.fspath(pretrained_model_name_or_path)
        tokenizer = cls(load_native(name, take_hub_options(settings)), name)
        own_class = cls.subclasses.get(tokenizer._class.name, cls)
        if issubclass(own_class, cls):
            tokenizer.__class__ = own_class
        if "max_len" in settings:
            settings["model_max_length"] = settings.pop("max_len")
        if "chat_template" in settings:
            tokenizer.chat_template = settings.pop("chat_template")
        for key in list(settings):
            if key not in (
                *ROLES,
                _EXTRA,
                *_SETTINGS,
                *_ONLY_AT_LOAD,
                *_ONLY_FOR_BERT,
                *_LANGUAGES,
            ):
                raise TypeError(f"the tokenizer has no setting {key!r}; remove it")
            if (key in _ONLY_FOR_BERT and not tokenizer._class.has_bert_settings) or (
                key in _LANGUAGES and key not in tokenizer._own_settings
            ):
                warn(f"{key} has no effect on this tokenizer, here or in `transformers`")
                del settings[key]
        if settings:
            tokenizer._change(config=settings)
        ends = {key: bool(settings[key]) for key in settings.keys() & _ENDS}
        if ends:
            tokenizer._check_ends(ends)
            vars(tokenizer).update(ends)
        return tokenizer

    def save_pretrained(self, save_directory: "str | os.PathLike[str]") -> None:
        lib.yoke_tokenizer_save(self._native, save_directory)

    def __getstate__(self) -> dict[str, Any]:
        if self._files is None:
            with tempfile.TemporaryDirectory() as folder:
                self.save_pretrained(folder)
                paths = sorted(path for path in Path(folder).rglob("*") if path.is_file())
                self._files = {str(path.relative_to(folder)): path.read_bytes() for path in paths}
        own = {key: value for key, value in vars(self).items() if not key.startswith("_")}
        return own | {"_files": self._files}

    def __setstate__(self, state: dict[str, Any]) -> None:
        with tempfile.TemporaryDirectory() as folder:
            for name, data in state["_files"].items():
                Path(folder, name).parent.mkdir(exist_ok=True)
                Path(folder, name).write_bytes(data)
            self._take(_load_saved(folder, {key: bool(state.get(key)) for key in _ENDS}))
        vars(self).update(state)

    @property
    def _class(self) -> TokenizerClass:
        return TOKENIZER_CLASSES[self._config["tokenizer_class"]]

    def __getattr__(self, name: str) -> Any:
        if name.removesuffix("_id") in ROLES:
            token = self._config.get(name.removesuffix("_id"))
            return token if token is None or name in ROLES else self.convert_tokens_to_ids(token)
        own_token = vars(self).get("_special", {}).get(name.removesuffix("_id"))
        if own_token:  # in a role of the model's own, such as `image_token`
            return self.convert_tokens_to_ids(own_token) if name.endswith("_id") else own_token
        if name in self._own_settings:
            return self._config.get(name)
        if name not in (*_SETTINGS, _EXTRA):
            raise AttributeError(f"the tokenizer has no {name!r} in yoke")
        types = ["token_type_ids"] if self._class.gives_token_types else []
        defaults: dict[str, Any] = {
            "model_max_length": NO_LIMIT,
            "padding_side": self._class.padding_side,
            "truncation_side": "right",
            "model_input_names": ["input_ids", *types, "attention_mask"],
            _EXTRA: [],
        }
        value = self._config.get(name)
        value = defaults.get(name, False) if value is None else value
        return int(value) if name == "model_max_length" else value

    def __setattr__(self, name: str, value: object) -> None:
        if name.endswith("_id") and name.removesuffix("_id") in ROLES:
            name, value = name.removesuffix("_id"), self.convert_ids_to_tokens(value)
        if name in _ENDS:
            self._set_ends({key: getattr(self, key) for key in _ENDS} | {name: bool(value)})
        elif name not in (*ROLES, _EXTRA, *_SETTINGS, *self._own_settings):
            super().__setattr__(name, value)
        elif value != getattr(self, name):
            self._change(config={name: value})

    def _refuse_ends(self, ends: dict[str, bool]) -> NoReturn:
        wishes = " and ".join(f"{key}={value}" for key, value in ends.items())
        raise UnsupportedError(
            f"{self._class.name} has its own tokens around a text, and cannot have {wishes}; put "
            "the tokens in the text, and call it with add_special_tokens=False"
        )

    def _check_ends(self, ends: dict[str, bool]) -> None:
        """After loading: the class's own tokens may stand, as long as they meet `ends`."""
        around = _ids_around_a_text(self._native)
        for key, is_wanted in ends.items():
            token = getattr(self, _ENDS[key])
            is_ambiguous = self.bos_token == self.eos_token and not is_wanted
            if token is not None and (token in around) != is_wanted and not is_ambiguous:
                self._refuse_ends(ends)

    def _set_ends(self, ends: dict[str, bool]) -> None:
        changed = self._derive(config=ends)
        wanted = [getattr(self, role) for key, role in _ENDS.items() if ends[key]]
        if _ids_around_a_text(changed) != [token for token in wanted if token is not None]:
            self._refuse_ends(ends)
        self._take(changed)
        vars(self).update(ends)

    @property
    def chat_template(self) -> Any:
        return self._template

    @chat_template.setter
    def chat_template(self, text: str) -> None:
        self._change(chat_template=text)

    @property
    def vocab_size(self) -> int:
        return int(self._vocab_size)

    def __len__(self) -> int:
        return int(lib.yoke_tokenizer_size(self._native))

    @property
    def special_tokens_map(self) -> dict[str, str]:
        return {role: token for role, token in self._special.items() if token}

    @property
    def all_special_tokens(self) -> list[str]:
        return list(dict.fromkeys([*self.special_tokens_map.values(), *getattr(self, _EXTRA)]))

    @property
    def all_special_ids(self) -> list[int]:
        return list(self.convert_tokens_to_ids(self.all_special_tokens))

    def add_tokens(self, new_tokens: str | Iterable[str], special_tokens: bool = False) -> int:
        """Returns how many are new."""
        is_one = isinstance(new_tokens, str) or not isinstance(new_tokens, Iterable)
        tokens = [new_tokens] if is_one else list(new_tokens)
        size = len(self)
        self._change(tokens=[_added_token(token, special_tokens) for token in tokens])
        return len(self) - size

    def add_special_tokens(self, special_tokens_dict: dict[str, Any]) -> int:
        """Returns how many are new."""
        size = len(self)
        config = {_EXTRA if "special" in k else k: v for k, v in special_tokens_dict.items()}
        unknown = config.keys() - {*ROLES, _EXTRA}
        if unknown:
            raise ValueError(
                f"{min(unknown)!r} is no special token; use {', '.join(ROLES)}, {_EXTRA}"
            )
        self._change(config=config)
        return len(self) - size

    def convert_tokens_to_ids(self, tokens: Any) -> Any:
        if not isinstance(tokens, str):
            return None if tokens is None else [self.convert_tokens_to_ids(t) for t in tokens]
        if tokens in self._added:
            return self._added[tokens]["id"]
        data = tokens.encode()
        found = lib.yoke_tokenizer_id(self._native, data, len(data))
        return found if found >= 0 else None if tokens == self.unk_token else self.unk_token_id

    def convert_ids_to_tokens(self, ids: Any, skip_special_tokens: bool = False) -> Any:
        ids = to_list(ids)
        if isinstance(ids, Iterable):
            skipped = set(self.all_special_ids) if skip_special_tokens else ()
            return [self.convert_ids_to_tokens(i) for i in ids if i not in skipped]
        if ids is None or ids in self._added_by_id:
            return self._added_by_id.get(ids)
        data, size = ctypes.c_void_p(), ctypes.c_size_t()
        lib.yoke_tokenizer_token(self._native, ids, ctypes.byref(data), ctypes.byref(size))
        return ctypes.string_at(data, size.value).decode() if data else None

    def get_vocab(self) -> dict[str, int]:
        tokens = self.convert_ids_to_tokens(range(len(self)))
        return {token: i for i, token in enumerate(tokens) if token is not None}

    def get_added_vocab(self) -> dict[str, int]:
        return {text: token["id"] for text, token in self._added.items()}


def is_processor(processing_class: object) -> bool:
    return any(kind.__name__ == "ProcessorMixin" for kind in type(processing_class).__mro__)


def tokenizer_of(processing_class: Any) -> Any:
    """A processor's tokenizer, or else the same object."""
    if is_processor(processing_class):
        return getattr(processing_class, "tokenizer", processing_class)
    return processing_class


def native_tokenizer(tokenizer: Saveable) -> Handle:
    """The tokenizer may be that of `transformers`."""
    if isinstance(tokenizer, Vocabulary):
        return tokenizer.native
    with tempfile.TemporaryDirectory() as folder:
        tokenizer.save_pretrained(folder)
        own = tokenizer_of(tokenizer)
        return _load_saved(folder, {key: bool(getattr(own, key, False)) for key in _ENDS})


def save_tokenizer(tokenizer: Saveable, folder: "str | os.PathLike[str]") -> None:
    """One of `transformers` is saved as yoke's own is, if possible, so that version 4 reads it."""
    try:
        native = native_tokenizer(tokenizer)
    except (ValueError, FileNotFoundError):  # a kind that yoke does not have
        tokenizer.save_pretrained(folder)
    else:
        if is_processor(tokenizer):  # which has files of its own besides
            tokenizer.save_pretrained(folder)
        lib.yoke_tokenizer_save(native, folder)

"""yoke's tokenizer through the public C API, and comparing it with another."""

import copy
import ctypes
import itertools
import json
import random
import weakref
from pathlib import Path

import pytest

ROLES = ["bos", "eos", "unk", "sep", "pad", "cls", "mask", "image"]
CODE_POINTS = [chr(c) for c in range(0x110000) if not 0xD800 <= c < 0xE000]
SPACES = "\t\n\v\f\r\x1c\x1d\x1e\x1f \x85\xa0\u1680\u180e\u2003\u200b\u2028\u2029\u3000\ufeff"


class Text(ctypes.Structure):
    _fields_ = (("data", ctypes.c_char_p), ("size", ctypes.c_size_t))


class Request(ctypes.Structure):
    _fields_ = (
        *[(name, ctypes.POINTER(Text)) for name in ("first", "second")],
        ("is_split_into_words", ctypes.c_bool),
        *[(name, ctypes.c_size_t) for name in ("first_words", "second_words")],
        ("add_special_tokens", ctypes.c_bool),
        ("max_length", ctypes.c_size_t),
    )


class Token(ctypes.Structure):
    _fields_ = (
        *[(name, ctypes.c_int32) for name in ("id", "type", "sequence", "word")],
        *[(name, ctypes.c_size_t) for name in ("start", "end")],
    )


class Yoke:
    """A yoke_tokenizer."""

    def __init__(self, library, source):
        self.library, self.handle = library, ctypes.c_void_p()
        self.check(
            library.yoke_tokenizer_load(ctypes.byref(self.handle), bytes(Path(source)), None)
        )
        weakref.finalize(self, library.yoke_tokenizer_free, self.handle)

    def check(self, status):
        assert status == 0, self.library.yoke_error_last().decode()

    def take(self, out, size):
        result = out[: size.value]
        self.library.yoke_free(out)
        return result

    def encode(self, text, special=True, is_target=False):
        data = text.encode()
        request = Request(ctypes.pointer(Text(data, len(data))), add_special_tokens=special)
        out, size = ctypes.POINTER(ctypes.c_int32)(), ctypes.c_size_t()
        arguments = (ctypes.byref(request), ctypes.byref(out), None, ctypes.byref(size))
        name = "yoke_tokenizer_encode_target" if is_target else "yoke_tokenizer_encode"
        self.check(getattr(self.library, name)(self.handle, *arguments))
        return self.take(out, size)

    def decode(self, ids, skip=False):
        array, count = (ctypes.c_int32 * len(ids))(*ids), ctypes.c_size_t(len(ids))
        out, size = ctypes.POINTER(ctypes.c_char)(), ctypes.c_size_t()
        arguments = (array, count, skip, ctypes.byref(out), ctypes.byref(size))
        self.check(self.library.yoke_tokenizer_decode(self.handle, *arguments))
        return self.take(out, size).decode()

    def tokens(self, *sides, max_length=0):
        """Each side is a text or a list of words."""
        request = Request(add_special_tokens=True, max_length=max_length)
        request.is_split_into_words = isinstance(sides[0], list)
        for name, side in zip(("first", "second"), sides, strict=False):
            words = [word.encode() for word in (side if isinstance(side, list) else [side])]
            setattr(request, name, (Text * len(words))(*[(word, len(word)) for word in words]))
            setattr(request, f"{name}_words", len(words))
        out, size = ctypes.POINTER(Token)(), ctypes.c_size_t()
        arguments = (ctypes.byref(request), None, ctypes.byref(out), ctypes.byref(size))
        self.check(self.library.yoke_tokenizer_encode(self.handle, *arguments))
        tokens = [Token.from_buffer_copy(token) for token in out[: size.value]]
        self.library.yoke_free(out)
        return tokens

    def chat(self, messages, prompt=False):
        out, size = ctypes.POINTER(ctypes.c_char)(), ctypes.c_size_t()
        arguments = (json.dumps(messages).encode(), prompt, ctypes.byref(out), ctypes.byref(size))
        self.check(self.library.yoke_tokenizer_apply_chat_template(self.handle, *arguments))
        text = out[: size.value].decode()
        self.library.yoke_free(out)
        return text

    def with_languages(self, source, target):
        """None if it has no languages."""
        other = copy.copy(self)
        other.handle = ctypes.c_void_p()
        derive = self.library.yoke_tokenizer_derive_languages
        self.check(derive(ctypes.byref(other.handle), self.handle, source, target))
        weakref.finalize(other, self.library.yoke_tokenizer_free, other.handle)
        return other if other.handle else None

    def size(self):
        return self.library.yoke_tokenizer_size(self.handle)

    def special_id(self, role):
        found = self.library.yoke_tokenizer_special_id(self.handle, role.encode())
        return None if found < 0 else found

    def save(self, folder):
        self.check(self.library.yoke_tokenizer_save(self.handle, bytes(folder)))


def assert_same_ids(ours, oracle, texts, special=True):
    batch = oracle(texts, add_special_tokens=special, return_attention_mask=False, verbose=False)
    for text, expected in zip(texts, batch["input_ids"], strict=True):
        if ours.encode(text, special) != expected:
            pytest.fail(f"ids differ for {text[:200]!a}: expected {expected[:50]}")
    return batch["input_ids"]


def assert_same(ours, oracle, texts):
    assert ours.size() == max(oracle.get_vocab().values()) + 1
    for role in ROLES:
        assert ours.special_id(role) == getattr(oracle, f"{role}_token_id", None), role
    assert_same_ids(ours, oracle, texts, special=False)
    for ids, skip in itertools.product(assert_same_ids(ours, oracle, texts), (False, True)):
        assert ours.decode(ids, skip) == oracle.decode(ids, skip_special_tokens=skip)


def mixtures(parts, count, seed=0):
    rng = random.Random(seed)
    return ["".join(rng.choices(parts, k=rng.randrange(12))) for _ in range(count)]

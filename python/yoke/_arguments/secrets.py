"""Keeps access tokens out of what arguments print, log and pickle."""

import argparse
from typing import Any

from yoke._native.hub_options import AccessToken

_VOCABULARY = {f"{role}_token" for role in ("bos", "eos", "pad", "unk", "sep", "cls", "mask")}
_SECRET_ENDINGS = (
    *("_hub_token", "_hf_token", "_auth_token", "_access_token", "_api_token"),
    *("_secret", "_password", "_api_key"),
)


def _is_secret(name: object, text: str) -> bool:
    has_its_name = name == "token" or f"_{name}".lower().endswith(_SECRET_ENDINGS)
    return has_its_name or (may_be_secret(name) and text.startswith("hf_"))


def may_be_secret(name: object) -> bool:
    """Enough to leave it out of a log. A script's `image_token` is too, but pickles keep that."""
    return f"_{name}".lower().endswith(("_token", *_SECRET_ENDINGS)) and name not in _VOCABULARY


def masked(settings: Any) -> Any:
    """For a tracker: with a placeholder for each secret text, at any depth of dicts."""
    if isinstance(settings, argparse.Namespace):
        settings = vars(settings)
    if not isinstance(settings, dict):
        return settings
    return {
        name: f"<{str(name).upper()}>"
        if isinstance(value, str) and may_be_secret(name)
        else masked(value)
        for name, value in settings.items()
    }


def hidden(name: object, value: Any) -> Any:
    """With each secret, at any depth of dicts, as an `AccessToken`. Without one, `value` itself."""
    if isinstance(value, dict):
        safe = {key: hidden(key, item) for key, item in value.items()}
        return value if all(safe[key] is value[key] for key in value) else safe
    return AccessToken(value) if isinstance(value, str) and _is_secret(name, value) else value


def revealed(value: Any) -> Any:
    if isinstance(value, dict):
        plain = {key: revealed(item) for key, item in value.items()}
        return value if all(plain[key] is value[key] for key in value) else plain
    return value.reveal() if isinstance(value, AccessToken) else value

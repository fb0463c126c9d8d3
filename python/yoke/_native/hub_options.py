"""The arguments about the Hub that every `from_pretrained` takes, as options."""

from typing import Any

from yoke._native.handles import Options

_HUB_OPTIONS = {"revision": "model_revision", "cache_dir": "cache_dir", "token": "token"}
_HUB_OPTIONS |= {"use_auth_token": "token", "base_model_name_or_path": "base_model_name_or_path"}

# yoke runs no code from the Hub and has one implementation of each thing, whatever these say.
_WITHOUT_EFFECT = ("trust_remote_code", "use_fast", "use_safetensors", "low_cpu_mem_usage")


class AccessToken:
    """A Hub token, which printing hides and a pickle leaves out."""

    def __init__(self, text: str) -> None:
        self._text = text

    def reveal(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return "<token>"

    def __deepcopy__(self, _: object) -> "AccessToken":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """It is unpickled as None, so whoever loads it uses their own stored token."""
        return type(None), ()


def hide_tokens(arguments: dict[str, Any]) -> dict[str, Any]:
    """A copy of the arguments of a `from_pretrained` that is safe to keep."""
    return {
        name: AccessToken(value)
        if _HUB_OPTIONS.get(name) == "token" and isinstance(value, str)
        else value
        for name, value in arguments.items()
    }


def native_options(options: dict[str, Any]) -> Options:
    token = options.get("token")
    return Options(options | {"token": token.reveal() if isinstance(token, AccessToken) else token})


def take_hub_options(arguments: dict[str, Any]) -> dict[str, Any]:
    """Removes the arguments that every `from_pretrained` has, and returns them as options."""
    for name in _WITHOUT_EFFECT:
        arguments.pop(name, None)
    for name in ("local_files_only", "force_download", "subfolder", "proxies"):
        if arguments.pop(name, None):
            raise ValueError(
                f"yoke has no {name}; remove it, and give a folder or HF_HUB_OFFLINE=1"
            )
    given = [(option, arguments.pop(name, None)) for name, option in _HUB_OPTIONS.items()]
    return hide_tokens({option: value for option, value in given if value is not None})

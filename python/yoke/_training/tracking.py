"""What the callbacks for trackers share."""

from typing import Any

_SECRET = ("token", "secret", "password")


def public_settings(args: Any, model_config: Any) -> dict[str, Any]:
    """The model's config and the arguments, without any secret that a script has put in them."""
    settings = model_config.to_dict() | args.to_dict()
    return {k: v for k, v in settings.items() if k.rpartition("_")[2] not in _SECRET}

"""The files that Trainer's methods write, through the library's staged saves."""

import contextlib
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from yoke._models.weights import Weights
from yoke._native.library import lib
from yoke._native.saving import staged
from yoke._paths import is_same_folder
from yoke._ranks import world
from yoke._text.vocabulary import save_tokenizer
from yoke._training import replaced_models
from yoke._training.arguments import TrainingArguments
from yoke._training.callbacks import TrainerState

Folder = str | os.PathLike[str]

_MODEL_OPTIONS = ("save_safetensors", "max_shard_size", "save_dtype")


def _stamps(folder: str) -> dict[str, tuple[int, int]]:
    found = {path.name: path.stat() for path in Path(folder).glob("[!.]*") if path.is_file()}
    return {name: (stat.st_mtime_ns, stat.st_size) for name, stat in found.items()}


class OutputFiles:
    def __init__(self) -> None:
        self._has_moved_source = False
        self._open_checkpoint: str | None = None

    def save_model(
        self,
        weights: Weights,
        tokenizer: Any,
        args: TrainingArguments,
        folder: Folder | None,
        source: str | None,
    ) -> None:
        """Naming a folder asks to replace the model in it. So does `overwrite_output_dir`, except
        that the model which the run began with, in `source`, is then set aside."""
        is_source = not folder and is_same_folder(source, args.output_dir)
        replaces = bool(folder) or (args.overwrite_output_dir and not is_source)
        folder = folder or args.output_dir
        weights.prepare_to_save(folder, args.save_dtype)
        with (
            replaced_models.bounded(Path(folder), source),
            staged(folder, replaces, is_source and not self._has_moved_source) as staging,
        ):
            weights.write(os.fspath(staging), {n: getattr(args, n) for n in _MODEL_OPTIONS})
            if tokenizer is not None:
                save_tokenizer(tokenizer, staging)
        self._has_moved_source |= is_source
        weights.note_saved(folder)

    def save_state(self, state: TrainerState, args: TrainingArguments) -> None:
        with staged(args.output_dir, args.overwrite_output_dir) as staging:
            state.save_to_json(staging / "trainer_state.json")

    def save_metrics(
        self, split: str, metrics: Mapping[str, Any], combined: bool, args: TrainingArguments
    ) -> None:
        results, path = {split: dict(metrics)}, Path(args.output_dir, "all_results.json")
        if combined or split == "all":
            results["all"] = (json.loads(path.read_text()) if path.exists() else {}) | dict(metrics)
        with staged(args.output_dir, args.overwrite_output_dir) as staging:
            for name, values in results.items():
                text = json.dumps(values, indent=2, sort_keys=True)
                (staging / f"{name}_results.json").write_text(text)

    def is_open_checkpoint(self, folder: Folder | None) -> bool:
        return folder is not None and is_same_folder(self._open_checkpoint, folder)

    @contextlib.contextmanager
    def adding_to_checkpoint(self, folder: str) -> Iterator[None]:
        """Within, a script may add files, and change or delete the checkpoint's own."""
        before, self._open_checkpoint = _stamps(folder), folder
        try:
            yield
        finally:
            self._open_checkpoint = None
            if world.place().process == 0 and not before.items() <= _stamps(folder).items():
                lib.yoke_checkpoint_accept_changes(folder)

"""A model on this process's devices."""

import itertools
import json
from collections.abc import Callable, Sequence
from ctypes import Structure, byref, c_char_p, c_size_t
from typing import Any, TypeVar

import numpy as np

from yoke._arrays import Array
from yoke._models.weights import Tensor, Weights
from yoke._native import messages
from yoke._native.handles import Options, Row, Rows, address
from yoke._native.library import lib
from yoke._native.structs import TokensHandler
from yoke._ranks import world
from yoke._ranks.team import Rank, Relay, Team

T = TypeVar("T")


class GenerateCall(Structure):
    _fields_ = (("arguments", c_char_p), ("padded_length", c_size_t))


class Engine:
    def __init__(
        self, weights: Weights, options: dict[str, Any], is_joint: bool, is_announced: bool = False
    ) -> None:
        """If it `is_joint`, every process of the job makes one, and they train as one."""
        self.weights, self.options, self.is_joint = weights, options, is_joint
        self.fingerprint = weights.fingerprint()
        self.processes = world.place().processes if is_joint else 1
        seed = weights.options["seed"]
        for_load = options | {"seed": world.broadcast(seed) if is_joint else seed}
        if not is_joint:
            for_load["local_rank"] = world.place().local_process
        self.team = Team(options if is_joint else None, self.processes)
        try:
            self.team.run(lambda rank: weights.load(rank.model, for_load, is_announced))
        except BaseException as error:
            self.team.close(error)
            raise
        models = [rank.model for rank in self.team.ranks]
        self.first_replica = int(lib.yoke_model_replica(models[0]))
        self.all_replicas = int(lib.yoke_model_replica_count(models[0]))
        self.replicas = self.all_replicas // self.processes

        self.trainer_options: dict[str, Any] | None = None
        self.learns = False
        """Whether a backward is likely to follow a forward."""
        self.averages = True
        """Whether a backward divides by the share that this process has of the batch."""
        self.sole_replica: int | None = None
        """Takes all the rows, if set."""
        self.is_held = False
        """By a Trainer that is running."""
        self.is_ahead = False
        """Of `weights`."""
        self.has_gradient = False
        self.updates = self.next_place = self.trainers_made = 0
        self.pending: object = None
        self.kept: list[object] = []
        """What its trainer points at."""

    def note_update(self) -> None:
        self.is_ahead, self.has_gradient = True, False
        self.updates += 1
        self.next_place, self.pending = 0, None

    def use_trainer(self, options: dict[str, Any]) -> None:
        """A new one, with no gradients and no optimizer state."""
        native = Options(options)

        def replace(rank: Rank) -> None:
            rank.free_trainer()
            lib.yoke_trainer_new(byref(rank.trainer), rank.model, native)

        self.trainer_options = self.pending = None
        self.team.run(replace)
        self.trainer_options, self.has_gradient = options, False
        self.trainers_made += 1

    def call(self, function: Any, *arguments: Any) -> None:
        """A function of every rank's trainer."""
        self.team.run(lambda rank: function(rank.trainer, *arguments))

    def state(self) -> Any:
        return lib.yoke_trainer_get_state(self.team.ranks[0].trainer).contents

    def replica_of(self, rank: Rank) -> int:
        """Among this process's."""
        return rank.index * self.replicas // len(self.team.ranks)

    def on_replicas(self, task: Callable[[Rank, int], T]) -> list[T]:
        return self.team.run(lambda rank: task(rank, self.replica_of(rank)))

    def split(self, rows: Sequence[Row]) -> list[slice]:
        """A run of the rows for each replica, with about as many tokens."""
        if self.sole_replica is not None:
            cuts = [0 if i <= self.sole_replica else len(rows) for i in range(self.replicas + 1)]
        else:
            costs = np.array([len(row.ids) + 1 for row in rows])
            marks = np.linspace(0, costs.sum(), self.replicas + 1)
            cuts = np.searchsorted(costs.cumsum() - costs / 2, marks).tolist()
        return [slice(start, end) for start, end in itertools.pairwise(cuts)]

    def read(self, tensor: Tensor) -> Array:
        values = np.empty(tensor.shape, np.float32)
        self.team.run(
            lambda rank: lib.yoke_model_read_tensor(
                rank.model, tensor.name, tensor.size, None if rank.index else address(values)
            )
        )
        return values

    def write_back(self) -> None:
        """Brings the trained weights to the host. If they are sharded, every process must ask."""
        if self.is_ahead:
            frozen = self.fingerprint.frozen
            for tensor in self.weights.tensors.values():
                if not tensor.frozen and tensor.name not in frozen:
                    self.weights.keep(tensor.name, self.read(tensor))
            self.is_ahead = False

    def generate(
        self, prompts: list[Row], arguments: str, padded_length: int, seed: int
    ) -> list[list[int]]:
        """`arguments` are JSON. Each warning is shown once for a model."""
        call = GenerateCall(arguments.encode(), padded_length)
        usual = json.dumps(self.weights.generation_config or {})
        runs, relay = self.split(prompts), Relay()
        parts = [Rows(prompts[run]) for run in runs]
        results: list[list[int]] = [[] for _ in prompts]

        def generate(rank: Rank, replica: int) -> None:
            def keep(row: int, ids: Any, count: int, _: Any) -> None:
                results[runs[replica].start + row] = ids[:count]

            options = Options({"seed": (seed + replica) % 2**32})
            handler = TokensHandler(relay.guard(keep))
            lib.yoke_model_set_generation_config(rank.model, usual)
            request = (rank.model, parts[replica], byref(call), options, handler, None)
            with messages.once(self.weights.shown):
                relay.call(lib.yoke_generate_batch, *request)

        self.on_replicas(generate)
        return results

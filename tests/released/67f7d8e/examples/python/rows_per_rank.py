"""Which rows each of two processes gets from a weighted sampler: rows_per_rank.py"""

import json
import os
import socket
from collections import Counter

import torch.distributed as dist
import torch.multiprocessing as mp
from torch.utils.data import DataLoader, WeightedRandomSampler

from yoke import Accelerator

ROWS, EPOCHS = 12800, 20


def count(accelerator):
    weights = [0.1 if row % 2 else 1.0 for row in range(ROWS)]
    sampler = WeightedRandomSampler(weights, num_samples=ROWS)
    loader = accelerator.prepare(DataLoader(range(ROWS), batch_size=64, sampler=sampler))
    own = Counter(row for _ in range(EPOCHS) for batch in loader for row in batch.tolist())
    both = [None, None]
    dist.all_gather_object(both, own)
    draws = both[0] + both[1]
    figures = {
        "draws": [seen.total() for seen in both],
        "odd_share": sum(times for row, times in draws.items() if row % 2) / draws.total(),
        "rows_on_both": len(both[0].keys() & both[1].keys()),
    }
    accelerator.print(json.dumps(figures))


def run(rank):
    dist.init_process_group("gloo", rank=rank, world_size=2)
    count(Accelerator(cpu=True))
    count(Accelerator(cpu=True, exclusive_shards=True))
    dist.destroy_process_group()


if __name__ == "__main__":
    with socket.create_server(("127.0.0.1", 0)) as probe:
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(probe.getsockname()[1]))
    mp.spawn(run, nprocs=2)

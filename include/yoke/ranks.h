/* Many devices. A rank is one device's worker, and all ranks run the same code. See docs/ranks.md.
 */
#ifndef YOKE_RANKS_H
#define YOKE_RANKS_H

#include "yoke/options.h"

/** Return YOKE_OK, or a negative code, which fails every rank. */
typedef int (*yoke_rank_function)(void *user);

/** Runs on a thread of yoke's. It may end the process, and must not call yoke. */
typedef void (*yoke_stuck_handler)(const char *why, void *user);

/**
 * Call `run` on each of this process's ranks, and wait for all ranks of the job to finish. The
 * first is the calling thread, and others are new ones. Under a launcher, the processes join first,
 * and each runs a rank for every GPU of its share.
 *
 * A model that is loaded within `run` is spread over the ranks. They must then all make the same
 * calls on it and its trainer, in the same order, and free both before they return. Only rank 0
 * prints, writes files and gets predictions.
 *
 * @param options Read for `num_processes`, `use_cpu`, `device_map` and the `ddp_` options. Ranks
 *        that were given different ones are refused. NULL means the defaults.
 * @param on_stuck Called if the job has failed and a rank does not return. May be NULL.
 * @return The first failure in this process, or YOKE_ERANK for one in another.
 */
YOKE_API int yoke_launch(const yoke_options *options, yoke_rank_function run,
                         yoke_stuck_handler on_stuck, void *user);

/**
 * This process's place among those that a launcher has started: 0 of 1 without one.
 *
 * @param[out] local_process Its place on its host, or -1 if the launcher does not say.
 */
YOKE_API int yoke_launcher_place(int *process, int *processes, int *local_process);

/** The calling thread's rank, among all and on its host. Outside yoke_launch(), 0 of 1. */
YOKE_API int yoke_rank(void);
YOKE_API int yoke_local_rank(void);
YOKE_API int yoke_rank_count(void);

/** Wait until every rank has called it. */
YOKE_API int yoke_barrier(void);

/** Give every rank each one's `size` bytes. `all` has room for them, in the order of the ranks. */
YOKE_API int yoke_gather(const void *own, size_t size, void *all);

/**
 * Have one rank of each process call `load`, while the others wait with no time limit. The first
 * process of a host goes alone, with all the cores, so the rest find what it downloaded and
 * tokenized in the caches. A process's ranks may share the configs, tokenizers and datasets that it
 * loads, as long as none changes them.
 */
YOKE_API int yoke_once_per_process(yoke_rank_function load, void *user);

#endif

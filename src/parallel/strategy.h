/* Chooses how the ranks divide a model. docs/ranks.md gives the order and the reasons. */
#ifndef YK_PARALLEL_STRATEGY_H
#define YK_PARALLEL_STRATEGY_H

#include "options/options.h"
#include "parallel/parallel.h"

/* What the choice must know of the model and its optimizer. */
typedef struct {
    int sections;
    double state_bytes;       /* of the optimizer, for each weight that it updates */
    bool keeps_buckets_whole; /* see yk_strategy */
    size_t margin;            /* of free memory: see yk_device_memory_with_margin() */

    /* The memory of the smallest micro-batch, under the strategy that is being tried. */
    int (*measure_activations)(const void *user, bool recomputes, size_t *bytes);
    const void *user;
} yk_strategy_request;

/* Refuses options that contradict each other. */
int yk_strategy_check(const yk_rank *rank, const yoke_options *options);

/* Lays out the traced parameters for that strategy. It involves no other rank. */
int yk_strategy_adopt(yk_parallel *parallel, yk_strategy strategy);

/* Takes the fastest strategy that fits, lays out the traced parameters for it, and connects the
 * ranks. Every rank calls it. */
int yk_strategy_choose(yk_parallel *parallel, const yoke_options *options,
                       const yk_strategy_request *request);

#endif

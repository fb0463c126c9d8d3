/* One rank's share of a model: its strategy, its layout and its place among the other ranks. */
#ifndef YK_PARALLEL_PARALLEL_H
#define YK_PARALLEL_PARALLEL_H

#include "comm/comm.h"
#include "parallel/layout.h"

typedef struct yk_all_gather yk_all_gather;
typedef struct yk_gradient_sync yk_gradient_sync;

/* Other folders read it, and only this one changes it. */
typedef struct {
    yk_rank *rank;
    yk_params *params;

    /* yk_strategy_choose() sets the rest. */
    yk_strategy strategy;
    yk_layout layout;
    char description[320]; /* of the strategy, and why it was chosen */
    int batch_ranks; /* that take a per-device batch; a split that was not asked for changes none */

    /* The lowest section that has a backward pass: the first that reads a trained parameter, or
     * else the head. Lower ones get no gradient sync, and no all-gather going backward. */
    int first_backward_section;

    yk_comm *replica_comm; /* NULL for a lone replica */
    yk_all_gather *all_gather;
    yk_gradient_sync *gradient_sync;
} yk_parallel;

/* It borrows both, and has no strategy yet. */
int yk_parallel_new(yk_parallel **out, yk_rank *rank, yk_params *params);

/* Once the layout is final: opens the collectives that it needs. Every rank calls it. */
int yk_parallel_connect(yk_parallel *parallel, bool wants_bf16_buckets);

void yk_parallel_free(yk_parallel *parallel);

/* The ranks that run one copy of the model between them. */
static inline yk_group yk_stages_of(const yk_parallel *parallel)
{
    const yk_strategy *strategy = &parallel->strategy;
    return (yk_group){
        .first = strategy->replica * strategy->stages, .stride = 1, .count = strategy->stages};
}

/* The ranks that run the same stage as this one. */
static inline yk_group yk_replicas_of(const yk_parallel *parallel)
{
    const yk_strategy *strategy = &parallel->strategy;
    return (yk_group){
        .first = strategy->stage, .stride = strategy->stages, .count = strategy->replicas};
}

/* Only that stage has losses and logits. */
static inline bool yk_is_last_stage(const yk_parallel *parallel)
{
    return parallel->strategy.stage == parallel->strategy.stages - 1;
}

/* Whether every replica must take part in each micro-batch: in one that `trains`, or in any. */
static inline bool yk_moves_in_lockstep(const yk_parallel *parallel, bool trains)
{
    return parallel->strategy.replicas > 1 && parallel->strategy.zero_stage >= (trains ? 2 : 3);
}

/* Makes the flag false on every stage of this replica if it is false on any. */
int yk_on_all_stages(const yk_parallel *parallel, bool *flag);

/* One of `parts` runs of the rows from `first` to `end`, with about its share of their cost. */
yk_range yk_share_of_rows(int part, int parts, size_t first, size_t end,
                          int64_t (*cost_of)(void *user, size_t row), void *user);

/* This replica's run. */
yk_range yk_replica_rows(const yk_parallel *parallel, size_t first, size_t end,
                         int64_t (*cost_of)(void *user, size_t row), void *user);

#endif

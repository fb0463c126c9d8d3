#include "parallel/parallel.h"

#include <string.h>

#include "parallel/all_gather.h"
#include "parallel/gradient_sync.h"

int yk_parallel_new(yk_parallel **out, yk_rank *rank, yk_params *params)
{
    *out = yk_alloc(1, sizeof **out);
    if (!*out)
        return YOKE_ENOMEM;
    **out = (yk_parallel){.rank = rank, .params = params};
    return YOKE_OK;
}

int yk_parallel_connect(yk_parallel *parallel, bool wants_bf16_buckets)
{
    YK_TRY(yk_comm_open(&parallel->replica_comm, parallel->rank, parallel->params->device,
                        yk_replicas_of(parallel), wants_bf16_buckets));
    YK_TRY(yk_all_gather_open(parallel));
    return yk_gradient_sync_open(parallel, wants_bf16_buckets);
}

void yk_parallel_free(yk_parallel *parallel)
{
    if (!parallel)
        return;
    yk_comm_close(parallel->replica_comm);
    yk_gradient_sync_close(parallel->gradient_sync);
    yk_all_gather_close(parallel->all_gather);
    yk_layout_free(&parallel->layout);
    free(parallel);
}

int yk_on_all_stages(const yk_parallel *parallel, bool *flag)
{
    const yk_group stages = yk_stages_of(parallel);
    bool all[YK_MOST_STAGES];
    YK_TRY(yk_share(parallel->rank, stages, "agreeing with its stages", flag, sizeof *flag, all));
    *flag = !memchr(all, false, (size_t)stages.count);
    return YOKE_OK;
}

/* A row goes to the part whose share of the total cost holds the row's midpoint. */
yk_range yk_share_of_rows(int part, int parts, size_t first, size_t end,
                          int64_t (*cost_of)(void *user, size_t row), void *user)
{
    if (parts == 1)
        return (yk_range){.first = (int64_t)first, .count = (int64_t)(end - first)};
    double total = 0, before = 0;
    for (size_t row = first; row < end; row++)
        total += (double)cost_of(user, row) + 1;
    yk_range own = {.first = (int64_t)first};
    for (size_t row = first; row < end; row++) {
        double cost = (double)cost_of(user, row) + 1;
        int taker = (int)((before + cost / 2) / total * parts);
        own.first += taker < part;
        own.count += taker == part;
        before += cost;
    }
    return own;
}

yk_range yk_replica_rows(const yk_parallel *parallel, size_t first, size_t end,
                         int64_t (*cost_of)(void *user, size_t row), void *user)
{
    const yk_strategy *strategy = &parallel->strategy;
    return yk_share_of_rows(strategy->replica, strategy->replicas, first, end, cost_of, user);
}

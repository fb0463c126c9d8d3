#include "parallel/bf16_buckets.h"

/* A larger bucket goes in pieces, each of which is still enough to fill the link. */
enum { MOST_STAGING_FLOATS = 8 << 20 };

/* A ring all-reduce rounds a sum once at each rank, so the error grows with their number. */
enum { MOST_RANKS_UNASKED = 8 };

static int check_request(const yk_parallel *parallel)
{
    const yk_rank *rank = parallel->rank;
    if (!parallel->params->device->backend->links || (rank->backend && !yk_is_asked(rank, "nccl")))
        return yk_fail(YOKE_EINVALID,
                       "--ddp_comm_hook bf16 is for GPUs that NCCL joins; remove the option");
    if (parallel->params->dtype == YK_F32)
        return yk_fail(YOKE_EINVALID, "--ddp_comm_hook bf16 would round the gradients of an fp32 "
                                      "run; remove the option, or add --bf16 or --fp16");
    return YOKE_OK;
}

int yk_choose_bf16_buckets(const yk_parallel *parallel, const yoke_options *options,
                           bool *is_chosen)
{
    yk_rank *rank = parallel->rank;
    *is_chosen = false;
    if (rank->count == 1 || !options->do_train)
        return YOKE_OK;
    if (options->ddp_comm_hook) {
        *is_chosen = YK_CHOSEN(options, ddp_comm_hook, "bf16");
        return *is_chosen ? check_request(parallel) : YOKE_OK;
    }
    if (parallel->params->dtype == YK_F32 || rank->count > MOST_RANKS_UNASKED ||
        !yk_is_on_one_host(rank, yk_everyone(rank)))
        return YOKE_OK;
    return yk_has_slow_link(rank, parallel->params->device, is_chosen);
}

int64_t yk_staging_floats(const yk_parallel *parallel)
{
    const yk_layout *layout = &parallel->layout;
    int64_t largest = 0;
    for (size_t i = 0; i < layout->trained_buckets && parallel->strategy.replicas > 1; i++)
        if (layout->buckets.items[i].is_held)
            largest = YK_MAX(largest, layout->buckets.items[i].size);
    return YK_MIN(yk_round_up(largest / 2, YK_ALIGNED_ELEMENTS), MOST_STAGING_FLOATS);
}

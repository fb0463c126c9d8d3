#include "parallel/gradient_sync.h"

#include "autograd/gradients.h"
#include "parallel/bf16_buckets.h"
#include "parallel/shard.h"

typedef struct {
    int section;      /* whose gradients it has */
    yk_ticket ticket; /* of their last reduce-scatter */
} gradient_slot;

struct yk_gradient_sync {
    yk_comm *ends_comm, *stages_comm; /* for buckets that several stages hold; or NULL */
    gradient_slot slots[YK_SLOTS];
    size_t started_buckets; /* in this step, counted from the last trained one */
    bool sends_bf16;
    int64_t staging_at, staging_floats; /* for that, among the gradients */
};

static void start_over(yk_gradient_sync *sync)
{
    for (int i = 0; i < YK_SLOTS; i++)
        sync->slots[i] = (gradient_slot){.section = YK_NO_SECTION};
    sync->started_buckets = 0;
}

static bool trains_bucket_with(const yk_layout *layout, yk_reach reach)
{
    for (size_t i = 0; i < layout->trained_buckets; i++)
        if (layout->buckets.items[i].reach == reach)
            return true;
    return false;
}

int yk_gradient_sync_open(yk_parallel *parallel, bool wants_bf16)
{
    yk_layout *layout = &parallel->layout;
    yk_device *device = parallel->params->device;
    yk_gradient_sync *sync = yk_alloc(1, sizeof *sync);
    if (!sync)
        return YOKE_ENOMEM;
    parallel->gradient_sync = sync;
    start_over(sync);
    sync->sends_bf16 = wants_bf16 && yk_comm_has_link(parallel->replica_comm);
    if (sync->sends_bf16) {
        sync->staging_at = layout->grad_size;
        sync->staging_floats = yk_staging_floats(parallel);
        layout->grad_size += sync->staging_floats;
    }
    const yk_group stages = yk_stages_of(parallel);
    const yk_group ends = {.first = stages.first, .stride = stages.count - 1, .count = 2};
    if (trains_bucket_with(layout, YK_AT_BOTH_ENDS))
        YK_TRY(yk_comm_open(&sync->ends_comm, parallel->rank, device, ends, false));
    if (trains_bucket_with(layout, YK_IN_ALL_STAGES))
        YK_TRY(yk_comm_open(&sync->stages_comm, parallel->rank, device, stages, false));
    return YOKE_OK;
}

void yk_gradient_sync_close(yk_gradient_sync *sync)
{
    if (!sync)
        return;
    yk_comm_close(sync->ends_comm);
    yk_comm_close(sync->stages_comm);
    free(sync);
}

bool yk_sends_bf16_buckets(const yk_parallel *parallel)
{
    return parallel->gradient_sync->sends_bf16;
}

/* Norms and biases are too small to be worth sending as bf16. */
static yk_ticket start_sum(const yk_parallel *parallel, const yk_bucket *bucket, float *grads)
{
    const yk_gradient_sync *sync = parallel->gradient_sync;
    const yk_collective sum = {
        .kind = bucket->zero_stage ? YK_SUM_TO_PARTS : YK_SUM_ALL,
        .data = grads + bucket->grad_at,
        .count = bucket->size,
        .dtype = YK_F32,
        .owner = bucket->owner,
    };
    if (!sync->sends_bf16 || bucket->is_vectors)
        return yk_comm_start(parallel->replica_comm, sum);
    return yk_comm_start_as_bf16(parallel->replica_comm, sum, grads + sync->staging_at,
                                 2 * sync->staging_floats);
}

static gradient_slot *slot_of(const yk_parallel *parallel, int section)
{
    return &parallel->gradient_sync->slots[yk_slot_of(&parallel->strategy, section)];
}

static bool uses_slot(const yk_bucket *bucket, int section)
{
    return bucket->section == section && bucket->zero_stage >= 2;
}

/* Adds this rank's shard of a reduce-scattered bucket to the step's gradient. */
static void accumulate_shard(yk_device *device, const yk_bucket *bucket, float *grads)
{
    const int64_t width = YK_ALIGNED_ELEMENTS;
    const yk_matrix sum = {.data = grads + bucket->sum_at, .dtype = YK_F32, .stride = width};
    float *shard = grads + bucket->grad_at + bucket->updated.first;
    const yk_dropout_add_args args = {
        .out = sum,
        .x = {.data = shard, .dtype = YK_F32, .stride = width},
        .residual = sum,
        .rows = bucket->updated.count / width,
        .cols = width,
        .factor = 1,
    };
    if (args.rows)
        device->backend->dropout_add(device, &args);
}

static int drain(const yk_parallel *parallel, gradient_slot *slot, float *grads)
{
    yk_device *device = parallel->params->device;
    YK_TRY(yk_comm_await(parallel->replica_comm, slot->ticket));
    for (size_t i = 0; i < parallel->layout.trained_buckets; i++) {
        const yk_bucket *bucket = &parallel->layout.buckets.items[i];
        if (slot->section == YK_NO_SECTION || !uses_slot(bucket, slot->section))
            continue;
        accumulate_shard(device, bucket, grads);
        device->backend->zero(device, grads + bucket->grad_at,
                              (size_t)bucket->size * sizeof *grads);
    }
    *slot = (gradient_slot){.section = YK_NO_SECTION};
    return YOKE_OK;
}

int yk_free_gradient_slot(const yk_parallel *parallel, int section, float *grads)
{
    if (!yk_moves_in_lockstep(parallel, true))
        return YOKE_OK;
    return drain(parallel, slot_of(parallel, section), grads);
}

static void reduce_scatter_slot(const yk_parallel *parallel, int section, float *grads)
{
    gradient_slot *slot = slot_of(parallel, section);
    slot->section = section;
    for (size_t i = 0; i < parallel->layout.trained_buckets; i++)
        if (uses_slot(&parallel->layout.buckets.items[i], section))
            slot->ticket = start_sum(parallel, &parallel->layout.buckets.items[i], grads);
}

/* Zeroes the gradients that no micro-batch has overwritten, from a section on. */
static void clear_stale_from(const yk_parallel *parallel, int section, float *grads, bool *stale)
{
    const yk_params *params = parallel->params;
    for (size_t i = 0; i < params->list.count; i++)
        if (yk_bucket_of(&parallel->layout, params->list.items[i])->section >= section)
            yk_clear_if_stale(params, grads, stale, params->list.items[i]);
}

/* Starts the buckets that a step sums once, from the last down to those of `section`. */
static void start_sums_down_to(const yk_parallel *parallel, int section, float *grads)
{
    const yk_layout *layout = &parallel->layout;
    yk_gradient_sync *sync = parallel->gradient_sync;
    for (; sync->started_buckets < layout->trained_buckets; sync->started_buckets++) {
        const yk_bucket *bucket =
            &layout->buckets.items[layout->trained_buckets - 1 - sync->started_buckets];
        if (bucket->section < section)
            return;
        if (bucket->is_held && bucket->zero_stage < 2)
            start_sum(parallel, bucket, grads);
    }
}

void yk_start_gradient_sync(const yk_parallel *parallel, int section, float *grads, bool *stale,
                            bool ends_step)
{
    if (yk_moves_in_lockstep(parallel, true)) {
        reduce_scatter_slot(parallel, section, grads);
    } else if (ends_step && parallel->strategy.replicas > 1) {
        clear_stale_from(parallel, section, grads, stale);
        start_sums_down_to(parallel, section, grads);
    }
}

static int sum_over_stages(const yk_parallel *parallel, yk_comm *comm, yk_reach reach, float *grads)
{
    for (size_t i = 0; i < parallel->layout.trained_buckets; i++) {
        const yk_bucket *bucket = &parallel->layout.buckets.items[i];
        const yk_collective sum = {
            .kind = YK_SUM_ALL,
            .data = grads + bucket->grad_at,
            .count = bucket->size,
            .dtype = YK_F32,
            .owner = YK_EVEN_PARTS,
        };
        if (bucket->reach == reach)
            yk_comm_start(comm, sum);
    }
    return yk_comm_await_all(comm);
}

/* One group of ranks at a time, since NCCL may deadlock if two use a device at once. */
int yk_finish_gradient_sync(const yk_parallel *parallel, float *grads, bool *stale)
{
    yk_gradient_sync *sync = parallel->gradient_sync;
    clear_stale_from(parallel, YK_NO_SECTION, grads, stale);
    for (int i = 0; i < YK_SLOTS; i++)
        YK_TRY(drain(parallel, &sync->slots[i], grads));
    start_sums_down_to(parallel, 0, grads);
    YK_TRY(yk_comm_await_all(parallel->replica_comm));
    YK_TRY(sum_over_stages(parallel, sync->ends_comm, YK_AT_BOTH_ENDS, grads));
    YK_TRY(sum_over_stages(parallel, sync->stages_comm, YK_IN_ALL_STAGES, grads));
    start_sums_down_to(parallel, YK_NO_SECTION, grads);
    start_over(sync);
    return yk_comm_await_all(parallel->replica_comm);
}

void yk_abandon_gradient_sync(const yk_parallel *parallel)
{
    yk_gradient_sync *sync = parallel->gradient_sync;
    yk_comm_settle(parallel->replica_comm);
    yk_comm_settle(sync->ends_comm);
    yk_comm_settle(sync->stages_comm);
    start_over(sync);
}

/* Shards that lie side by side take one kernel. */
void yk_add_grad_squares(const yk_parallel *parallel, float *grads, const bool *idle, double *total)
{
    yk_device *device = parallel->params->device;
    yk_sum_args run = {.total = total, .x = grads, .squares = true, .idle = idle};
    for (size_t i = 0; i < parallel->layout.trained_buckets; i++) {
        const yk_bucket *bucket = &parallel->layout.buckets.items[i];
        const yk_shard owned =
            yk_owned_shard(parallel, bucket, yk_updated_shard(bucket, grads + bucket->sum_at));
        if (owned.count && owned.data != run.x + run.count) {
            if (run.count)
                device->backend->sum(device, &run);
            run.x = owned.data;
            run.idle = idle ? idle + (run.x - grads) / YK_UPDATE_BLOCK : NULL;
            run.count = 0;
        }
        run.count += owned.count;
    }
    if (run.count)
        device->backend->sum(device, &run);
}

void yk_clamp_gradient(const yk_parallel *parallel, float *grads, float scale, float limit)
{
    yk_device *device = parallel->params->device;
    for (size_t i = 0; i < parallel->layout.trained_buckets; i++) {
        const yk_bucket *bucket = &parallel->layout.buckets.items[i];
        const yk_clamp_args args = {.x = grads + bucket->sum_at,
                                    .count = bucket->updated.count,
                                    .scale = scale,
                                    .limit = limit};
        if (args.count)
            device->backend->clamp(device, &args);
    }
}

/* From stage 2 on, a bucket's sum lies apart from what ranks exchange, and later ones add to it. */
void yk_reopen_gradient(const yk_parallel *parallel, float *grads)
{
    yk_device *device = parallel->params->device;
    for (size_t i = 0; i < parallel->layout.trained_buckets; i++) {
        const yk_bucket *bucket = &parallel->layout.buckets.items[i];
        if (!bucket->is_held || bucket->zero_stage >= 2)
            continue;
        float *start = grads + bucket->grad_at;
        const yk_shard owned =
            yk_owned_shard(parallel, bucket, yk_updated_shard(bucket, grads + bucket->sum_at));
        const int64_t first = owned.count ? owned.first - bucket->first : 0;
        const int64_t end = first + owned.count;
        device->backend->zero(device, start, (size_t)first * sizeof *grads);
        device->backend->zero(device, start + end, (size_t)(bucket->size - end) * sizeof *grads);
    }
}

void yk_mark_grads_stale(const yk_parallel *parallel, bool *stale)
{
    const yk_params *params = parallel->params;
    for (size_t i = 0; i < params->list.count; i++)
        stale[i] = yk_may_go_stale(yk_bucket_of(&parallel->layout, params->list.items[i]));
}

void yk_clear_other_shards(const yk_parallel *parallel, const yk_bucket *bucket, float *grads)
{
    yk_device *device = parallel->params->device;
    if (!bucket->is_held || bucket->zero_stage != 1)
        return;
    float *start = grads + bucket->grad_at;
    const int64_t end = bucket->updated.first + bucket->updated.count;
    device->backend->zero(device, start, (size_t)bucket->updated.first * sizeof *grads);
    device->backend->zero(device, start + end, (size_t)(bucket->size - end) * sizeof *grads);
}

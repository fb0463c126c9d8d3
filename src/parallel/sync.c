#include "parallel/sync.h"

#include "comm/comm.h"
#include "parallel/bf16_buckets.h"

enum { NO_SECTION = -1, SLOTS = 2 };

typedef struct {
    int section;
    yk_ticket ticket;
} slot;

struct yk_sync {
    yk_comm *replicas, *ends, *stages;
    slot weights[SLOTS], grads[SLOTS];
    size_t summed_buckets;              /* counted from the last trained one, in this step */
    int64_t staging_at, staging_floats; /* among the gradients; none if buckets go as fp32 */
};

static void empty(slot slots[SLOTS])
{
    slots[0] = slots[1] = (slot){NO_SECTION, 0};
}

static bool has_bucket_with(const yk_params *params, yk_reach reach)
{
    for (size_t i = 0; i < params->trained_buckets; i++)
        if (params->buckets.items[i].reach == reach)
            return true;
    return false;
}

int yk_sync_open(yoke_model *model, bool wants_bf16)
{
    yk_params *params = &model->params;
    const yk_group stages = yk_stages_of(model), ends = {stages.first, stages.count - 1, 2};
    yk_sync *sync = model->sync = yk_alloc(1, sizeof *sync);
    if (!sync)
        return YOKE_ENOMEM;
    empty(sync->weights);
    empty(sync->grads);
    YK_TRY(yk_comm_open(&sync->replicas, model->rank, model->device, yk_replicas_of(model),
                        wants_bf16));
    if (wants_bf16 && yk_comm_has_link(sync->replicas)) {
        sync->staging_at = params->grad_size;
        sync->staging_floats = yk_staging_floats(params);
        params->grad_size += sync->staging_floats;
    }
    if (has_bucket_with(params, YK_AT_BOTH_ENDS))
        YK_TRY(yk_comm_open(&sync->ends, model->rank, model->device, ends, false));
    if (has_bucket_with(params, YK_IN_ALL_STAGES))
        YK_TRY(yk_comm_open(&sync->stages, model->rank, model->device, stages, false));
    return YOKE_OK;
}

void yk_sync_close(yk_sync *sync)
{
    if (!sync)
        return;
    yk_comm_close(sync->replicas);
    yk_comm_close(sync->ends);
    yk_comm_close(sync->stages);
    free(sync);
}

void yk_sync_settle(const yoke_model *model)
{
    yk_sync *sync = model->sync;
    yk_comm_settle(sync->replicas);
    yk_comm_settle(sync->ends);
    yk_comm_settle(sync->stages);
    empty(sync->grads);
    sync->summed_buckets = 0;
}

const char *yk_sync_carrier(const yoke_model *model)
{
    return model->sync->replicas ? yk_comm_name(model->sync->replicas) : NULL;
}

bool yk_sync_sends_bf16(const yoke_model *model)
{
    return model->sync->staging_floats > 0;
}

bool yk_moves_in_lockstep(const yoke_model *model, bool trains)
{
    const yk_parallelism *parallelism = &model->params.parallelism;
    return parallelism->replicas > 1 && parallelism->zero >= (trains ? 2 : 3);
}

#define FOR_EACH_BUCKET(params)                             \
    for (const yk_bucket *bucket = (params)->buckets.items; \
         bucket < (params)->buckets.items + (params)->buckets.count; bucket++)

/* The whole of a bucket as the ops read it. */
static yk_matrix working_of(const yk_params *params, const yk_bucket *bucket)
{
    return (yk_matrix){params->memory + bucket->working_at,
                       bucket->has_copy ? params->dtype : bucket->dtype, bucket->size};
}

static void copy_kept_to_working(const yk_params *params, const yk_bucket *bucket)
{
    const yk_shard kept = yk_kept_weights(params, bucket);
    if (kept.count)
        params->device->backend->copy(
            params->device,
            &(yk_copy_args){yk_matrix_from(working_of(params, bucket), 0, bucket->kept.first),
                            {kept.data, kept.dtype, bucket->size},
                            1,
                            kept.count,
                            NULL});
}

static yk_ticket gather(const yoke_model *model, const yk_bucket *bucket, yk_matrix whole)
{
    return yk_comm_start(model->sync->replicas,
                         (yk_collective){YK_GATHER_PARTS, whole.data, bucket->size, whole.dtype,
                                         .owner = bucket->owner});
}

static slot *weight_slot(const yoke_model *model, int section)
{
    return &model->sync->weights[yk_slot_of(&model->params.parallelism, section)];
}

static int start_gathering(const yoke_model *model, int section)
{
    const yk_params *params = &model->params;
    slot *s = weight_slot(model, section);
    if (s->section == section)
        return YOKE_OK;
    YK_TRY(yk_comm_await(model->sync->replicas, s->ticket));
    s->section = section;
    FOR_EACH_BUCKET(params)
    {
        if (bucket->section != section || bucket->zero_stage < 3)
            continue;
        copy_kept_to_working(params, bucket);
        s->ticket = gather(model, bucket, working_of(params, bucket));
    }
    return YOKE_OK;
}

static int bring_weights(const yoke_model *model, int section, int next)
{
    if (!yk_moves_in_lockstep(model, false))
        return YOKE_OK;
    YK_TRY(start_gathering(model, section));
    if (next >= 0 && next < model->params.parallelism.starts[1] &&
        weight_slot(model, next) != weight_slot(model, section))
        YK_TRY(start_gathering(model, next));
    return yk_comm_await(model->sync->replicas, weight_slot(model, section)->ticket);
}

int yk_enter_forward(const yoke_model *model, int section)
{
    return bring_weights(model, section, section + 1);
}

static bool has_passing_gradient(const yk_bucket *bucket, int section)
{
    return bucket->section == section && bucket->zero_stage >= 2 && !bucket->frozen;
}

/* Adds this rank's part of what the slot holds to the step's gradient, and clears it. */
static int drain(const yoke_model *model, slot *s, float *grads)
{
    yk_device *device = model->device;
    YK_TRY(yk_comm_await(model->sync->replicas, s->ticket));
    FOR_EACH_BUCKET(&model->params)
    {
        if (s->section == NO_SECTION || !has_passing_gradient(bucket, s->section))
            continue;
        const int64_t width = YK_ALIGNED_ELEMENTS;
        const yk_matrix sum = {grads + bucket->sum_at, YK_F32, width};
        const yk_matrix part = {grads + bucket->grad_at + bucket->own.first, YK_F32, width};
        if (bucket->own.count)
            device->backend->dropout_add(device,
                                         &(yk_dropout_add_args){.out = sum,
                                                                .x = part,
                                                                .residual = sum,
                                                                .rows = bucket->own.count / width,
                                                                .cols = width,
                                                                .factor = 1});
        device->backend->zero(device, grads + bucket->grad_at,
                              (size_t)bucket->size * sizeof *grads);
    }
    *s = (slot){NO_SECTION, 0};
    return YOKE_OK;
}

int yk_first_backward_section(const yoke_model *model)
{
    return model->params.first_backward_section;
}

int yk_enter_backward(const yoke_model *model, int section, float *grads)
{
    const int first = yk_first_backward_section(model);
    if (!yk_moves_in_lockstep(model, true) || section < first)
        return YOKE_OK;
    /* The embedding's backward reads no weights. */
    if (section > 0)
        YK_TRY(
            bring_weights(model, section, section > YK_MAX(first, 1) ? section - 1 : NO_SECTION));
    return drain(model, &model->sync->grads[yk_slot_of(&model->params.parallelism, section)],
                 grads);
}

/* Norms and biases are too small to be worth rounding. */
static yk_ticket start_sum(const yoke_model *model, const yk_bucket *bucket, float *grads)
{
    const yk_sync *sync = model->sync;
    const yk_collective sum = {
        .kind = bucket->zero_stage ? YK_SUM_TO_PARTS : YK_SUM_ALL,
        .data = grads + bucket->grad_at,
        .count = bucket->size,
        .dtype = YK_F32,
        .owner = bucket->owner,
    };
    if (!sync->staging_floats || bucket->is_vectors)
        return yk_comm_start(sync->replicas, sum);
    return yk_comm_start_as_bf16(sync->replicas, sum, grads + sync->staging_at,
                                 2 * sync->staging_floats);
}

/* The buckets that a step sums once, from the last down to those of `section`. */
static void sum_down_to(const yoke_model *model, int section, float *grads)
{
    const yk_params *params = &model->params;
    for (size_t *done = &model->sync->summed_buckets; *done < params->trained_buckets; ++*done) {
        const yk_bucket *bucket = &params->buckets.items[params->trained_buckets - 1 - *done];
        if (bucket->section < section)
            return;
        if (bucket->is_held && bucket->zero_stage < 2)
            start_sum(model, bucket, grads);
    }
}

void yk_leave_backward(const yoke_model *model, int section, float *grads, bool ends_step)
{
    if (section < yk_first_backward_section(model))
        return;
    if (!yk_moves_in_lockstep(model, true)) {
        if (ends_step)
            sum_down_to(model, section, grads);
        return;
    }
    slot *s = &model->sync->grads[yk_slot_of(&model->params.parallelism, section)];
    s->section = section;
    FOR_EACH_BUCKET(&model->params)
    if (has_passing_gradient(bucket, section))
        s->ticket = start_sum(model, bucket, grads);
}

int yk_shadow_micro_batch(const yoke_model *model, float *grads)
{
    int sections = model->params.parallelism.starts[1];
    for (int section = 0; section < sections; section++)
        YK_TRY(yk_enter_forward(model, section));
    for (int section = sections; grads && section-- > 0;) {
        YK_TRY(yk_enter_backward(model, section, grads));
        yk_leave_backward(model, section, grads, false);
    }
    return YOKE_OK;
}

static int sum_over_stages(const yoke_model *model, yk_comm *comm, yk_reach reach, float *grads)
{
    FOR_EACH_BUCKET(&model->params)
    if (bucket->reach == reach && !bucket->frozen)
        yk_comm_start(comm, (yk_collective){YK_SUM_ALL, grads + bucket->grad_at, bucket->size,
                                            YK_F32, .owner = YK_EVEN_PARTS});
    return yk_comm_await_all(comm);
}

/* One group at a time, since NCCL may deadlock if two use a device at once. */
int yk_sum_gradients(const yoke_model *model, float *grads)
{
    yk_sync *sync = model->sync;
    for (int i = 0; i < SLOTS; i++)
        YK_TRY(drain(model, &sync->grads[i], grads));
    sum_down_to(model, 0, grads);
    YK_TRY(yk_comm_await_all(sync->replicas));
    YK_TRY(sum_over_stages(model, sync->ends, YK_AT_BOTH_ENDS, grads));
    YK_TRY(sum_over_stages(model, sync->stages, YK_IN_ALL_STAGES, grads));
    sum_down_to(model, NO_SECTION, grads);
    sync->summed_buckets = 0;
    return yk_comm_await_all(sync->replicas);
}

/* Of a bucket at level 1 or 2: whether the replicas exchange its 16-bit copy, and not its master.
 */
static bool publishes_copy(const yk_bucket *bucket)
{
    return bucket->has_copy && !bucket->read_as_master;
}

static bool is_published(const yk_bucket *bucket)
{
    return bucket->is_held && (bucket->zero_stage == 1 || bucket->zero_stage == 2);
}

void yk_start_all_gather(const yoke_model *model, const yk_bucket *bucket)
{
    const yk_params *params = &model->params;
    if (is_published(bucket))
        gather(model, bucket,
               publishes_copy(bucket) ? working_of(params, bucket)
                                      : (yk_matrix){params->memory + bucket->master_at, YK_F32, 0});
}

int yk_finish_all_gather(const yoke_model *model)
{
    YK_TRY(yk_comm_await_all(model->sync->replicas));
    empty(model->sync->weights);
    FOR_EACH_BUCKET(&model->params)
    if (is_published(bucket) && bucket->has_copy && !publishes_copy(bucket))
        copy_kept_to_working(&model->params, bucket);
    return yk_device_status(model->device);
}

int yk_refresh_weights(const yoke_model *model)
{
    FOR_EACH_BUCKET(&model->params)
    {
        if (bucket->has_copy && bucket->zero_stage < 3)
            copy_kept_to_working(&model->params, bucket);
        if (publishes_copy(bucket))
            yk_start_all_gather(model, bucket);
    }
    return yk_finish_all_gather(model);
}

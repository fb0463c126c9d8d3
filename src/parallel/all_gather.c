#include "parallel/all_gather.h"

#include "parallel/shard.h"

typedef struct {
    int section;      /* whose weights it has, or is getting */
    yk_ticket ticket; /* of the last all-gather into it */
} weight_slot;

struct yk_all_gather {
    weight_slot slots[YK_SLOTS];
};

static void empty_slots(yk_all_gather *all_gather)
{
    for (int i = 0; i < YK_SLOTS; i++)
        all_gather->slots[i] = (weight_slot){.section = YK_NO_SECTION};
}

int yk_all_gather_open(yk_parallel *parallel)
{
    parallel->all_gather = yk_alloc(1, sizeof *parallel->all_gather);
    if (!parallel->all_gather)
        return YOKE_ENOMEM;
    empty_slots(parallel->all_gather);
    return YOKE_OK;
}

void yk_all_gather_close(yk_all_gather *all_gather)
{
    free(all_gather);
}

/* The whole bucket as ops read it, as one row. */
static yk_matrix working_copy_of(const yk_params *params, const yk_bucket *bucket)
{
    return (yk_matrix){
        .data = params->memory + bucket->working_at,
        .dtype = bucket->has_working_copy ? params->dtype : bucket->dtype,
        .stride = bucket->size,
    };
}

static void copy_resident_to_working(const yk_parallel *parallel, const yk_bucket *bucket)
{
    const yk_params *params = parallel->params;
    const yk_shard resident = yk_resident_shard(parallel, bucket);
    if (!resident.count)
        return;
    const yk_copy_args args = {
        .out = yk_matrix_from(working_copy_of(params, bucket), 0, bucket->resident.first),
        .x = {.data = resident.data, .dtype = resident.dtype, .stride = bucket->size},
        .rows = 1,
        .cols = resident.count,
    };
    params->device->backend->copy(params->device, &args);
}

/* In place: each replica has its shard where it belongs in `whole`. */
static yk_ticket gather(const yk_parallel *parallel, const yk_bucket *bucket, yk_matrix whole)
{
    const yk_collective collective = {
        .kind = YK_GATHER_PARTS,
        .data = whole.data,
        .count = bucket->size,
        .dtype = whole.dtype,
        .owner = bucket->owner,
    };
    return yk_comm_start(parallel->replica_comm, collective);
}

static weight_slot *slot_of(const yk_parallel *parallel, int section)
{
    return &parallel->all_gather->slots[yk_slot_of(&parallel->strategy, section)];
}

static int start_section(const yk_parallel *parallel, int section)
{
    weight_slot *slot = slot_of(parallel, section);
    if (slot->section == section)
        return YOKE_OK;
    YK_TRY(yk_comm_await(parallel->replica_comm, slot->ticket));
    slot->section = section;
    for (size_t i = 0; i < parallel->layout.buckets.count; i++) {
        const yk_bucket *bucket = &parallel->layout.buckets.items[i];
        if (bucket->section != section || bucket->zero_stage < 3)
            continue;
        copy_resident_to_working(parallel, bucket);
        slot->ticket = gather(parallel, bucket, working_copy_of(parallel->params, bucket));
    }
    return YOKE_OK;
}

int yk_all_gather_section(const yk_parallel *parallel, int section, int next)
{
    if (!yk_moves_in_lockstep(parallel, false))
        return YOKE_OK;
    YK_TRY(start_section(parallel, section));
    if (next != YK_NO_SECTION && slot_of(parallel, next) != slot_of(parallel, section))
        YK_TRY(start_section(parallel, next));
    return yk_comm_await(parallel->replica_comm, slot_of(parallel, section)->ticket);
}

static bool is_gathered_after_update(const yk_bucket *bucket)
{
    return bucket->is_held && (bucket->zero_stage == 1 || bucket->zero_stage == 2);
}

void yk_start_all_gather(const yk_parallel *parallel, const yk_bucket *bucket)
{
    const yk_params *params = parallel->params;
    if (!is_gathered_after_update(bucket))
        return;
    const yk_matrix master = {.data = params->memory + bucket->master_at, .dtype = YK_F32};
    gather(parallel, bucket,
           yk_is_read_as_copy_only(bucket) ? working_copy_of(params, bucket) : master);
}

int yk_finish_all_gather(const yk_parallel *parallel)
{
    YK_TRY(yk_comm_await_all(parallel->replica_comm));
    empty_slots(parallel->all_gather);
    /* Where the master weights were gathered, the working copy still lacks the others' shards. */
    for (size_t i = 0; i < parallel->layout.buckets.count; i++) {
        const yk_bucket *bucket = &parallel->layout.buckets.items[i];
        if (is_gathered_after_update(bucket) && bucket->has_working_copy && bucket->read_as_master)
            copy_resident_to_working(parallel, bucket);
    }
    return yk_device_status(parallel->params->device);
}

int yk_refresh_weights(const yk_parallel *parallel)
{
    for (size_t i = 0; i < parallel->layout.buckets.count; i++) {
        const yk_bucket *bucket = &parallel->layout.buckets.items[i];
        if (bucket->has_working_copy && bucket->zero_stage < 3)
            copy_resident_to_working(parallel, bucket);
        if (yk_is_read_as_copy_only(bucket))
            yk_start_all_gather(parallel, bucket);
    }
    return yk_finish_all_gather(parallel);
}

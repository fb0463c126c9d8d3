#include "parallel/layout.h"

#include <string.h>

int yk_slot_of(const yk_strategy *strategy, int section)
{
    /* The embedding and the head may be far larger than a block, so they share a slot. */
    return (section ? section : yk_section_count(strategy) - 1) % YK_SLOTS;
}

static int stage_of(const yk_strategy *strategy, int section)
{
    int stage = 0;
    while (strategy->starts[stage + 1] <= section)
        stage++;
    return stage;
}

/* The fields that decide a parameter's bucket. One that no op was seen to read goes everywhere. */
static yk_bucket kind_of_bucket(const yk_params *params, const yk_strategy *strategy,
                                const yk_param *param)
{
    bool is_traced = param->first_section >= 0, is_vector = yk_is_vector(param);
    yk_bucket bucket = {
        .frozen = param->frozen,
        .is_vectors = is_vector,
        .decays = yk_decays(param),
        .read_as_master = is_vector || !is_traced || param->read_as_master,
        .read_as_working =
            (is_vector || !is_traced || param->read_as_working) && !yk_is_compressed(param),
        .dtype = yk_master_dtype(params, param),
    };
    int first = is_traced ? stage_of(strategy, param->first_section) : 0;
    int last = is_traced ? stage_of(strategy, param->last_section) : strategy->stages - 1;
    if (first != last) {
        bucket.reach = is_traced && !param->in_blocks ? YK_AT_BOTH_ENDS : YK_IN_ALL_STAGES;
        bucket.section = YK_NO_SECTION;
    } else if (param->first_section != param->last_section ||
               (bucket.read_as_master && bucket.read_as_working)) {
        bucket.reach = YK_IN_ONE_STAGE;
        bucket.stage = first;
        bucket.section = strategy->starts[first];
    } else {
        bucket.reach = YK_IN_ONE_SECTION;
        bucket.stage = first;
        bucket.section = param->first_section;
    }
    return bucket;
}

static int64_t sort_key(const yk_bucket *bucket)
{
    return (int64_t)bucket->frozen << 48 | (int64_t)(bucket->section + 1) << 9 |
           bucket->reach << 6 | bucket->dtype << 4 | bucket->is_vectors << 3 | bucket->decays << 2 |
           bucket->read_as_master << 1 | bucket->read_as_working;
}

/* Binary search for the index that a bucket of that kind has, or would have. */
static size_t find_bucket(const yk_layout *layout, const yk_bucket *kind)
{
    size_t low = 0, high = layout->buckets.count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (sort_key(&layout->buckets.items[middle]) < sort_key(kind))
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static int make_buckets(yk_layout *layout, const yk_params *params, const yk_strategy *strategy)
{
    layout->buckets.count = 0;
    for (size_t i = 0; i < params->list.count; i++) {
        const yk_bucket kind = kind_of_bucket(params, strategy, params->list.items[i]);
        size_t at = find_bucket(layout, &kind);
        if (at < layout->buckets.count && sort_key(&layout->buckets.items[at]) == sort_key(&kind))
            continue;
        YK_TRY(yk_list_reserve(&layout->buckets, 1));
        yk_bucket *buckets = layout->buckets.items;
        memmove(buckets + at + 1, buckets + at, (layout->buckets.count - at) * sizeof *buckets);
        buckets[at] = kind;
        layout->buckets.count++;
    }
    return YOKE_OK;
}

/* Buckets are padded, so that each replica's shard is aligned. */
static int number_elements(yk_layout *layout, const yk_params *params, const yk_strategy *strategy)
{
    yk_bucket *buckets = layout->buckets.items;
    layout->positions.count = 0;
    for (size_t i = 0; i < params->list.count; i++) {
        const yk_bucket kind = kind_of_bucket(params, strategy, params->list.items[i]);
        const size_t at = find_bucket(layout, &kind);
        const yk_param_position position = {.bucket = at, .first = buckets[at].size};
        YK_TRY(yk_list_push(&layout->positions, position));
        buckets[at].size += params->list.items[i]->size;
    }
    int64_t next = 0;
    layout->trained_size = 0;
    layout->trained_buckets = 0;
    for (size_t i = 0; i < layout->buckets.count; i++) {
        yk_bucket *bucket = &buckets[i];
        bucket->first = next;
        bucket->size = yk_round_up(bucket->size, (int64_t)YK_ALIGNED_ELEMENTS * strategy->replicas);
        next += bucket->size;
        if (!bucket->frozen) {
            layout->trained_size += bucket->size;
            layout->trained_buckets++;
        }
    }
    for (size_t i = 0; i < layout->positions.count; i++)
        layout->positions.items[i].first += buckets[layout->positions.items[i].bucket].first;
    return YOKE_OK;
}

static int zero_stage_of(const yk_strategy *strategy, const yk_bucket *bucket)
{
    if (bucket->is_vectors || strategy->replicas == 1)
        return 0; /* vectors are too small to be worth sharding */
    /* What several sections read, or add a gradient to, cannot pass through a slot. */
    int zero_stage = YK_MIN(strategy->zero_stage, bucket->reach == YK_IN_ONE_SECTION ? 3 : 1);
    /* Below stage 3 only gradients and state are sharded, and a frozen bucket has neither. */
    return bucket->frozen && zero_stage < 3 ? 0 : zero_stage;
}

static int least_of(const int64_t *values, int count)
{
    int least = 0;
    for (int i = 1; i < count; i++)
        least = values[i] < values[least] ? i : least;
    return least;
}

/* Decides which buckets this rank holds, and its shard of each. */
static int shard_buckets(yk_layout *layout, yk_dtype working_dtype, const yk_strategy *strategy)
{
    YK_AUTO_FREE int64_t *owned_sizes = yk_alloc((size_t)strategy->replicas, sizeof *owned_sizes);
    if (!owned_sizes)
        return YOKE_ENOMEM;
    const bool is_last_stage = strategy->stage == strategy->stages - 1;
    for (size_t i = 0; i < layout->buckets.count; i++) {
        yk_bucket *bucket = &layout->buckets.items[i];
        bucket->is_held = bucket->stage == strategy->stage || bucket->reach == YK_IN_ALL_STAGES ||
                          (bucket->reach == YK_AT_BOTH_ENDS && is_last_stage);
        bucket->zero_stage = zero_stage_of(strategy, bucket);
        bucket->owner = YK_EVEN_PARTS;
        bucket->has_working_copy = bucket->dtype != working_dtype && bucket->read_as_working;
        if (!bucket->is_held)
            continue;
        if (strategy->keeps_buckets_whole && bucket->zero_stage && !bucket->frozen) {
            bucket->owner = least_of(owned_sizes, strategy->replicas);
            owned_sizes[bucket->owner] += bucket->size;
        }
        const yk_range whole = {.count = bucket->size};
        const yk_range part =
            yk_part_of(bucket->size, bucket->owner, strategy->replica, strategy->replicas);
        bucket->updated = bucket->zero_stage ? part : whole;
        bucket->resident =
            bucket->zero_stage == 3 || yk_is_read_as_copy_only(bucket) ? bucket->updated : whole;
    }
    return YOKE_OK;
}

/* A bump allocator of offsets. */
static size_t take(size_t *used, int64_t count, size_t width)
{
    const size_t start = *used;
    *used += (size_t)count * width;
    return start;
}

/* What stays in place for the whole run. A frozen bucket takes no room but for its weights. */
static void place_resident(yk_layout *layout, yk_dtype working_dtype, size_t *bytes, size_t *floats)
{
    size_t updated = 0;
    for (size_t i = 0; i < layout->buckets.count; i++) {
        yk_bucket *bucket = &layout->buckets.items[i];
        if (!bucket->is_held)
            continue;
        bucket->resident_at = take(bytes, bucket->resident.count, yk_dtype_size(bucket->dtype));
        bucket->master_at = bucket->resident_at;
        bucket->working_at = bucket->has_working_copy && bucket->zero_stage < 3
                                 ? take(bytes, bucket->size, yk_dtype_size(working_dtype))
                                 : bucket->resident_at;
        if (bucket->frozen)
            continue;
        if (bucket->zero_stage < 2) {
            bucket->grad_at = (int64_t)take(floats, bucket->size, 1);
            bucket->sum_at = bucket->grad_at + bucket->updated.first;
        } else {
            bucket->sum_at = (int64_t)take(floats, bucket->updated.count, 1);
        }
        bucket->state_at = (int64_t)take(&updated, bucket->updated.count, 1);
    }
    layout->updated_size = (int64_t)updated;
}

/* A section's all-gathered weights (ZeRO stage 3) and unreduced gradients (stages 2 and 3). */
static void place_section(yk_layout *layout, yk_dtype working_dtype, int section, size_t *bytes,
                          size_t *floats)
{
    for (size_t i = 0; i < layout->buckets.count; i++) {
        yk_bucket *bucket = &layout->buckets.items[i];
        if (bucket->section != section)
            continue;
        if (bucket->zero_stage == 3) {
            const yk_dtype dtype = bucket->has_working_copy ? working_dtype : bucket->dtype;
            bucket->working_at = take(bytes, bucket->size, yk_dtype_size(dtype));
            bucket->master_at = bucket->working_at;
        }
        if (bucket->zero_stage >= 2 && !bucket->frozen)
            bucket->grad_at = (int64_t)take(floats, bucket->size, 1);
    }
}

/* Each slot is as large as the largest section that passes through it. */
static void place_slots(yk_layout *layout, yk_dtype working_dtype, const yk_strategy *strategy,
                        size_t *bytes, size_t *floats)
{
    const int first = strategy->starts[strategy->stage];
    const int end = strategy->starts[strategy->stage + 1];
    for (int slot = 0; slot < YK_SLOTS; slot++) {
        const size_t first_byte = *bytes, first_float = *floats;
        for (int section = first; section < end; section++) {
            if (yk_slot_of(strategy, section) != slot)
                continue;
            size_t end_byte = first_byte, end_float = first_float;
            place_section(layout, working_dtype, section, &end_byte, &end_float);
            *bytes = YK_MAX(*bytes, end_byte);
            *floats = YK_MAX(*floats, end_float);
        }
    }
}

static void place_params(const yk_layout *layout, yk_params *params)
{
    for (size_t i = 0; i < params->list.count; i++) {
        yk_param *param = params->list.items[i];
        const yk_bucket *bucket = yk_bucket_of(layout, param);
        const int64_t within = yk_first_element(layout, param) - bucket->first;
        param->master_at = bucket->master_at + (size_t)within * yk_dtype_size(bucket->dtype);
        param->working_at = bucket->working_at + (size_t)within * yk_dtype_size(params->dtype);
        param->grad_at = bucket->grad_at + within;
    }
}

int yk_lay_out(yk_layout *layout, yk_params *params, const yk_strategy *strategy)
{
    YK_TRY(make_buckets(layout, params, strategy));
    YK_TRY(number_elements(layout, params, strategy));
    YK_TRY(shard_buckets(layout, params->dtype, strategy));
    size_t bytes = 0, floats = 0;
    place_resident(layout, params->dtype, &bytes, &floats);
    place_slots(layout, params->dtype, strategy, &bytes, &floats);
    place_params(layout, params);
    params->bytes = YK_MAX(bytes, YK_DEVICE_ALIGNMENT);
    layout->grad_size = (int64_t)YK_MAX(floats, YK_ALIGNED_ELEMENTS);
    return YOKE_OK;
}

void yk_layout_free(yk_layout *layout)
{
    free(layout->buckets.items);
    free(layout->positions.items);
}

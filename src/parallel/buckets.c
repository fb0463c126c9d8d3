/* Groups parameters into buckets, and decides what this rank holds of each, and where. */
#include <string.h>

#include "autograd/params.h"

int yk_slot_of(const yk_parallelism *parallelism, int section)
{
    /* The embedding and the head may be far larger than a block, so they share one. */
    return (section ? section : parallelism->starts[parallelism->stages] - 1) % 2;
}

static int stage_of(const yk_parallelism *parallelism, int section)
{
    int stage = 0;
    while (parallelism->starts[stage + 1] <= section)
        stage++;
    return stage;
}

/* Only the fields that tell buckets apart. One that no op was seen to read goes everywhere. */
static yk_bucket kind_of_bucket(const yk_params *params, const yk_param *param)
{
    const yk_parallelism *s = &params->parallelism;
    bool is_traced = param->first_section >= 0, is_vector = yk_is_vector(param);
    yk_bucket bucket = {.frozen = param->frozen,
                        .is_vectors = is_vector,
                        .read_as_master = is_vector || !is_traced || param->read_as_master,
                        .read_as_working = is_vector || !is_traced || param->read_as_working,
                        .dtype = yk_master_dtype(params, param)};
    int first = is_traced ? stage_of(s, param->first_section) : 0;
    int last = is_traced ? stage_of(s, param->last_section) : s->stages - 1;
    if (first != last) {
        bucket.reach = is_traced && !param->in_blocks ? YK_AT_BOTH_ENDS : YK_IN_ALL_STAGES;
        bucket.section = -1;
    } else if (param->first_section != param->last_section ||
               (bucket.read_as_master && bucket.read_as_working)) {
        bucket.reach = YK_IN_ONE_STAGE;
        bucket.stage = first;
        bucket.section = s->starts[first];
    } else {
        bucket.stage = first;
        bucket.section = param->first_section;
    }
    return bucket;
}

static int64_t sort_key(const yk_bucket *bucket)
{
    return (int64_t)bucket->frozen << 48 | (int64_t)(bucket->section + 1) << 8 |
           bucket->reach << 3 | bucket->is_vectors << 2 | bucket->read_as_master << 1 |
           bucket->read_as_working;
}

/* Where a bucket of that kind is in the list, or belongs. */
static size_t place_of(const yk_params *params, const yk_bucket *kind)
{
    size_t low = 0, high = params->buckets.count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (sort_key(&params->buckets.items[middle]) < sort_key(kind))
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static int make_buckets(yk_params *params)
{
    params->buckets.count = 0;
    for (size_t i = 0; i < params->list.count; i++) {
        const yk_bucket kind = kind_of_bucket(params, params->list.items[i]);
        size_t at = place_of(params, &kind);
        if (at < params->buckets.count && sort_key(&params->buckets.items[at]) == sort_key(&kind))
            continue;
        YK_TRY(yk_list_reserve(&params->buckets, 1));
        yk_bucket *buckets = params->buckets.items;
        memmove(buckets + at + 1, buckets + at, (params->buckets.count++ - at) * sizeof *buckets);
        buckets[at] = kind;
    }
    return YOKE_OK;
}

static void number_elements(yk_params *params)
{
    yk_bucket *buckets = params->buckets.items;
    for (size_t i = 0; i < params->list.count; i++) {
        yk_param *param = params->list.items[i];
        const yk_bucket kind = kind_of_bucket(params, param);
        param->bucket = place_of(params, &kind);
        param->offset = buckets[param->bucket].size;
        buckets[param->bucket].size += param->size;
    }
    params->trained_size = 0;
    params->trained_buckets = 0;
    for (size_t i = 0; i < params->buckets.count; i++) {
        buckets[i].first = i ? buckets[i - 1].first + buckets[i - 1].size : 0;
        buckets[i].size = yk_round_up(buckets[i].size,
                                      (int64_t)YK_ALIGNED_ELEMENTS * params->parallelism.replicas);
        params->trained_size += buckets[i].frozen ? 0 : buckets[i].size;
        params->trained_buckets += !buckets[i].frozen;
    }
    for (size_t i = 0; i < params->list.count; i++)
        params->list.items[i]->offset += buckets[params->list.items[i]->bucket].first;
}

/* Vectors are too small to be worth sharding, and what several sections read cannot come and go. */
static int zero_stage_of(const yk_parallelism *s, const yk_bucket *bucket)
{
    int most = bucket->is_vectors || s->replicas == 1 ? 0
               : bucket->reach == YK_IN_ONE_SECTION   ? 3
                                                      : 1;
    int level = YK_MIN(s->zero, most);
    return bucket->frozen && level < 3 ? 0 : level;
}

static int lightest(const int64_t *loads, int count)
{
    int best = 0;
    for (int i = 1; i < count; i++)
        best = loads[i] < loads[best] ? i : best;
    return best;
}

static int divide(yk_params *params)
{
    const yk_parallelism *s = &params->parallelism;
    YK_AUTO_FREE int64_t *loads = yk_alloc((size_t)s->replicas, sizeof *loads);
    if (!loads)
        return YOKE_ENOMEM;
    for (yk_bucket *u = params->buckets.items; u < params->buckets.items + params->buckets.count;
         u++) {
        u->is_held = u->stage == s->stage || u->reach == YK_IN_ALL_STAGES ||
                     (u->reach == YK_AT_BOTH_ENDS && s->stage == s->stages - 1);
        u->zero_stage = zero_stage_of(s, u);
        u->owner = YK_EVEN_PARTS;
        u->has_copy = u->dtype != params->dtype && u->read_as_working;
        if (!u->is_held)
            continue;
        if (s->keeps_buckets_whole && u->zero_stage && !u->frozen)
            loads[u->owner = lightest(loads, s->replicas)] += u->size;
        const yk_range whole = {0, u->size};
        u->own = u->zero_stage ? yk_part_of(u->size, u->owner, s->replica, s->replicas) : whole;
        u->kept = u->zero_stage == 3 || (u->has_copy && !u->read_as_master) ? u->own : whole;
    }
    return YOKE_OK;
}

static size_t take(size_t *used, int64_t count, size_t width)
{
    *used += (size_t)count * width;
    return *used - (size_t)count * width;
}

/* Lays each section's buckets of `level` or more side by side in its slot, after `*used`. */
static void fill_slots(yk_params *params, int level, size_t *used)
{
    const yk_parallelism *s = &params->parallelism;
    for (int slot = 0; slot < 2; slot++) {
        size_t start = *used;
        for (int section = s->starts[s->stage]; section < s->starts[s->stage + 1]; section++) {
            size_t at = start;
            for (size_t i = 0; i < params->buckets.count && yk_slot_of(s, section) == slot; i++) {
                yk_bucket *u = &params->buckets.items[i];
                if (u->section != section || u->zero_stage < level)
                    continue;
                if (level == 3)
                    u->master_at = u->working_at =
                        take(&at, u->size, yk_dtype_size(u->has_copy ? params->dtype : u->dtype));
                else if (!u->frozen)
                    u->grad_at = (int64_t)take(&at, u->size, 1);
            }
            *used = YK_MAX(*used, at);
        }
    }
}

static void place(yk_params *params)
{
    size_t bytes = 0, grads = 0, owned = 0;
    for (yk_bucket *u = params->buckets.items; u < params->buckets.items + params->buckets.count;
         u++) {
        if (!u->is_held)
            continue;
        u->kept_at = u->master_at = u->working_at =
            take(&bytes, u->kept.count, yk_dtype_size(u->dtype));
        if (u->has_copy && u->zero_stage < 3)
            u->working_at = take(&bytes, u->size, yk_dtype_size(params->dtype));
        if (u->frozen)
            continue;
        u->grad_at = (int64_t)take(&grads, u->zero_stage < 2 ? u->size : u->own.count, 1);
        u->sum_at = u->grad_at + (u->zero_stage < 2 ? u->own.first : 0);
        u->state_at = (int64_t)take(&owned, u->own.count, 1);
    }
    fill_slots(params, 3, &bytes);
    fill_slots(params, 2, &grads);
    params->bytes = YK_MAX(bytes, YK_DEVICE_ALIGNMENT);
    params->grad_size = (int64_t)YK_MAX(grads, YK_ALIGNED_ELEMENTS);
    params->own_size = (int64_t)owned;
}

int yk_params_lay_out(yk_params *params, yk_parallelism parallelism)
{
    params->parallelism = parallelism;
    YK_TRY(make_buckets(params));
    number_elements(params);
    YK_TRY(divide(params));
    place(params);
    params->first_backward_section = parallelism.starts[parallelism.stages] - 1;
    for (size_t i = 0; i < params->list.count; i++) {
        yk_param *param = params->list.items[i];
        const yk_bucket *bucket = yk_bucket_of(params, param);
        const size_t skipped = (size_t)(param->offset - bucket->first);
        param->master_at = bucket->master_at + skipped * yk_dtype_size(bucket->dtype);
        param->working_at = bucket->working_at + skipped * yk_dtype_size(params->dtype);
        param->grad_at = bucket->grad_at + (int64_t)skipped;
        if (!param->frozen && param->first_section >= 0)
            params->first_backward_section =
                YK_MIN(params->first_backward_section, param->first_section);
    }
    return YOKE_OK;
}

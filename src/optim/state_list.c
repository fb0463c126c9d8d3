#include "optim/state_list.h"

static int add(yk_state_list *list, yk_state_entry e)
{
    const yk_state_array *array = e.array;
    YK_TRY(yk_list_push(&list->entries, e));
    YK_TRY(yk_list_reserve(&list->tensors, 1));
    yk_tensor_info info = e.source->info;
    if (array == &yk_moment_blocks)
        info = (yk_tensor_info){
            .rank = 2,
            .shape = {yk_array_length(array, e.source) / YK_BLOCK_FLOATS, YK_BLOCK_FLOATS}};
    else if (array->length)
        info = (yk_tensor_info){.rank = 1, .shape = {yk_array_length(array, e.source)}};
    info.name = yk_format("%s.%s", e.source->info.name, array->name);
    list->tensors.items[list->tensors.count++] = info;
    return info.name ? YOKE_OK : YOKE_ENOMEM;
}

int yk_state_list_fill(yk_state_list *list)
{
    YK_TRY(yk_optimizer_check_state(list->optimizer));
    const yk_optimizer *optimizer = list->optimizer;
    const yoke_model *model = optimizer->model;
    yk_state_entry next = {0};
    for (size_t i = 0; i < model->catalog.tensors.count; i++) {
        next.source = &model->catalog.tensors.items[i];
        const yk_state_arrays arrays = yk_arrays_of(optimizer, next.source);
        for (int array = 0; array < arrays.count; array++) {
            next.array = &arrays.items[array];
            YK_TRY(add(list, next));
            next.copied_at += yk_array_length(next.array, next.source);
            next.local_at += yk_room_for(optimizer, next.array, next.source);
        }
    }
    return YOKE_OK;
}

void yk_state_list_release(yk_state_list *list)
{
    for (size_t i = 0; i < list->tensors.count; i++)
        free((char *)list->tensors.items[i].name);
    free(list->tensors.items);
    free(list->entries.items);
}

/* A whole tensor's state is owned by the rank that owns the tensor's first element. */
static yk_shard whole_array(const yk_optimizer *optimizer, const yk_state_entry *e, bool only_owned)
{
    const yoke_model *model = optimizer->model;
    bool is_here = yk_is_updated_here(model, e->source);
    if (only_owned) {
        const yk_shard owned = yk_owned_weights(model, e->source);
        is_here = owned.count > 0 && owned.first == 0;
    }
    return (yk_shard){
        .data = optimizer->state + e->local_at,
        .dtype = YK_F32,
        .count = is_here ? yk_array_length(e->array, e->source) : 0,
    };
}

/* For a kind that quantizes. The owned elements are among the updated ones. */
static yk_shard array_part(const yk_optimizer *optimizer, const yk_state_entry *e, bool only_owned)
{
    const yk_range held = yk_array_part(e->array, yk_updated_part(optimizer->model, e->source));
    const yk_shard shard = {.data = optimizer->state + e->local_at,
                            .dtype = YK_F32,
                            .first = held.first,
                            .count = held.count};
    if (!only_owned)
        return shard;
    const yk_shard weights = yk_owned_weights(optimizer->model, e->source);
    const yk_range owned =
        yk_array_part(e->array, (yk_range){.first = weights.first, .count = weights.count});
    return yk_shard_within(shard, owned.first, owned.count);
}

yk_shard yk_state_shard(const void *user, size_t key, bool only_owned)
{
    const yk_state_list *list = user;
    const yk_optimizer *optimizer = list->optimizer;
    const yoke_model *model = optimizer->model;
    const yk_state_entry *e = &list->entries.items[key];
    if (optimizer->kind->needs_whole_tensors)
        return whole_array(optimizer, e, only_owned);
    if (optimizer->kind->quantizes)
        return array_part(optimizer, e, only_owned);
    const yk_bucket *bucket = yk_bucket_of_tensor(model, e->source);
    const int array = (int)(e->array - optimizer->arrays);
    yk_shard shard = yk_updated_shard(bucket, yk_state_of_bucket(optimizer, array, bucket));
    if (only_owned)
        shard = yk_owned_shard(model->parallel, bucket, shard);
    return yk_shard_in_tensor(model, shard, e->source);
}

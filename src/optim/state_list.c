#include "optim/state_list.h"

static int add(yk_state_list *list, yk_state_entry e)
{
    const yk_state_array *array = &list->optimizer->arrays[e.array];
    YK_TRY(yk_list_push(&list->entries, e));
    YK_TRY(yk_list_reserve(&list->tensors, 1));
    yk_tensor_info info = e.source->info;
    if (array->length)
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
        if (next.source->param->frozen)
            continue;
        for (next.array = 0; next.array < optimizer->array_count; next.array++) {
            const int64_t length = yk_array_length(&optimizer->arrays[next.array], next.source);
            YK_TRY(add(list, next));
            next.copied_at += length;
            next.local_at += yk_is_updated_here(model, next.source) ? length : 0;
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
        .count = is_here ? yk_array_length(&optimizer->arrays[e->array], e->source) : 0,
    };
}

yk_shard yk_state_shard(const void *user, size_t key, bool only_owned)
{
    const yk_state_list *list = user;
    const yk_optimizer *optimizer = list->optimizer;
    const yoke_model *model = optimizer->model;
    const yk_state_entry *e = &list->entries.items[key];
    if (optimizer->kind->needs_whole_tensors)
        return whole_array(optimizer, e, only_owned);
    const yk_bucket *bucket = yk_bucket_of_tensor(model, e->source);
    yk_shard shard = yk_updated_shard(bucket, yk_state_of_bucket(optimizer, e->array, bucket));
    if (only_owned)
        shard = yk_owned_shard(model->parallel, bucket, shard);
    return yk_shard_in_tensor(model, shard, e->source);
}

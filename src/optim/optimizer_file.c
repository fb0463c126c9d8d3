/* The optimizer's state on disk. It goes by the Hub's tensors, so no layout of ours is in it. */
#include "base/log.h"
#include "optim/state.h"
#include "parallel/fetch.h"
#include "weights/restore.h"

/* One array of one tensor's state. */
typedef struct {
    const yk_hub_tensor *source;
    int array;
    int64_t local_at;  /* in this rank's state, for a kind that needs whole tensors */
    int64_t copied_at; /* in a copy, where all lie end to end */
} entry;

typedef struct {
    const yk_optimizer *optimizer;
    const float *copy;
    YK_LIST(yk_tensor_info) tensors; /* owns the names */
    YK_LIST(entry) entries;
} listing;

static int add(listing *list, entry e)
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

static int list_state(listing *list)
{
    const yk_optimizer *optimizer = list->optimizer;
    const yoke_model *model = optimizer->model;
    entry next = {0};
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

int64_t yk_optimizer_whole_size(const yk_optimizer *optimizer)
{
    const yk_catalog *catalog = &optimizer->model->catalog;
    int64_t size = 0;
    for (size_t i = 0; i < catalog->tensors.count; i++) {
        const yk_hub_tensor *tensor = &catalog->tensors.items[i];
        for (int array = 0; array < optimizer->array_count && !tensor->param->frozen; array++)
            size += yk_array_length(&optimizer->arrays[array], tensor);
    }
    return size;
}

static void release(listing *list)
{
    for (size_t i = 0; i < list->tensors.count; i++)
        free((char *)list->tensors.items[i].name);
    free(list->tensors.items);
    free(list->entries.items);
}

/* A whole tensor's state is owned by the rank that owns the tensor's first element. */
static yk_shard whole_array(const yk_optimizer *optimizer, const entry *e, bool only_owned)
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

/* The key is the entry's index. */
static yk_shard shard_of(const void *user, size_t key, bool only_owned)
{
    const listing *list = user;
    const yk_optimizer *optimizer = list->optimizer;
    const yoke_model *model = optimizer->model;
    const entry *e = &list->entries.items[key];
    if (optimizer->kind->needs_whole_tensors)
        return whole_array(optimizer, e, only_owned);
    const yk_bucket *bucket = yk_bucket_of_tensor(model, e->source);
    yk_shard shard = yk_updated_shard(bucket, yk_state_of_bucket(optimizer, e->array, bucket));
    if (only_owned)
        shard = yk_owned_shard(model->parallel, bucket, shard);
    return yk_shard_in_tensor(model, shard, e->source);
}

static yk_sharded sharded(const listing *list)
{
    return (yk_sharded){
        .parallel = list->optimizer->model->parallel, .shard_of = shard_of, .user = list};
}

static int supply(void *user, size_t index, int64_t first, int64_t count, float *out)
{
    const listing *list = user;
    if (!list->copy)
        return yk_fetch(sharded(list), index, first, count, out);
    memcpy(out, list->copy + list->entries.items[index].copied_at + first,
           (size_t)count * sizeof *out);
    return YOKE_OK;
}

int yk_optimizer_copy(const yk_optimizer *optimizer, float *copy)
{
    listing list = {.optimizer = optimizer};
    int status = list_state(&list);
    for (size_t i = 0; !status && optimizer->model->rank->index == 0 && i < list.tensors.count; i++)
        status = supply(&list, i, 0, yk_tensor_info_count(&list.tensors.items[i]),
                        copy + list.entries.items[i].copied_at);
    if (!status)
        status = yk_finish_fetching(sharded(&list));
    release(&list);
    return status;
}

int yk_optimizer_save(const yk_optimizer *optimizer, const float *copy, const char *folder)
{
    listing list = {.optimizer = optimizer, .copy = copy};
    int status = list_state(&list);
    const yk_save save = {
        .tensors = list.tensors.items,
        .count = list.tensors.count,
        .source = supply,
        .user = &list,
        .dtype = YK_F32,
        .format = YK_SAFETENSORS,
        .role = YK_OPTIMIZER,
    };
    if (!status && optimizer->model->rank->index == 0 && folder)
        status = yk_weights_save(folder, &save);
    /* The other ranks are released even after a failure, so that the job can go on. */
    int released = copy ? YOKE_OK : yk_finish_fetching(sharded(&list));
    release(&list);
    return released ? released : status;
}

int yk_optimizer_restore(yk_optimizer *optimizer, const char *folder)
{
    const yoke_model *model = optimizer->model;
    listing list = {.optimizer = optimizer};
    yk_repo *repo = NULL;
    yk_weights *files = NULL;
    int status = list_state(&list);
    if (!status)
        status = yk_repo_open(&repo, folder, NULL);
    if (!status)
        status = yk_weights_open(&files, repo, YK_OPTIMIZER);
    for (size_t i = 0; !status && i < list.tensors.count; i++) {
        const yk_tensor_info *wanted = &list.tensors.items[i];
        if (yk_was_frozen_table(model, list.entries.items[i].source, files, wanted->name))
            yk_log_warning("%s has no %s, which starts at zero", folder, wanted->name);
        else
            status = yk_upload_tensor(model->device, files, wanted, shard_of(&list, i, false));
    }
    yk_weights_close(files);
    yk_repo_close(repo);
    release(&list);
    return status;
}

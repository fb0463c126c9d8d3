#include "optim/stash.h"

#include "base/system.h"
#include "optim/state_list.h"

enum { PIECE = 1 << 20 };

/* This rank's part of one array of a tensor's state. */
typedef struct {
    char *name;     /* NULL once it has been taken out */
    int64_t length; /* of the whole array */
    int64_t updates;
    yk_shard owned; /* whose data is on the host */
} stashed_array;

struct yoke_stash {
    YK_LIST(stashed_array) arrays;
    json_t *record;
};

int yoke_stash_new(yoke_stash **out)
{
    *out = yk_alloc(1, sizeof **out);
    return *out ? YOKE_OK : YOKE_ENOMEM;
}

static void forget(stashed_array *array)
{
    free(array->name);
    free(array->owned.data);
    *array = (stashed_array){0};
}

void yoke_stash_free(yoke_stash *stash)
{
    if (!stash)
        return;
    for (size_t i = 0; i < stash->arrays.count; i++)
        forget(&stash->arrays.items[i]);
    free(stash->arrays.items);
    json_decref(stash->record);
    free(stash);
}

const json_t *yk_stash_record(const yoke_stash *stash)
{
    return stash->record;
}

static stashed_array *find(const yoke_stash *stash, const char *name)
{
    for (size_t i = 0; i < stash->arrays.count; i++) {
        stashed_array *array = &stash->arrays.items[i];
        if (array->name && !strcmp(array->name, name))
            return array;
    }
    return NULL;
}

static void drop_forgotten(yoke_stash *stash)
{
    size_t kept = 0;
    for (size_t i = 0; i < stash->arrays.count; i++)
        if (stash->arrays.items[i].name)
            stash->arrays.items[kept++] = stash->arrays.items[i];
    stash->arrays.count = kept;
}

static size_t tensor_number(const yk_state_list *list, size_t key)
{
    return (size_t)(list->entries.items[key].source -
                    list->optimizer->model->catalog.tensors.items);
}

static int add_array(yoke_stash *stash, const yk_state_list *list, size_t key)
{
    yk_device *device = list->optimizer->model->device;
    const yk_tensor_info *info = &list->tensors.items[key];
    const yk_shard owned = yk_state_shard(list, key, true);
    stashed_array *earlier = find(stash, info->name);
    if (earlier)
        forget(earlier);
    YK_TRY(yk_list_reserve(&stash->arrays, 1));
    stashed_array *array = &stash->arrays.items[stash->arrays.count++];
    *array = (stashed_array){
        .name = yk_format("%s", info->name),
        .length = yk_tensor_info_count(info),
        .updates = yk_updates_of(list->optimizer, tensor_number(list, key)),
        .owned = owned,
    };
    array->owned.data = yk_alloc((size_t)owned.count, sizeof(float));
    if (!array->name || !array->owned.data) {
        forget(array);
        return YOKE_ENOMEM;
    }
    if (owned.count)
        device->backend->download(device, array->owned.data, owned.data,
                                  (size_t)owned.count * sizeof(float));
    if (device->is_host && owned.count) /* so that the host never holds the state twice */
        yk_discard_pages(owned.data, (size_t)owned.count * sizeof(float));
    return yk_device_status(device);
}

int yk_stash_add(yoke_stash *stash, yk_optimizer *optimizer, json_t *record)
{

    /* All ranks may be on this host, and stash at the same moment. */
    const size_t bytes = sizeof(float) * (size_t)yk_optimizer_whole_size(optimizer);
    if (bytes > yk_spare_memory() / 2)
        return yk_fail(YOKE_ENOMEM, "the host has no room for the optimizer's state");
    json_decref(stash->record);
    stash->record = json_incref(record);
    yk_state_list list = {.optimizer = optimizer};
    int status = yk_state_list_fill(&list);
    optimizer->is_stashed |= !status;
    for (size_t i = 0; !status && i < list.tensors.count; i++)
        status = add_array(stash, &list, i);
    yk_state_list_release(&list);
    return status;
}

/* Owned shards are in the order of the ranks, so joined they are the whole piece. */
static int upload_piece(const yoke_model *model, const stashed_array *array, yk_range piece,
                        yk_shard to, yk_bytes *joined)
{
    const yk_shard own = yk_shard_within(array->owned, piece.first, piece.count);
    YK_TRY(yk_join(model->rank, yk_everyone(model->rank), "restoring the optimizer", false,
                   own.data, (size_t)own.count * sizeof(float), joined));
    if (joined->count != (size_t)piece.count * sizeof(float))
        return yk_fail(YOKE_EINVALID, "the optimizer's state was stashed by other ranks");
    to = yk_shard_within(to, piece.first, piece.count);
    if (to.count)
        model->device->backend->upload(model->device, to.data,
                                       joined->items +
                                           (size_t)(to.first - piece.first) * sizeof(float),
                                       (size_t)to.count * sizeof(float));
    return yk_device_status(model->device);
}

static int upload_array(const yk_state_list *list, size_t key, const stashed_array *array)
{
    const yk_shard to = yk_state_shard(list, key, false);
    yk_bytes joined = {0};
    int status = YOKE_OK;
    for (int64_t first = 0; !status && first < array->length; first += PIECE) {
        const yk_range piece = {.first = first, .count = YK_MIN(PIECE, array->length - first)};
        status = upload_piece(list->optimizer->model, array, piece, to, &joined);
    }
    free(joined.items);
    return status;
}

int yk_stash_take(yoke_stash *stash, yk_optimizer *optimizer)
{
    YK_AUTO_FREE int64_t *updates =
        yk_alloc(optimizer->model->catalog.tensors.count, sizeof *updates);
    yk_state_list list = {.optimizer = optimizer};
    int status = updates ? yk_state_list_fill(&list) : YOKE_ENOMEM;
    yk_forget_idle_blocks(optimizer);
    for (size_t i = 0; !status && i < list.tensors.count; i++) {
        const yk_tensor_info *info = &list.tensors.items[i];
        stashed_array *array = find(stash, info->name);
        if (!array)
            continue;
        if (array->length == yk_tensor_info_count(info)) {
            updates[tensor_number(&list, i)] = array->updates;
            status = upload_array(&list, i, array);
        }
        forget(array);
    }
    yk_state_list_release(&list);
    drop_forgotten(stash);
    return status ? status : yk_optimizer_set_updates(optimizer, updates);
}

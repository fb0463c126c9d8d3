#include "optim/state_arrays.h"

#include "base/printable.h"
#include "optim/moments.h"
#include "optim/state_list.h"
#include "weights/tensors.h"

enum { PIECE = 1 << 20 };

/* This rank's part of one array. */
typedef struct {
    yk_shard resident, owned;
    bool is_everywhere; /* every rank has all of it */
    int64_t length;     /* of all parts together */
    int moment;         /* for 8-bit moments, the one that was named; otherwise -1 */
} array_part;

/* A tensor's 8-bit moments go by the names that they would have in fp32. */
static bool is_called(const yk_state_list *list, size_t key, const char *name, int *moment)
{
    const yk_state_entry *entry = &list->entries.items[key];
    const size_t dot = strlen(entry->source->info.name);
    *moment = -1;
    if (entry->array != &yk_moment_blocks)
        return !strcmp(list->tensors.items[key].name, name);
    if (strncmp(list->tensors.items[key].name, name, dot + 1) != 0)
        return false;
    for (int i = 0; i < list->optimizer->array_count; i++)
        if (!strcmp(name + dot + 1, list->optimizer->arrays[i].name))
            *moment = i;
    return *moment >= 0;
}

static int find_in(const yk_state_list *list, const char *name, size_t count, array_part *part)
{
    const yoke_model *model = list->optimizer->model;
    for (size_t i = 0; i < list->tensors.count; i++) {
        int moment;
        if (!is_called(list, i, name, &moment))
            continue;
        const yk_hub_tensor *source = list->entries.items[i].source;
        const int64_t length =
            yk_tensor_info_count(moment < 0 ? &list->tensors.items[i] : &source->info);
        if ((int64_t)count != length)
            return yk_fail(YOKE_EINVALID, "%s has %lld values, not %zu", name, (long long)length,
                           count);
        const yk_bucket *bucket = yk_bucket_of_tensor(model, source);
        *part = (array_part){
            .resident = yk_state_shard(list, i, false),
            .owned = yk_state_shard(list, i, true),
            .is_everywhere = model->parallel->strategy.stages == 1 && bucket->zero_stage == 0,
            .length = yk_tensor_info_count(&list->tensors.items[i]),
            .moment = moment,
        };
        return YOKE_OK;
    }
    return yk_fail(YOKE_EINVALID, "the optimizer has no array called \"%s\"",
                   yk_printable(name).text);
}

static int find(const yk_optimizer *optimizer, const char *name, size_t count, array_part *part)
{
    yk_state_list list = {.optimizer = optimizer};
    int status = yk_state_list_fill(&list);
    if (!status)
        status = find_in(&list, name, count, part);
    yk_state_list_release(&list);
    return status;
}

static int download(yk_device *device, yk_shard shard, float *out)
{
    if (shard.count)
        device->backend->download(device, out, shard.data, (size_t)shard.count * sizeof *out);
    return yk_device_status(device);
}

/* Owned shards are in the order of the ranks, so joined they are the whole array. */
static int gather(const yoke_model *model, yk_shard owned, int64_t count, float *values)
{
    YK_AUTO_FREE float *staging = yk_alloc((size_t)YK_MIN(count, PIECE), sizeof *staging);
    yk_bytes joined = {0};
    int status = staging ? YOKE_OK : YOKE_ENOMEM;
    for (int64_t first = 0; !status && first < count; first += PIECE) {
        const yk_shard own = yk_shard_within(owned, first, YK_MIN(PIECE, count - first));
        status = download(model->device, own, staging);
        if (!status)
            status = yk_join(model->rank, yk_everyone(model->rank), "reading the optimizer", false,
                             staging, (size_t)own.count * sizeof *staging, &joined);
        if (!status && values && joined.count)
            memcpy(values + first, joined.items, joined.count);
    }
    free(joined.items);
    return status;
}

static int read_stored(const yoke_model *model, const array_part *part, float *values)
{
    if (!part->is_everywhere)
        return gather(model, part->owned, part->length, values);
    return values ? download(model->device, part->resident, values) : YOKE_OK;
}

/* Of the weights of a block that begins at `first`, in a tensor of `count`. */
static int64_t weights_in_block(int64_t first, size_t count)
{
    return YK_MIN((int64_t)count - first, YK_UPDATE_BLOCK);
}

int yk_optimizer_read_array(const yk_optimizer *optimizer, const char *name, size_t count,
                            float *values)
{
    array_part part = {0};
    YK_TRY(find(optimizer, name, count, &part));
    if (part.moment < 0 || !values)
        return read_stored(optimizer->model, &part, values);
    YK_AUTO_FREE void *stored = yk_alloc((size_t)part.length, sizeof(float));
    if (!stored)
        return YOKE_ENOMEM;
    YK_TRY(read_stored(optimizer->model, &part, stored));
    const yk_moment_block *block = stored;
    for (int64_t first = 0; first < (int64_t)count; first += YK_UPDATE_BLOCK, block++) {
        float moments[2][YK_UPDATE_BLOCK];
        const int64_t length = weights_in_block(first, count);
        yk_decode_moments(block, length, moments[0], moments[1]);
        memcpy(values + first, moments[part.moment], (size_t)length * sizeof *values);
    }
    return YOKE_OK;
}

static int upload(yk_device *device, yk_shard to, const void *values)
{
    if (to.count)
        device->backend->upload(device, to.data, values, (size_t)to.count * sizeof(float));
    return yk_device_status(device);
}

/* The codes of both moments depend on each, so the other one is decoded and encoded again. */
static int write_moment(yk_device *device, const array_part *part, size_t count,
                        const float *values)
{
    const yk_shard to = part->resident;
    YK_AUTO_FREE void *stored = yk_alloc((size_t)to.count, sizeof(float));
    if (!stored)
        return YOKE_ENOMEM;
    YK_TRY(download(device, to, stored));
    yk_moment_block *blocks = stored;
    for (int64_t i = 0; i < to.count / YK_BLOCK_FLOATS; i++) {
        float moments[2][YK_UPDATE_BLOCK];
        const int64_t first = (to.first / YK_BLOCK_FLOATS + i) * YK_UPDATE_BLOCK;
        const int64_t length = weights_in_block(first, count);
        yk_decode_moments(&blocks[i], length, moments[0], moments[1]);
        memcpy(moments[part->moment], values + first, (size_t)length * sizeof *values);
        yk_encode_moments(&blocks[i], length, moments[0], moments[1]);
    }
    return upload(device, to, stored);
}

int yk_optimizer_write_array(const yk_optimizer *optimizer, const char *name, size_t count,
                             const float *values)
{
    yk_device *device = optimizer->model->device;
    array_part part = {0};
    YK_TRY(find(optimizer, name, count, &part));
    yk_forget_idle_blocks(optimizer);
    if (part.moment >= 0)
        return write_moment(device, &part, count, values);
    return upload(device, part.resident, values + part.resident.first);
}

void yk_optimizer_get_updates(const yk_optimizer *optimizer, int64_t *updates)
{
    const yk_catalog *catalog = &optimizer->model->catalog;
    for (size_t i = 0; i < catalog->tensors.count; i++)
        updates[i] = catalog->tensors.items[i].param->frozen ? 0 : yk_updates_of(optimizer, i);
}

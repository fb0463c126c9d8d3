#include "optim/state_arrays.h"

#include "base/printable.h"
#include "optim/state_list.h"
#include "weights/tensors.h"

enum { PIECE = 1 << 20 };

/* This rank's part of one array. */
typedef struct {
    yk_shard resident, owned;
    bool is_everywhere; /* every rank has all of it */
} array_part;

static int find_in(const yk_state_list *list, const char *name, size_t count, array_part *part)
{
    const yoke_model *model = list->optimizer->model;
    for (size_t i = 0; i < list->tensors.count; i++) {
        if (strcmp(list->tensors.items[i].name, name) != 0)
            continue;
        const int64_t length = yk_tensor_info_count(&list->tensors.items[i]);
        if ((int64_t)count != length)
            return yk_fail(YOKE_EINVALID, "%s has %lld values, not %zu", name, (long long)length,
                           count);
        const yk_bucket *bucket = yk_bucket_of_tensor(model, list->entries.items[i].source);
        *part = (array_part){
            .resident = yk_state_shard(list, i, false),
            .owned = yk_state_shard(list, i, true),
            .is_everywhere = model->parallel->strategy.stages == 1 && bucket->zero_stage == 0,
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

int yk_optimizer_read_array(const yk_optimizer *optimizer, const char *name, size_t count,
                            float *values)
{
    array_part part = {0};
    YK_TRY(find(optimizer, name, count, &part));
    if (!part.is_everywhere)
        return gather(optimizer->model, part.owned, (int64_t)count, values);
    return values ? download(optimizer->model->device, part.resident, values) : YOKE_OK;
}

int yk_optimizer_write_array(const yk_optimizer *optimizer, const char *name, size_t count,
                             const float *values)
{
    yk_device *device = optimizer->model->device;
    array_part part = {0};
    YK_TRY(find(optimizer, name, count, &part));
    const yk_shard to = part.resident;
    if (to.count)
        device->backend->upload(device, to.data, values + to.first,
                                (size_t)to.count * sizeof *values);
    return yk_device_status(device);
}

void yk_optimizer_get_updates(const yk_optimizer *optimizer, int64_t *updates)
{
    const yk_catalog *catalog = &optimizer->model->catalog;
    for (size_t i = 0; i < catalog->tensors.count; i++)
        updates[i] = catalog->tensors.items[i].param->frozen ? 0 : yk_updates_of(optimizer, i);
}

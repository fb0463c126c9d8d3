/* The optimizer's state on disk. */
#include "base/log.h"
#include "optim/state_list.h"
#include "parallel/fetch.h"
#include "weights/restore.h"

#define FORMAT_KEY "moments_8bit_version"

enum { PIECE = 1 << 22 }; /* bytes */

int64_t yk_optimizer_whole_size(const yk_optimizer *optimizer)
{
    const yk_catalog *catalog = &optimizer->model->catalog;
    int64_t size = 0;
    for (size_t i = 0; i < catalog->tensors.count; i++) {
        const yk_hub_tensor *tensor = &catalog->tensors.items[i];
        const yk_state_arrays arrays = yk_arrays_of(optimizer, tensor);
        for (int array = 0; array < arrays.count; array++)
            size += yk_array_length(&arrays.items[array], tensor);
    }
    return size;
}

static yk_sharded sharded(const yk_state_list *list)
{
    return (yk_sharded){
        .parallel = list->optimizer->model->parallel, .shard_of = yk_state_shard, .user = list};
}

static int supply(void *user, size_t index, int64_t first, int64_t count, float *out)
{
    const yk_state_list *list = user;
    if (!list->copy)
        return yk_fetch(sharded(list), index, first, count, out);
    memcpy(out, list->copy + list->entries.items[index].copied_at + first,
           (size_t)count * sizeof *out);
    return YOKE_OK;
}

static bool holds_bytes(void *user, size_t index)
{
    const yk_state_list *list = user;
    return list->entries.items[index].array == &yk_moment_blocks;
}

int yk_optimizer_copy(const yk_optimizer *optimizer, float *copy)
{
    yk_state_list list = {.optimizer = optimizer};
    int status = yk_state_list_fill(&list);
    for (size_t i = 0; !status && optimizer->model->rank->index == 0 && i < list.tensors.count; i++)
        status = supply(&list, i, 0, yk_tensor_info_count(&list.tensors.items[i]),
                        copy + list.entries.items[i].copied_at);
    if (!status)
        status = yk_finish_fetching(sharded(&list));
    yk_state_list_release(&list);
    return status;
}

int yk_optimizer_save(const yk_optimizer *optimizer, const float *copy, const char *folder)
{
    yk_state_list list = {.optimizer = optimizer, .copy = copy};
    int status = yk_state_list_fill(&list);
    const yk_save save = {
        .tensors = list.tensors.items,
        .count = list.tensors.count,
        .source = supply,
        .user = &list,
        .dtype = YK_F32,
        .format = YK_SAFETENSORS,
        .role = YK_OPTIMIZER,
        .holds_bytes = holds_bytes,
    };
    if (!status && optimizer->model->rank->index == 0 && folder)
        status = yk_weights_save(folder, &save);
    /* The other ranks are released even after a failure, so that the job can go on. */
    int released = copy ? YOKE_OK : yk_finish_fetching(sharded(&list));
    yk_state_list_release(&list);
    return released ? released : status;
}

int yk_optimizer_record_format(const yk_optimizer *optimizer, json_t *record)
{
    if (!optimizer->kind->quantizes)
        return YOKE_OK;
    return yk_json_put(record, FORMAT_KEY, json_integer(YK_MOMENT_FORMAT));
}

static int check_format(const yk_optimizer *optimizer, const json_t *record)
{
    const json_t *format = json_object_get(record, FORMAT_KEY);
    if ((format != NULL) != optimizer->kind->quantizes)
        return yk_fail(
            YOKE_EINVALID,
            "its optimizer was %s8-bit AdamW, and this one is %s; use the same as before",
            format ? "" : "not ", optimizer->name);
    if (format && json_integer_value(format) != YK_MOMENT_FORMAT)
        return yk_fail(YOKE_EUNSUPPORTED,
                       "its 8-bit moments have format %lld, and this release reads format %d; "
                       "upgrade yoke",
                       (long long)json_integer_value(format), YK_MOMENT_FORMAT);
    return YOKE_OK;
}

/* As yk_upload_tensor(), for an array that holds_bytes(). */
static int upload_blocks(yk_device *device, const yk_weights *files, yk_tensor_info wanted,
                         yk_shard to)
{
    const int64_t width = sizeof(float), first = to.first * width, size = to.count * width;
    wanted.shape[1] *= width;
    YK_TRY(yk_upload_tensor(device, files, &wanted, (yk_shard){0})); /* only checks the shape */
    const size_t index = (size_t)yk_weights_find(files, wanted.name);
    YK_AUTO_FREE uint8_t *staging = yk_alloc((size_t)YK_MIN(size, PIECE), 1);
    if (!staging)
        return YOKE_ENOMEM;
    for (int64_t done = 0; done < size; done += PIECE) {
        const int64_t length = YK_MIN(size - done, PIECE);
        YK_TRY(yk_weights_read_u8(files, index, first + done, length, staging));
        device->backend->upload(device, (char *)to.data + done, staging, (size_t)length);
    }
    return yk_device_status(device);
}

int yk_optimizer_restore(yk_optimizer *optimizer, const char *folder, const json_t *record)
{
    YK_TRY(check_format(optimizer, record));
    yk_forget_idle_blocks(optimizer);
    const yoke_model *model = optimizer->model;
    yk_state_list list = {.optimizer = optimizer};
    yk_repo *repo = NULL;
    yk_weights *files = NULL;
    int status = yk_state_list_fill(&list);
    if (!status)
        status = yk_repo_open(&repo, folder, NULL);
    if (!status)
        status = yk_weights_open(&files, repo, YK_OPTIMIZER);
    for (size_t i = 0; !status && i < list.tensors.count; i++) {
        const yk_tensor_info *wanted = &list.tensors.items[i];
        if (yk_was_frozen_table(model, list.entries.items[i].source, files, wanted->name))
            yk_log_warning("%s has no %s, which starts at zero", folder, wanted->name);
        else if (holds_bytes(&list, i))
            status = upload_blocks(model->device, files, *wanted, yk_state_shard(&list, i, false));
        else
            status =
                yk_upload_tensor(model->device, files, wanted, yk_state_shard(&list, i, false));
    }
    yk_weights_close(files);
    yk_repo_close(repo);
    yk_state_list_release(&list);
    return status;
}

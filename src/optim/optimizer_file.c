/* The optimizer's state on disk. */
#include "base/log.h"
#include "optim/state_list.h"
#include "parallel/fetch.h"
#include "weights/restore.h"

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
    };
    if (!status && optimizer->model->rank->index == 0 && folder)
        status = yk_weights_save(folder, &save);
    /* The other ranks are released even after a failure, so that the job can go on. */
    int released = copy ? YOKE_OK : yk_finish_fetching(sharded(&list));
    yk_state_list_release(&list);
    return released ? released : status;
}

int yk_optimizer_restore(yk_optimizer *optimizer, const char *folder)
{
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
        else
            status =
                yk_upload_tensor(model->device, files, wanted, yk_state_shard(&list, i, false));
    }
    yk_weights_close(files);
    yk_repo_close(repo);
    yk_state_list_release(&list);
    return status;
}

/* The optimizer's state on disk. It goes by the Hub's tensors, so no layout of ours is in it. */
#include "train/optimizer.h"

typedef struct {
    const yk_optimizer *optimizer;
    yk_device *device;
    const float *copy;
    YK_LIST(yk_tensor_info) tensors; /* owns the names */
    YK_LIST(int64_t) offsets;        /* within the state */
} listing;

static int add(listing *list, yk_tensor_info info, const char *part, int64_t offset)
{
    YK_TRY(yk_list_push(&list->offsets, offset));
    YK_TRY(yk_list_reserve(&list->tensors, 1));
    info.name = yk_format("%s.%s", info.name, part);
    list->tensors.items[list->tensors.count++] = info;
    return info.name ? YOKE_OK : YOKE_ENOMEM;
}

static int list_state(listing *list, const yoke_model *model)
{
    yk_optimizer_kind kind = list->optimizer->kind;
    int64_t factors = 0;
    for (size_t i = 0; i < model->catalog.tensors.count; i++) {
        const yk_hub_tensor *tensor = &model->catalog.tensors.items[i];
        int64_t offset = tensor->param->offset + tensor->offset;
        if (tensor->param->frozen)
            continue;
        if (kind == YK_ADAMW) {
            YK_TRY(add(list, tensor->info, "exp_avg", offset));
            YK_TRY(add(list, tensor->info, "exp_avg_sq", model->params.trained_size + offset));
        } else if (kind == YK_SGD_WITH_MOMENTUM) {
            YK_TRY(add(list, tensor->info, "momentum_buffer", offset));
        } else if (kind == YK_ADAFACTOR) {
            const yk_tensor_info rows = {tensor->info.name, 1, {yk_factored_rows(tensor)}};
            const yk_tensor_info cols = {tensor->info.name, 1, {yk_factored_cols(tensor)}};
            YK_TRY(add(list, rows, "exp_avg_sq_row", factors));
            YK_TRY(add(list, cols, "exp_avg_sq_col", factors + rows.shape[0]));
            factors += rows.shape[0] + cols.shape[0];
        }
    }
    return YOKE_OK;
}

static void release(listing *list)
{
    for (size_t i = 0; i < list->tensors.count; i++)
        free((char *)list->tensors.items[i].name);
    free(list->tensors.items);
    free(list->offsets.items);
}

static int supply(void *user, size_t index, int64_t first, int64_t count, float *out)
{
    const listing *list = user;
    first += list->offsets.items[index];
    if (list->copy) {
        memcpy(out, list->copy + first, (size_t)count * sizeof *out);
        return YOKE_OK;
    }
    list->device->backend->download(list->device, out, list->optimizer->state + first,
                                    (size_t)count * sizeof *out);
    return yk_device_status(list->device);
}

int yk_optimizer_save(const yk_optimizer *optimizer, const yoke_model *model, const float *copy,
                      const char *folder)
{
    listing list = {optimizer, model->device, .copy = copy};
    int status = list_state(&list, model);
    if (!status)
        status =
            yk_weights_save(folder, &(yk_save){list.tensors.items, list.tensors.count, supply,
                                               &list, YK_F32, YK_SAFETENSORS, YK_OPTIMIZER, 0});
    release(&list);
    return status;
}

int yk_optimizer_restore(yk_optimizer *optimizer, const yoke_model *model, const char *folder)
{
    listing list = {.optimizer = optimizer};
    yk_repo *repo = NULL;
    yk_weights *files = NULL;
    int status = list_state(&list, model);
    if (!status)
        status = yk_repo_open(&repo, folder, NULL);
    if (!status)
        status = yk_weights_open(&files, repo, YK_OPTIMIZER);
    for (size_t i = 0; !status && i < list.tensors.count; i++)
        status = yk_upload_tensor(model->device, files, &list.tensors.items[i],
                                  optimizer->state + list.offsets.items[i]);
    yk_weights_close(files);
    yk_repo_close(repo);
    release(&list);
    return status;
}

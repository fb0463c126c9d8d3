/* The optimizer's state on disk. It goes by the Hub's tensors, so no layout of ours is in it. */
#include "base/log.h"
#include "optim/optimizer.h"
#include "parallel/fetch.h"

typedef struct {
    const yk_hub_tensor *source;
    int64_t offset;    /* in this rank's state: of its moment, or with Adafactor of itself */
    int64_t copied_at; /* in a copy, where the tensors lie end to end */
} entry;

typedef struct {
    const yk_optimizer *optimizer;
    const yoke_model *model;
    const float *copy;
    YK_LIST(yk_tensor_info) tensors; /* owns the names */
    YK_LIST(entry) entries;
    int64_t size;
} listing;

static int add(listing *list, const yk_hub_tensor *source, yk_tensor_info info, const char *part,
               int64_t offset)
{
    YK_TRY(yk_list_push(&list->entries, (entry){source, offset, list->size}));
    YK_TRY(yk_list_reserve(&list->tensors, 1));
    info.name = yk_format("%s.%s", source->info.name, part);
    list->tensors.items[list->tensors.count++] = info;
    list->size += yk_tensor_info_count(&info);
    return info.name ? YOKE_OK : YOKE_ENOMEM;
}

static int list_state(listing *list)
{
    const yoke_model *model = list->model;
    yk_optimizer_kind kind = list->optimizer->kind;
    int64_t factors = 0;
    for (size_t i = 0; i < model->catalog.tensors.count; i++) {
        const yk_hub_tensor *tensor = &model->catalog.tensors.items[i];
        if (tensor->param->frozen)
            continue;
        if (kind == YK_ADAMW) {
            YK_TRY(add(list, tensor, tensor->info, "exp_avg", 0));
            YK_TRY(add(list, tensor, tensor->info, "exp_avg_sq", model->params.own_size));
        } else if (kind == YK_SGD_WITH_MOMENTUM) {
            YK_TRY(add(list, tensor, tensor->info, "momentum_buffer", 0));
        } else if (kind == YK_ADAFACTOR) {
            const yk_tensor_info rows = {NULL, 1, {yk_factored_rows(tensor)}};
            const yk_tensor_info cols = {NULL, 1, {yk_factored_cols(tensor)}};
            YK_TRY(add(list, tensor, rows, "exp_avg_sq_row", factors));
            YK_TRY(add(list, tensor, cols, "exp_avg_sq_col", factors + rows.shape[0]));
            factors +=
                yk_is_updated_here(&model->params, tensor) ? rows.shape[0] + cols.shape[0] : 0;
        }
    }
    return YOKE_OK;
}

int64_t yk_optimizer_whole_size(const yk_optimizer *optimizer, const yoke_model *model)
{
    int64_t size = 0, moments = optimizer->kind == YK_ADAMW ? 2 : optimizer->kind != YK_SGD;
    for (size_t i = 0; i < model->catalog.tensors.count; i++) {
        const yk_hub_tensor *tensor = &model->catalog.tensors.items[i];
        if (!tensor->param->frozen)
            size += optimizer->kind == YK_ADAFACTOR
                        ? yk_factored_rows(tensor) + yk_factored_cols(tensor)
                        : moments * yk_tensor_info_count(&tensor->info);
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

static yk_shard shard_of(const void *user, size_t key, bool spoken)
{
    const listing *list = user;
    const yk_params *params = &list->model->params;
    const entry *e = &list->entries.items[key];
    const yk_bucket *bucket = yk_bucket_of(params, e->source->param);
    bool is_factored = list->optimizer->kind == YK_ADAFACTOR;
    float *state = list->optimizer->state + e->offset;
    yk_shard own = yk_own_part(bucket, is_factored ? list->optimizer->grads + bucket->sum_at
                                                   : state + bucket->state_at);
    own = yk_in_tensor(spoken ? yk_owned_shard(params, bucket, own) : own, e->source);
    if (!is_factored)
        return own;
    /* The means go with the tensor's first element. */
    bool has_them = own.count && own.first == 0;
    return (yk_shard){state, YK_F32, 0,
                      has_them ? yk_tensor_info_count(&list->tensors.items[key]) : 0};
}

static yk_holdings holdings_of(const listing *list)
{
    return (yk_holdings){list->model, shard_of, list};
}

static int supply(void *user, size_t index, int64_t first, int64_t count, float *out)
{
    const listing *list = user;
    if (!list->copy)
        return yk_fetch(holdings_of(list), index, first, count, out);
    memcpy(out, list->copy + list->entries.items[index].copied_at + first,
           (size_t)count * sizeof *out);
    return YOKE_OK;
}

int yk_optimizer_copy(const yk_optimizer *optimizer, const yoke_model *model, float *copy)
{
    listing list = {optimizer, .model = model};
    int status = list_state(&list);
    for (size_t i = 0; !status && model->rank->index == 0 && i < list.tensors.count; i++)
        status = supply(&list, i, 0, yk_tensor_info_count(&list.tensors.items[i]),
                        copy + list.entries.items[i].copied_at);
    if (!status)
        status = yk_finish_fetching(holdings_of(&list));
    release(&list);
    return status;
}

int yk_optimizer_save(const yk_optimizer *optimizer, const yoke_model *model, const float *copy,
                      const char *folder)
{
    listing list = {optimizer, model, .copy = copy};
    int status = list_state(&list);
    if (!status && model->rank->index == 0 && folder)
        status =
            yk_weights_save(folder, &(yk_save){list.tensors.items, list.tensors.count, supply,
                                               &list, YK_F32, YK_SAFETENSORS, YK_OPTIMIZER, 0});
    /* The other ranks are released even after a failure, so that the job can go on. */
    int released = copy ? YOKE_OK : yk_finish_fetching(holdings_of(&list));
    release(&list);
    return released ? released : status;
}

int yk_optimizer_restore(yk_optimizer *optimizer, const yoke_model *model, const char *folder)
{
    listing list = {optimizer, .model = model};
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

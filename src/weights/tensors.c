#include "weights/tensors.h"

#include "base/printable.h"
#include "parallel/fetch.h"

int yk_find_tensor(const yoke_model *model, const char *name, const yk_hub_tensor **tensor)
{
    for (size_t i = 0; i < model->catalog.tensors.count; i++) {
        *tensor = &model->catalog.tensors.items[i];
        if (!strcmp((*tensor)->info.name, name))
            return YOKE_OK;
    }
    return yk_fail(YOKE_EINVALID, "the model has no tensor called \"%s\"", yk_printable(name).text);
}

static bool is_listed(const yoke_model_source *given, const char *name)
{
    for (size_t i = 0; i < given->frozen_count; i++)
        if (!strcmp(given->frozen[i], name))
            return true;
    return false;
}

int yk_model_freeze(yoke_model *model, const yoke_model_source *given)
{
    const yk_hub_tensor *tensors = model->catalog.tensors.items, *named;
    for (size_t i = 0; i < given->frozen_count; i++) {
        YK_TRY(yk_find_tensor(model, given->frozen[i], &named));
        if (named->param->frozen)
            continue;
        for (const yk_hub_tensor *t = tensors; t < tensors + model->catalog.tensors.count; t++)
            if (t->param == named->param && !is_listed(given, t->info.name))
                return yk_fail(YOKE_EUNSUPPORTED,
                               "%s is trained in one piece with %s; freeze both, or neither",
                               named->info.name, t->info.name);
        named->param->frozen = true;
    }
    return YOKE_OK;
}

int yk_describe_tensors(const yoke_model *model, char **json)
{
    json_auto_t *tensors = json_array();
    for (size_t i = 0; i < model->catalog.tensors.count; i++) {
        const yk_hub_tensor *tensor = &model->catalog.tensors.items[i];
        const json_int_t rows = tensor->info.shape[0], cols = tensor->info.shape[1];
        YK_TRY(yk_json_push(
            tensors, json_pack("{ss so sb sb}", "name", tensor->info.name, "shape",
                               json_pack(tensor->info.rank == 1 ? "[I]" : "[II]", rows, cols),
                               "frozen", tensor->param->frozen, "per_token", tensor->per_token)));
    }
    json_auto_t *all =
        json_pack("{sO ss? sO? sO}", "tensors", tensors, "tied", model->catalog.tied_name,
                  "adapter", model->adapter, "generation_config", model->generation_config);
    return yk_json_print(all, json);
}

int yoke_model_read_tensor(const yoke_model *model, const char *tensor, size_t count, float *values)
{
    const yk_hub_tensor *found;
    YK_TRY(yk_find_tensor(model, tensor, &found));
    if ((int64_t)count != yk_tensor_info_count(&found->info))
        return yk_fail(YOKE_EINVALID, "%s has %lld values, not %zu", tensor,
                       (long long)yk_tensor_info_count(&found->info), count);
    return yk_fetch_weights_for_all(model->parallel, found->param, found->offset, (int64_t)count,
                                    values);
}

yk_shard yk_shard_in_tensor(const yoke_model *model, yk_shard shard, const yk_hub_tensor *tensor)
{
    shard.first -= yk_first_element(&model->parallel->layout, tensor->param) + tensor->offset;
    return yk_shard_within(shard, 0, yk_tensor_info_count(&tensor->info));
}

yk_shard yk_resident_weights(const yoke_model *model, const yk_hub_tensor *tensor)
{
    const yk_bucket *bucket = yk_bucket_of_tensor(model, tensor);
    return yk_shard_in_tensor(model, yk_resident_shard(model->parallel, bucket), tensor);
}

yk_shard yk_owned_weights(const yoke_model *model, const yk_hub_tensor *tensor)
{
    const yk_bucket *bucket = yk_bucket_of_tensor(model, tensor);
    const yk_shard resident = yk_resident_shard(model->parallel, bucket);
    return yk_shard_in_tensor(model, yk_owned_shard(model->parallel, bucket, resident), tensor);
}

yk_shard yk_owned_grads(const yoke_model *model, float *grads, const yk_hub_tensor *tensor)
{
    const yk_bucket *bucket = yk_bucket_of_tensor(model, tensor);
    const yk_shard updated = yk_updated_shard(bucket, grads + bucket->sum_at);
    return yk_shard_in_tensor(model, yk_owned_shard(model->parallel, bucket, updated), tensor);
}

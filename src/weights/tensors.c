#include "weights/tensors.h"

#include "base/printable.h"
#include "parallel/fetch.h"
#include "weights/packed.h"
#include "weights/quantizer.h"
#include "weights/storage.h"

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

/* A trained tensor may start from quantized values, but does not stay so. */
static const char *quantized_type(const yk_hub_tensor *tensor)
{
    if (tensor->quantization == YK_UNQUANTIZED || !tensor->param->frozen)
        return NULL;
    return yk_quantization_name(tensor->quantization == YK_INT8 ? YK_INT8 : YK_4BIT,
                                tensor->is_fp4);
}

static json_t *shape_of(const yk_tensor_info *tensor)
{
    static const char *const formats[] = {"[]", "[I]", "[II]", "[III]"};
    return json_pack(formats[tensor->rank], (json_int_t)tensor->shape[0],
                     (json_int_t)tensor->shape[1], (json_int_t)tensor->shape[2]);
}

int yk_describe_tensors(const yoke_model *model, char **json)
{
    json_auto_t *tensors = json_array();
    for (size_t i = 0; i < model->catalog.tensors.count; i++) {
        const yk_hub_tensor *tensor = &model->catalog.tensors.items[i];
        YK_TRY(yk_json_push(
            tensors, json_pack("{ss so sb sb sb sb ss?}", "name", tensor->info.name, "shape",
                               shape_of(&tensor->info), "frozen", tensor->param->frozen, "fixed",
                               yk_is_fixed(tensor), "buffer", tensor->is_buffer, "per_token",
                               tensor->per_token, "quantized", quantized_type(tensor))));
    }
    json_auto_t *all =
        json_pack("{sO ss? sO? sO so}", "tensors", tensors, "tied", model->catalog.tied_name,
                  "adapter", model->adapter, "generation_config", model->generation_config,
                  YK_QUANTIZATION_KEY, yk_quantization_json(&model->quantization));
    return yk_json_print(all, json);
}

/* Where a tensor lies in its parameter. */
static yk_range range_of(const yk_hub_tensor *tensor)
{
    if (!tensor->param->part_count)
        return (yk_range){.first = tensor->offset, .count = yk_tensor_info_count(&tensor->info)};
    return (yk_range){.first =
                          (int64_t)(yk_part_offset(tensor->param, tensor->part) / sizeof(float)),
                      .count = (int64_t)(yk_quantized_size(yk_part_shape(tensor)) / sizeof(float))};
}

int yk_fetch_part(const yoke_model *model, const yk_hub_tensor *tensor, yk_weights_fetcher fetch,
                  float *out)
{
    const yk_range range = range_of(tensor);
    YK_AUTO_FREE float *words = out ? yk_alloc((size_t)range.count, sizeof *words) : NULL;
    if (out && !words)
        return YOKE_ENOMEM;
    YK_TRY(fetch(model->parallel, tensor->param, range.first, range.count, words));
    const yk_quantized_tensor part = yk_quantized_view(yk_part_shape(tensor), words);
    if (out)
        yk_dequantize_all(&part, yk_is_conv1d(tensor), out);
    return YOKE_OK;
}

int yoke_model_read_tensor(const yoke_model *model, const char *tensor, size_t count, float *values)
{
    const yk_hub_tensor *found;
    YK_TRY(yk_find_tensor(model, tensor, &found));
    if ((int64_t)count != yk_tensor_info_count(&found->info))
        return yk_fail(YOKE_EINVALID, "%s has %lld values, not %zu", tensor,
                       (long long)yk_tensor_info_count(&found->info), count);
    if (found->param->part_count)
        return yk_fetch_part(model, found, yk_fetch_weights_for_all, values);
    return yk_fetch_unpacked(model, yk_fetch_weights_for_all, found->param, range_of(found),
                             values);
}

yk_shard yk_shard_in_tensor(const yoke_model *model, yk_shard shard, const yk_hub_tensor *tensor)
{
    const yk_range range = range_of(tensor);
    shard.first -= yk_first_element(&model->parallel->layout, tensor->param) + range.first;
    return yk_shard_within(shard, 0, range.count);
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

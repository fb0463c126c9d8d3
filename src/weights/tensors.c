/* A model's tensors by name: listing, freezing and reading them. */
#include "hub/names.h"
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

int yk_model_describe(const yoke_model *model, char **json)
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
    return yk_fetch_for_all(model, found->param->bucket, found->param->offset + found->offset,
                            (int64_t)count, values);
}

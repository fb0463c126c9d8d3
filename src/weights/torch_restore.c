#include "weights/torch_restore.h"

#include <math.h>

#include "base/file.h"
#include "parallel/all_gather.h"
#include "weights/adapter_files.h"
#include "weights/packed.h"
#include "weights/restore.h"
#include "weights/tensors.h"
#include "weights/text_names.h"

static void cut(char *text, size_t length)
{
    memmove(text, text + length, strlen(text + length) + 1);
}

char *yk_plain_name(const char *name)
{
    static const char *const prefixes[] = {"module.", "_orig_mod.", "module.", YK_PEFT_PREFIX};
    /* Each of these is cut down to its first dot. */
    static const char *const wrappers[] = {".base_layer.", ".modules_to_save.", ".default."};
    YK_AUTO_FREE char *plain = yk_format("%s", name);
    if (!plain)
        return NULL;
    for (size_t i = 0; i < YK_COUNT(prefixes); i++)
        if (!strncmp(plain, prefixes[i], strlen(prefixes[i])))
            cut(plain, strlen(prefixes[i]));
    for (size_t i = 0; i < YK_COUNT(wrappers); i++) {
        char *found = strstr(plain, wrappers[i]);
        /* LoRA's factors have that level only to tell two adapters on one module apart. */
        if (found && !(i == 0 && strstr(found, ".lora_")))
            cut(found, strlen(wrappers[i]) - 1);
    }
    const bool is_weight = yk_ends_with(plain, "LayerNorm.gamma");
    if (!is_weight && !yk_ends_with(plain, "LayerNorm.beta"))
        return yk_format("%s", plain);
    *strrchr(plain, '.') = '\0';
    return yk_format("%s.%s", plain, is_weight ? "weight" : "bias");
}

typedef struct {
    yoke_model *model;
    const yk_weights *files;
    json_t *stored_names; /* by their plain names */
} restorer;

static int list_names(const restorer *r)
{
    for (size_t i = 0; i < yk_weights_count(r->files); i++) {
        const char *name = yk_weights_at(r->files, i)->name;
        YK_AUTO_FREE char *plain = yk_plain_name(name);
        YK_AUTO_FREE char *own = plain ? yk_catalog_name(r->model->config, plain) : NULL;
        YK_TRY(own ? yk_json_put_bytes(r->stored_names, own, json_string_nocheck(name))
                   : YOKE_ENOMEM);
    }
    return YOKE_OK;
}

static bool is_embedding(const yk_catalog *catalog, const yk_hub_tensor *tensor)
{
    const yk_hub_tensor *first = catalog->tensors.items;
    while (first < tensor && !first->per_token)
        first++;
    return tensor->per_token && first == tensor;
}

/* Tied tensors are stored once, under any of their names. */
static bool is_tied_to(const yk_catalog *catalog, const yk_hub_tensor *tensor, const char *name)
{
    if (!is_embedding(catalog, tensor))
        return tensor->per_token && tensor->info.rank == 1 && catalog->tied_name &&
               yk_ends_with(name, ".decoder.bias");
    return (catalog->tied_name && !strcmp(name, catalog->tied_name)) ||
           yk_ends_with(name, "coder.embed_tokens.weight");
}

/* NULL if the files lack it. */
static const char *stored_name(const restorer *r, const yk_hub_tensor *tensor)
{
    const char *name;
    json_t *stored = json_object_get(r->stored_names, tensor->info.name);
    if (stored || !tensor->per_token)
        return json_string_value(stored);
    json_object_foreach (r->stored_names, name, stored)
        if (is_tied_to(&r->model->catalog, tensor, name))
            return json_string_value(stored);
    return NULL;
}

static int upload_trained(const restorer *r, bool only_checks)
{
    const yoke_model *model = r->model;
    for (size_t i = 0; i < model->catalog.tensors.count; i++) {
        const yk_hub_tensor *tensor = &model->catalog.tensors.items[i];
        if (tensor->param->frozen)
            continue;
        yk_tensor_info wanted = tensor->info;
        const char *stored = stored_name(r, tensor);
        wanted.name = stored ? stored : wanted.name;
        YK_TRY(yk_upload_tensor(model->device, r->files, &wanted,
                                only_checks ? (yk_shard){0} : yk_resident_weights(model, tensor)));
    }
    return YOKE_OK;
}

/* Compares the start of this rank's part, as coarsely as bf16 would hold it. Quantized values are
 * coarser still, and are not compared. */
static int differs(const restorer *r, const yk_hub_tensor *tensor, size_t stored, bool *is_other)
{
    enum { SAMPLE = 256 };
    float held[SAMPLE], own[SAMPLE], saved[SAMPLE];
    yk_device *device = r->model->device;
    const yk_shard shard = yk_resident_weights(r->model, tensor);
    const int64_t count = YK_MIN(shard.count, SAMPLE);
    if (!count || tensor->param->part_count ||
        shard.first + count > yk_tensor_info_count(yk_weights_at(r->files, stored)))
        return YOKE_OK;
    YK_TRY(yk_weights_read(r->files, stored, shard.first, count, saved));
    device->backend->download(device, held, shard.data, (size_t)count * yk_dtype_size(shard.dtype));
    YK_TRY(yk_device_status(device));
    yk_convert(own, YK_F32, held, shard.dtype, (size_t)count);
    for (int64_t i = 0; i < count && tensor->param->is_packed; i++)
        own[i] = yk_packed_element(r->model, tensor->param, tensor->offset + i);
    for (int64_t i = 0; i < count; i++)
        *is_other |= fabsf(own[i] - saved[i]) > fabsf(saved[i]) / 64 + 1e-6f;
    return YOKE_OK;
}

/* PyTorch would load them too, whereas here they stay as they are. */
static int check_frozen(const restorer *r)
{
    const yk_catalog *catalog = &r->model->catalog;
    for (size_t i = 0; i < catalog->tensors.count; i++) {
        const yk_hub_tensor *tensor = &catalog->tensors.items[i];
        const char *name = tensor->param->frozen ? stored_name(r, tensor) : NULL;
        bool is_other = false;
        if (name)
            YK_TRY(differs(r, tensor, (size_t)yk_weights_find(r->files, name), &is_other));
        if (is_other)
            return yk_fail(YOKE_EUNSUPPORTED,
                           "it has other values for %s, which is frozen; load the model from the "
                           "checkpoint too",
                           tensor->info.name);
    }
    return YOKE_OK;
}

static int restore(const restorer *r, bool only_checks)
{
    YK_TRY(list_names(r));
    YK_TRY(upload_trained(r, true));
    if (only_checks)
        return check_frozen(r);
    YK_TRY(upload_trained(r, false));
    return yk_refresh_weights(r->model->parallel);
}

int yk_model_restore_torch(yoke_model *model, const char *folder, bool only_checks)
{
    const bool has_adapter = yk_folder_has(folder, "adapter_model.safetensors") ||
                             yk_folder_has(folder, "adapter_model.bin");
    if (has_adapter && !model->adapter && !yk_folder_has(folder, "config.json"))
        return yk_fail(YOKE_EINVALID, "it holds a LoRA adapter, and this model has none; give "
                                      "--use_peft with the settings in its " YK_ADAPTER_CONFIG);
    json_auto_t *names = json_object();
    yk_repo *repo = NULL;
    yk_weights *files = NULL;
    int status = yk_repo_open(&repo, folder, NULL);
    if (!status)
        status = yk_weights_open(&files, repo,
                                 has_adapter && model->adapter ? YK_ADAPTER : YK_WHOLE_MODEL);
    if (!status)
        status = restore(&(restorer){.model = model, .files = files, .stored_names = names},
                         only_checks);
    yk_weights_close(files);
    yk_repo_close(repo);
    return status;
}

/* Writes a model as `save_pretrained` does. */
#include "base/file.h"
#include "models/model.h"

static int download(void *user, size_t index, int64_t first, int64_t count, float *out)
{
    const yoke_model *model = user;
    const float *weights = model->params.weights + model->catalog.tensors.items[index].offset;
    model->device->backend->download(model->device, out, weights + first, count * sizeof *out);
    return yk_device_status(model->device);
}

static int save_weights(const yoke_model *model, const char *folder, const yoke_options *options)
{
    size_t count = model->catalog.tensors.count;
    YK_AUTO_FREE yk_tensor_info *tensors = yk_alloc(count, sizeof *tensors);
    if (!tensors)
        return YOKE_ENOMEM;
    for (size_t i = 0; i < count; i++)
        tensors[i] = model->catalog.tensors.items[i].info;
    yk_dtype dtype = YK_CHOSEN(options, save_dtype, "bfloat16")  ? YK_BF16
                     : YK_CHOSEN(options, save_dtype, "float16") ? YK_F16
                                                                 : YK_F32;
    return yk_weights_save(folder, &(yk_save){tensors, count, download, (void *)model, dtype,
                                              options->save_safetensors ? YK_SAFETENSORS : YK_TORCH,
                                              YK_WHOLE_MODEL, options->max_shard_size});
}

static int save_config(const yoke_model *model, const char *folder, const yoke_options *options)
{
    json_auto_t *config = json_copy(model->config->json);
    json_t *changes = json_pack("{s:[s], s:s, s:b}", "architectures",
                                model->config->family->architecture, "dtype", options->save_dtype,
                                "tie_word_embeddings", model->catalog.tied_name != NULL);
    /* Version 4 of `transformers` has this name for "dtype". */
    if (json_object_update_new(config, changes) != 0 ||
        (json_object_get(config, "torch_dtype") &&
         json_object_set(config, "torch_dtype", json_object_get(config, "dtype")) != 0))
        return yk_fail(YOKE_ENOMEM, "out of memory");
    return yk_json_write(folder, "config.json", config);
}

int yoke_model_save(const yoke_model *model, const char *folder, const yoke_options *options)
{
    options = yk_options_or_defaults(options);
    YK_TRY(yk_make_folders(folder));
    YK_TRY(save_weights(model, folder, options));
    YK_TRY(save_config(model, folder, options));
    return yk_json_write(folder, "generation_config.json", model->generation_config);
}

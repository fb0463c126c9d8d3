/* Puts a model on a device. */
#include "models/model.h"

#include "base/log.h"
#include "base/meter.h"

static int choose_dtype(const yk_device *device, const yoke_options *options, yk_dtype *dtype)
{
    *dtype = options->bf16   ? YK_BF16
             : options->fp16 ? YK_F16
             : options->fp32 ? YK_F32
                             : device->best_dtype;
    /* "--fp16 false" asks for full precision on a GPU whose default is fp16. */
    if ((*dtype == YK_BF16 && !options->bf16 && YK_GIVEN(options, bf16)) ||
        (*dtype == YK_F16 && !options->fp16 && YK_GIVEN(options, fp16)))
        *dtype = YK_F32;
    if (!device->can_store[*dtype])
        return yk_fail(YOKE_EUNSUPPORTED, "--%s: %s does not have that type; use --%s",
                       yk_dtype_name(*dtype), device->name, yk_dtype_name(device->best_dtype));
    return YOKE_OK;
}

static int open_device(yoke_model *model, const yoke_options *options, yk_dtype *dtype)
{
    if (options->fp32 + options->bf16 + options->fp16 > 1)
        return yk_fail(YOKE_EINVALID, "give only one of --fp32, --bf16 and --fp16");
    YK_TRY(yk_device_open(&model->device, options->use_cpu));
    YK_TRY(choose_dtype(model->device, options, dtype));
    yk_log_info("device     %s", yk_device_describe(model->device).text);
    yk_log_info("precision  %s%s%s", yk_dtype_name(*dtype),
                *dtype == YK_F32 ? "" : ", with fp32 master weights",
                model->device->can_multiply[*dtype]
                    ? ""
                    : "; this device multiplies in fp32, so it saves no time");
    return YOKE_OK;
}

/* Where there is no such file, `transformers` takes the special tokens from the config. */
static int read_generation_config(yoke_model *model, yk_repo *repo)
{
    static const char *const keys[] = {"bos_token_id", "eos_token_id", "pad_token_id"};
    YK_AUTO_FREE char *path = NULL;
    if (repo)
        YK_TRY(yk_repo_find(repo, "generation_config.json", &path));
    if (path)
        return yk_json_read(path, &model->generation_config);
    json_t *made = model->generation_config = json_pack("{s:b}", "_from_model_config", true);
    bool failed = !made;
    for (size_t i = 0; i < YK_COUNT(keys); i++) {
        json_t *value = json_object_get(model->config->json, keys[i]);
        failed |= value && !json_is_null(value) && json_object_set(made, keys[i], value) != 0;
    }
    return failed ? yk_fail(YOKE_ENOMEM, "out of memory") : YOKE_OK;
}

static int declare_weights(yoke_model *model, const yk_weights *files)
{
    const yk_family *family = model->config->family;
    model->layers = yk_alloc(1, family->size + model->config->shape.blocks * family->block_size);
    if (!model->layers)
        return YOKE_ENOMEM;
    memcpy(model->layers, model->config->configured, family->size);
    model->catalog =
        (yk_catalog){.params = &model->params, .files = files, .base_prefix = family->base_prefix};
    family->declare(model->layers, &model->catalog);
    return model->catalog.status;
}

/* What a model is read from. Both stay NULL for random weights. */
typedef struct {
    yk_repo *repo;
    yk_weights *files;
} source;

static int build(yoke_model *model, const char *name, source *from, const yoke_options *options)
{
    yk_dtype dtype;
    YK_TRY(open_device(model, options, &dtype));
    if (name) {
        YK_TRY(yk_repo_open(&from->repo, name, options));
        YK_TRY(yk_weights_open(&from->files, from->repo, YK_WHOLE_MODEL));
    }
    YK_TRY(read_generation_config(model, from->repo));
    YK_TRY(declare_weights(model, from->files));
    if (name)
        YK_TRY(yk_model_match_files(model, name));
    YK_TRY(yk_params_allocate(&model->params, model->device, dtype));
    YK_TRY(yk_model_fill_weights(model, (uint64_t)options->seed));
    yk_log_info("model      %s (%s, %s parameters)", name ? name : "random weights",
                model->config->family->model_type,
                yk_show_count(yk_model_parameter_count(model)).text);
    return YOKE_OK;
}

int yoke_model_load(yoke_model **out, const char *name_or_path, const yoke_config *config,
                    const yoke_options *options)
{
    *out = NULL;
    if (!name_or_path && !config)
        return yk_fail(YOKE_EINVALID, "a model needs weights to load, or a config to start from");
    yoke_model *model = yk_alloc(1, sizeof *model);
    if (!model)
        return YOKE_ENOMEM;
    source from = {0};
    int status = config ? yk_config_copy(&model->config, config)
                        : yoke_config_load(&model->config, name_or_path, options);
    if (!status)
        status = build(model, name_or_path, &from, yk_options_or_defaults(options));
    model->catalog.files = NULL;
    yk_weights_close(from.files);
    yk_repo_close(from.repo);
    if (status)
        yoke_model_free(model);
    else
        *out = model;
    return status;
}

void yoke_model_free(yoke_model *model)
{
    if (!model)
        return;
    yk_catalog_free(&model->catalog);
    yk_params_free(&model->params);
    yk_device_close(model->device);
    json_decref(model->generation_config);
    yoke_config_free(model->config);
    free(model->layers);
    free(model);
}

const yoke_config *yoke_model_config(const yoke_model *model)
{
    return model->config;
}

int64_t yk_model_parameter_count(const yoke_model *model)
{
    int64_t count = 0;
    for (size_t i = 0; i < model->catalog.tensors.count; i++)
        count += yk_tensor_info_count(&model->catalog.tensors.items[i].info);
    return count;
}

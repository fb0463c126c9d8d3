/* Puts a model on a device. */
#include "weights/model.h"

#include "backend/self_test/guard.h"
#include "base/log.h"
#include "base/meter.h"
#include "base/system.h"
#include "comm/comm.h"
#include "models/generation_config.h"
#include "models/special_tokens.h"
#include "parallel/strategy.h"
#include "parallel/sync.h"
#include "runtime/micro_batch.h"
#include "weights/lora.h"

enum { MOST_FOR_BUFFERS = 24 << 20, MOST_LISTED = 16 };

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

static int list_devices(const yoke_model *model)
{
    yk_rank *rank = model->rank;
    const yk_device_label own = yk_device_describe(model->device);
    if (rank->count == 1) {
        yk_log_info("device     %s", own.text);
        return YOKE_OK;
    }
    YK_AUTO_FREE yk_device_label *all = yk_alloc((size_t)rank->count, sizeof *all);
    if (!all)
        return YOKE_ENOMEM;
    YK_TRY(yk_share(rank, yk_everyone(rank), "naming devices", &own, sizeof own, all));
    yk_log_info("ranks      %d, %s%s", rank->count, rank->launcher ? "from " : "with no launcher",
                rank->launcher ? rank->launcher : "");
    bool is_one_host = yk_is_on_one_host(rank, yk_everyone(rank));
    for (int i = 0; i < YK_MIN(rank->count, MOST_LISTED); i++)
        yk_log_info("device     %s for rank %d%s%s", all[i].text, i, is_one_host ? "" : " on ",
                    is_one_host ? "" : rank->seats[i].host_name);
    if (rank->count > MOST_LISTED)
        yk_log_info("           and %d more", rank->count - MOST_LISTED);
    return YOKE_OK;
}

/* Processes that each load a model of their own should not all take the first GPU. */
static int choose_gpu(const yk_rank *rank, const yoke_options *options)
{
    if (options->use_cpu)
        return YK_THE_CPU;
    bool has_own = !rank->is_launched && options->local_rank > 0;
    return has_own && options->local_rank < yk_count_gpus() ? (int)options->local_rank : rank->gpu;
}

/* Only rank 0's messages are shown, but each rank has a GPU of its own to warn about. */
static void warn_from_muted_rank(const char *text)
{
    yk_log_mute(false);
    yk_log_warning("rank %d: %s", yk_this_rank()->index, text);
    yk_log_mute(true);
}

static int start_self_test(const yoke_model *model)
{
    const char *setting = yk_getenv("YOKE_SELF_TEST");
    if (model->device->is_host)
        return YOKE_OK;
    if (model->rank->index > 0)
        model->device->warn = warn_from_muted_rank;
    if (!setting || strcmp(setting, "0") != 0)
        return yk_guard_device(model->device);
    yk_log_info("self-test  skipped, since YOKE_SELF_TEST is 0");
    return YOKE_OK;
}

static int open_device(yoke_model *model, const yoke_options *options)
{
    yk_rank *rank = model->rank;
    yk_dtype *dtype = &model->params.dtype;
    if (options->fp32 + options->bf16 + options->fp16 > 1)
        return yk_fail(YOKE_EINVALID, "give only one of --fp32, --bf16 and --fp16");
    YK_TRY(yk_strategy_check(rank, options));
    YK_TRY(yk_device_open(&model->device, choose_gpu(rank, options)));
    yk_device_share(model->params.device = model->device, rank->local_count, rank->threads);
    model->device->cap = (size_t)options->max_memory;
    YK_TRY(choose_dtype(model->device, options, dtype));
    YK_TRY(yk_check_devices(rank, model->device));
    YK_TRY(yk_agree(rank, "comparing precisions",
                    json_pack("{ss}", "the precision, which --fp32, --bf16 or --fp16 can set",
                              yk_dtype_name(*dtype))));
    YK_TRY(list_devices(model));
    yk_log_info("precision  %s%s%s", yk_dtype_name(*dtype),
                *dtype == YK_F32 ? "" : ", with fp32 master weights",
                model->device->can_multiply[*dtype]
                    ? ""
                    : "; this device multiplies in fp32, so it saves no time");
    return start_self_test(model);
}

/* What a model is read from. All stays NULL for random weights. */
typedef struct {
    yk_repo *repo;
    yk_adapter_source adapter; /* if that is what `repo` holds */
    yk_weights *files;         /* of the whole model */
    yoke_model_source given;
} origin;

static int read_generation_config(yoke_model *model, const origin *from)
{
    json_t **out = &model->generation_config;
    if (from->given.generation_config)
        return yk_json_parse_object(from->given.generation_config, "the generation config", out);
    YK_TRY(yk_generation_config_load(out, from->repo, from->adapter.base, model->config));
    YK_TRY(yk_make_room_for_targets(*out, model->config));
    return yk_align_generation_config(*out, model->config);
}

static int declare_weights(yoke_model *model, const origin *from, const char *name)
{
    const yoke_config *config = model->config;
    const yk_family *family = config->family;
    yk_catalog *catalog = &model->catalog;
    if (!(model->layers = yk_alloc(1, family->size + config->shape.blocks * family->block_size)))
        return YOKE_ENOMEM;
    memcpy(model->layers, config->configured, family->size);
    family->declare(model->layers, catalog);
    YK_TRY(catalog->status);
    for (size_t i = 0; config->changes.has_new_labels && i < catalog->tensors.count; i++)
        if (catalog->tensors.items[i].per_label)
            catalog->tensors.items[i].files = NULL;
    if (catalog->lora)
        YK_TRY(yk_lora_attach(catalog, config));
    YK_TRY(yk_model_freeze(model, &from->given));
    return from->files ? yk_model_match_files(model, name) : YOKE_OK;
}

static void announce(const yoke_model *model, const char *name)
{
    int64_t all = 0, trained = 0;
    for (size_t i = 0; i < model->catalog.tensors.count; i++) {
        const yk_hub_tensor *tensor = &model->catalog.tensors.items[i];
        all += yk_tensor_info_count(&tensor->info);
        trained += tensor->param->frozen ? 0 : yk_tensor_info_count(&tensor->info);
    }
    yk_log_info("model      %s (%s, %s parameters)", name ? name : "random weights",
                model->config->family->model_type, yk_show_count(all).text);
    if (trained < all)
        yk_log_info("%-10s %s parameters (%.2g%%); the rest is frozen, in %s",
                    model->adapter ? "LoRA" : "trained", yk_show_count(trained).text,
                    100.0 * (double)trained / (double)all, yk_dtype_name(model->params.dtype));
}

static int open_files(yoke_model *model, const char *name, origin *from,
                      const yoke_options *options)
{
    if (name) {
        YK_TRY(yk_repo_open(&from->repo, name, options));
        YK_TRY(yk_adapter_open(&from->adapter, from->repo, options));
    }
    const char *source = name ? name : from->given.name;
    if (source && !(model->source = yk_format("%s", source)))
        return YOKE_ENOMEM;
    yk_repo *whole = from->adapter.base ? from->adapter.base : from->repo;
    const char *whole_name = from->adapter.base ? yk_repo_name(whole) : name;
    whole_name = whole_name ? whole_name : from->given.name;
    YK_TRY(yk_lora_settings(&model->adapter, from->adapter.settings, whole_name, model->config,
                            options));
    if (whole)
        YK_TRY(yk_weights_open(&from->files, whole, YK_WHOLE_MODEL));
    YK_TRY(read_generation_config(model, from));
    if (model->config->changes.stop_id >= 0)
        YK_TRY(yk_add_stop_id(model->generation_config, model->config->changes.stop_id));

    const yk_lora lora = {model->adapter, from->adapter.files,
                          .has_new_tokens = model->config->changes.has_new_tokens ||
                                            options->add_tokens || options->add_special_tokens};
    model->catalog = (yk_catalog){.params = &model->params,
                                  .files = from->files,
                                  .lora = model->adapter ? &lora : NULL,
                                  .base_prefix = model->config->family->base_prefix,
                                  .labels = yoke_config_label_count(model->config)};
    int status = declare_weights(model, from, whole_name);
    model->catalog.lora = NULL;
    return status;
}

static int allocate(yoke_model *model, const yoke_options *options)
{
    if (yk_params_allocate(&model->params))
        return yk_fail(YOKE_ENOMEM, "%s; %schoose a smaller model%s", yoke_error_last(),
                       model->adapter && model->params.dtype != YK_F32
                           ? ""
                           : "train with --use_peft and --bf16 or --fp16, or ",
                       options->max_memory ? ", or raise --max_memory" : "");
    if (model->device->is_host) /* oneDNN's buffers, and those of saving, grow with the model */
        model->device->reserved += YK_MIN(model->params.bytes / 8, MOST_FOR_BUFFERS);
    return YOKE_OK;
}

static int build(yoke_model *model, const char *name, origin *from, const yoke_options *options,
                 bool is_dry_run)
{
    yk_rank *rank = model->rank;
    YK_TRY(open_device(model, options));
    model->device->is_dry_run = is_dry_run;
    /* A host's first rank downloads, and the others then find the files in the cache. */
    if (rank->local_index == 0)
        YK_TRY(open_files(model, name, from, options));
    YK_TRY(yk_wait_for_all(rank, "waiting for the model's files"));
    if (rank->local_index > 0)
        YK_TRY(open_files(model, name, from, options));
    YK_TRY(yk_model_note_origin(model));
    YK_TRY(yk_apply_special_tokens(model->config));
    YK_TRY(yk_agree(rank, "comparing models",
                    json_pack("{ss sO?}", "the model's config or weights", model->origin.text,
                              "LoRA's rank", json_object_get(model->adapter, "r"))));
    YK_TRY(yk_trace_model(model));
    YK_TRY(yk_strategy_choose(model, options));
    YK_TRY(allocate(model, options));
    if (!is_dry_run)
        YK_TRY(yk_model_fill_weights(model, &from->given, (uint64_t)options->seed));
    announce(model, name ? name : from->given.name);
    return YOKE_OK;
}

/* Without a device a model is only declared, and may be written to `folder`. */
typedef struct {
    bool has_device, is_dry_run, merges;
    const char *folder;
} purpose;

static int create(yoke_model **out, const char *name_or_path, const yoke_config *config,
                  const yoke_options *options, const yoke_model_source *given, purpose to)
{
    *out = NULL;
    if (!name_or_path && !config)
        return yk_fail(YOKE_EINVALID, "a model needs weights to load, or a config to start from");
    yoke_model *model = yk_alloc(1, sizeof *model);
    if (!model)
        return YOKE_ENOMEM;
    origin from = {.given = given ? *given : (yoke_model_source){0}};
    options = yk_options_or_defaults(options);
    model->rank = yk_this_rank();
    int status = config ? yk_config_copy(&model->config, config)
                        : yoke_config_load(&model->config, name_or_path, options);
    if (!status)
        status = to.has_device ? build(model, name_or_path, &from, options, to.is_dry_run)
                               : open_files(model, name_or_path, &from, options);
    if (!status && !to.has_device)
        status = yk_apply_special_tokens(model->config);
    if (!status && to.folder)
        status = yk_model_write(model, &from.given, to.folder, options, to.merges);
    model->catalog.files = NULL;
    yk_weights_close(from.files);
    yk_adapter_close(&from.adapter);
    yk_repo_close(from.repo);
    if (status)
        yoke_model_free(model);
    else
        *out = model;
    return status;
}

int yk_model_dry_run(yoke_model **out, const char *name_or_path, const yoke_config *config,
                     const yoke_options *options)
{
    return create(out, name_or_path, config, options, NULL, (purpose){true, .is_dry_run = true});
}

int yoke_model_load(yoke_model **out, const char *name_or_path, const yoke_config *config,
                    const yoke_options *options)
{
    return create(out, name_or_path, config, options, NULL, (purpose){.has_device = true});
}

int yoke_model_load_from(yoke_model **out, const char *name_or_path, const yoke_config *config,
                         const yoke_options *options, const yoke_model_source *source)
{
    return create(out, name_or_path, config, options, source, (purpose){.has_device = true});
}

int yoke_model_describe(const char *name_or_path, const yoke_config *config,
                        const yoke_options *options, const yoke_model_source *source, char **json)
{
    yoke_model *model;
    *json = NULL;
    YK_TRY(create(&model, name_or_path, config, options, source, (purpose){0}));
    int status = yk_model_describe(model, json);
    yoke_model_free(model);
    return status;
}

int yoke_model_write(const char *name_or_path, const yoke_config *config,
                     const yoke_options *options, const yoke_model_source *source,
                     const char *folder, bool merges)
{
    yoke_model *model;
    int status = create(&model, name_or_path, config, options, source,
                        (purpose){.merges = merges, .folder = folder});
    yoke_model_free(model);
    return status;
}

void yoke_model_free(yoke_model *model)
{
    if (!model)
        return;
    yk_sync_close(model->sync);
    free(model->boundaries);
    yk_catalog_free(&model->catalog);
    yk_params_free(&model->params);
    yk_device_close(model->device);
    json_decref(model->generation_config);
    json_decref(model->adapter);
    yoke_config_free(model->config);
    free(model->layers);
    free(model->source);
    free(model);
}

const yoke_config *yoke_model_config(const yoke_model *model)
{
    return model->config;
}

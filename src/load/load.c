#include "load/load.h"

#include "base/log.h"
#include "base/meter.h"
#include "load/advice.h"
#include "load/device.h"
#include "models/special_tokens.h"
#include "optim/optimizer.h"
#include "parallel/strategy.h"
#include "runtime/executor.h"
#include "weights/declare.h"
#include "weights/fill.h"
#include "weights/packed.h"
#include "weights/storage.h"

typedef struct {
    const yoke_model *model;
    yk_least_run run;
} measuring;

static int measure_activations(const void *user, bool recomputes, size_t *bytes)
{
    const measuring *m = user;
    yk_micro_batching batching = m->run.batching;
    batching.recomputes = recomputes;
    return yk_executor_measure(m->model, m->run.purpose, batching, bytes);
}

static int choose_strategy(yoke_model *model, const yoke_options *options)
{
    const measuring m = {.model = model, .run = yk_usual_least_run(model, options)};
    const yk_optimizer_needs needs = yk_optimizer_needs_of(options);
    const yk_strategy_request request = {
        .sections = model->config->shape.blocks + 2,
        .state_bytes = needs.state_bytes,
        .keeps_buckets_whole = needs.whole_tensors,
        .margin = YK_SLIM_MARGIN,
        .measure_activations = measure_activations,
        .user = &m,
    };
    YK_TRY(yk_parallel_new(&model->parallel, model->rank, &model->params));
    YK_TRY(yk_trace_model(model));
    return yk_strategy_choose(model->parallel, options, &request);
}

static int allocate(yoke_model *model, const yoke_options *options)
{
    if (yk_params_allocate(&model->params)) {
        yk_error_set("%s; choose a smaller model%s", yoke_error_last(),
                     options->max_memory ? ", or raise --max_memory" : "");
        return yk_advise_on_memory(YOKE_ENOMEM, model, yk_usual_least_run(model, options));
    }
    model->device->reserved += yk_buffers_beside(model->device, model->params.bytes);
    return YOKE_OK;
}

static void announce_quantization(const yoke_model *model)
{
    int64_t layers = 0, count = 0, bytes = 0;
    for (size_t i = 0; i < model->catalog.tensors.count; i++) {
        const yk_hub_tensor *tensor = &model->catalog.tensors.items[i];
        if (!tensor->param->part_count || tensor->quantization == YK_UNQUANTIZED)
            continue;
        layers++;
        count += yk_tensor_info_count(&tensor->info);
        bytes += (int64_t)yk_quantized_size(yk_part_shape(tensor));
    }
    yk_log_info("quantized  %lld layers with %s parameters, to %s: %s", (long long)layers,
                yk_show_count(count).text,
                yk_quantization_name(model->quantization.kind, model->quantization.is_fp4),
                yk_show_bytes((double)bytes).text);
}

static void announce(const yoke_model *model, const char *name)
{
    int64_t all = 0, trained = 0;
    for (size_t i = 0; i < model->catalog.tensors.count; i++) {
        const yk_hub_tensor *tensor = &model->catalog.tensors.items[i];
        all += yk_is_fixed(tensor) ? 0 : yk_tensor_info_count(&tensor->info);
        trained += tensor->param->frozen ? 0 : yk_tensor_info_count(&tensor->info);
    }
    yk_log_info("model      %s (%s, %s parameters)", name ? name : "random weights",
                model->config->family->model_type, yk_show_count(all).text);
    if (yk_is_quantized(model))
        announce_quantization(model);
    if (trained == all || (yk_is_quantized(model) && !model->adapter))
        return;
    /* Two digits would show nearly everything as 1e+02%. */
    const double percent = 100.0 * (double)trained / (double)all;
    yk_log_info("%-10s %s parameters (%s%.2g%%); the rest is frozen%s%s",
                model->adapter ? "LoRA" : "trained", yk_show_count(trained).text,
                percent > 99 ? "over " : "", YK_MIN(percent, 99),
                yk_is_quantized(model) ? "" : ", in ",
                yk_is_quantized(model) ? "" : yk_dtype_name(model->params.dtype));
}

/* A host's first rank downloads, and the others then find the files in the cache. */
static int declare_on_all_ranks(yoke_model *model, yk_model_files *files, const char *name,
                                const yoke_options *options)
{
    yk_rank *rank = model->rank;
    if (rank->local_index == 0)
        YK_TRY(yk_model_declare(model, files, name, options));
    YK_TRY(yk_wait_for_all(rank, "waiting for the model's files"));
    if (rank->local_index > 0)
        YK_TRY(yk_model_declare(model, files, name, options));
    YK_TRY(yk_model_note_origin(model));
    YK_TRY(yk_apply_special_tokens(model->config));
    return yk_agree(rank, "comparing models",
                    json_pack("{ss sO? so}", "the model's config or weights", model->origin.text,
                              "LoRA's rank", json_object_get(model->adapter, "r"),
                              "the quantization", yk_quantization_text(&model->quantization)));
}

static int build(yoke_model *model, yk_model_files *files, const char *name,
                 const yoke_options *options, bool is_dry_run)
{
    model->has_files = name != NULL;
    YK_TRY(yk_options_copy(&model->options, options));
    YK_TRY(yk_model_open_device(model, options));
    model->device->is_dry_run = is_dry_run;
    YK_TRY(declare_on_all_ranks(model, files, name, options));
    YK_TRY(yk_choose_storage(model, &files->given));
    YK_TRY(choose_strategy(model, options));
    YK_TRY(allocate(model, options));
    if (!is_dry_run)
        YK_TRY(yk_model_fill_weights(model, &files->given, (uint64_t)options->seed));
    YK_TRY(yk_pack_frozen_weights(model));
    announce(model, model->source);
    return YOKE_OK;
}

static int load(yoke_model **out, const char *name_or_path, const yoke_config *config,
                const yoke_options *options, bool is_dry_run)
{
    options = yk_options_or_defaults(options);
    YK_TRY(yk_model_new(out, name_or_path, config, options));
    yk_model_files files = yk_model_files_for(config);
    int status = build(*out, &files, name_or_path, options, is_dry_run);
    yk_model_files_close(*out, &files);
    if (status) {
        yoke_model_free(*out);
        *out = NULL;
    }
    return status;
}

int yk_model_dry_run(yoke_model **out, const char *name_or_path, const yoke_config *config,
                     const yoke_options *options)
{
    return load(out, name_or_path, config, options, true);
}

int yoke_model_load(yoke_model **out, const char *name_or_path, const yoke_config *config,
                    const yoke_options *options)
{
    return load(out, name_or_path, config, options, false);
}

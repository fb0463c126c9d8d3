#include "load/advice.h"

#include <stdio.h>

#include "base/log.h"
#include "base/meter.h"
#include "optim/optimizer.h"
#include "parallel/bf16_buckets.h"
#include "parallel/gradient_sync.h"
#include "parallel/strategy.h"
#include "weights/declare.h"
#include "weights/storage.h"

enum { USUAL_ROW = 1024, MOST_FOR_BUFFERS = 24 << 20, LONGEST_ADVICE = 200, LONGEST_VERDICT = 120 };

typedef struct {
    bool uses_lora;
    yk_quantization quantization; /* YK_UNQUANTIZED and NULL leave those as they are */
    const char *optim;
} remedy;

/* The first that fits is named, so those that change the result least come first. */
static const remedy remedies[] = {
    {.optim = "adamw_8bit"},
    {.optim = "adafactor"},
    {.uses_lora = true},
    {.uses_lora = true, .quantization = YK_INT8},
    {.uses_lora = true, .quantization = YK_4BIT},
    {.uses_lora = true, .quantization = YK_4BIT_NESTED},
    {.uses_lora = true, .quantization = YK_4BIT_NESTED, .optim = "adamw_8bit"},
};

/* The run with a remedy. */
typedef struct {
    yoke_options *model_options, *run_options;
    char flags[LONGEST_ADVICE]; /* those that it changes */
} trial;

size_t yk_buffers_beside(const yk_device *device, size_t weight_bytes)
{
    return device->is_host ? YK_MIN(weight_bytes / 8, MOST_FOR_BUFFERS) : 0;
}

yk_least_run yk_usual_least_run(const yoke_model *model, const yoke_options *options)
{
    const yoke_config *config = model->config;
    const int64_t longest = config->changes.longest_row;
    const int64_t row = longest ? longest : YK_MIN(USUAL_ROW, config->shape.max_length);
    const int64_t decoder_row = config->shape.encoder_blocks ? row : 0;
    const yk_batch_size limits = {.rows = 1,
                                  .tokens = row,
                                  .decoder_tokens = decoder_row,
                                  .targets = row,
                                  .longest = row,
                                  .decoder_longest = decoder_row};
    return (yk_least_run){.purpose = options->do_train ? YK_TRAINING : YK_SCORING,
                          .batching = {.limits = limits,
                                       .chunk_rows = YK_LEAST_CHUNK_ROWS,
                                       .recomputes = options->do_train},
                          .options = options};
}

static int change(trial *t, const char *name, const char *value)
{
    const size_t used = strlen(t->flags);
    const bool is_flag = !strcmp(value, "true");
    snprintf(t->flags + used, sizeof t->flags - used, " --%s%s%s", name, is_flag ? "" : " ",
             is_flag ? "" : value);
    YK_TRY(yoke_options_set(t->model_options, name, value));
    return yoke_options_set(t->run_options, name, value);
}

static int apply(trial *t, const yoke_model *model, yk_purpose purpose, remedy r)
{
    const yk_quantization now = model->quantization.kind;
    const bool wants_4bit = r.quantization == YK_4BIT || r.quantization == YK_4BIT_NESTED;
    if (r.uses_lora && purpose == YK_TRAINING && !model->adapter)
        YK_TRY(change(t, "use_peft", "true"));
    if (r.quantization == YK_INT8 && now == YK_UNQUANTIZED)
        YK_TRY(change(t, "load_in_8bit", "true"));
    if (wants_4bit && t->model_options->load_in_8bit)
        YK_TRY(change(t, "load_in_8bit", "false"));
    if (wants_4bit && (now == YK_UNQUANTIZED || now == YK_INT8))
        YK_TRY(change(t, "load_in_4bit", "true"));
    if (r.quantization == YK_4BIT_NESTED && now != YK_4BIT_NESTED)
        YK_TRY(change(t, "use_bnb_nested_quant", "true"));
    if (r.optim && purpose == YK_TRAINING && !YK_CHOSEN(t->run_options, optim, r.optim))
        YK_TRY(change(t, "optim", r.optim));
    return YOKE_OK;
}

/* The bytes that a rank of one pipeline stage needs. */
static int measure_stage(yoke_model *twin, yk_strategy strategy, yk_least_run run, size_t *bytes)
{
    yk_optimizer optimizer;
    YK_TRY(yk_strategy_adopt(twin->parallel, strategy));
    YK_TRY(yk_executor_measure(twin, run.purpose, run.batching, bytes));
    *bytes += twin->params.bytes + yk_buffers_beside(twin->params.device, twin->params.bytes);
    if (run.purpose != YK_TRAINING)
        return YOKE_OK;
    YK_TRY(yk_optimizer_configure(&optimizer, twin, run.options));
    *bytes += yk_optimizer_size(&optimizer);
    return YOKE_OK;
}

/* `twin` is declared anew, borrows the model's device, and keeps its strategy. */
static int measure_twin(yoke_model *twin, yk_model_files *files, const yoke_model *model,
                        const trial *t, yk_least_run run, size_t *bytes)
{
    twin->rank = model->rank;
    files->towers = (yk_given_towers){.is_set = true}; /* it is never saved */
    twin->device = twin->params.device = model->device;
    twin->params.dtype = model->params.dtype;
    YK_TRY(
        yk_model_declare(twin, files, model->has_files ? model->source : NULL, t->model_options));
    YK_TRY(yk_choose_storage(twin, &files->given));
    YK_TRY(yk_parallel_new(&twin->parallel, twin->rank, &twin->params));
    YK_TRY(yk_trace_model(twin));
    yk_strategy strategy = model->parallel->strategy;
    run.options = t->run_options;
    strategy.keeps_buckets_whole = yk_optimizer_needs_of(run.options).whole_tensors;
    *bytes = 0;
    const bool stages_grads = yk_sends_bf16_buckets(model->parallel);
    for (strategy.stage = 0; strategy.stage < strategy.stages; strategy.stage++) {
        size_t needed;
        YK_TRY(measure_stage(twin, strategy, run, &needed));
        needed += stages_grads ? sizeof(float) * (size_t)yk_staging_floats(twin->parallel) : 0;
        *bytes = YK_MAX(*bytes, needed);
    }
    return YOKE_OK;
}

static int measure_trial(const yoke_model *model, const trial *t, yk_least_run run, size_t *bytes)
{
    yoke_model *twin;
    yk_model_files files = {.given.name = model->source};
    YK_TRY(yk_model_new(&twin, NULL, model->config, NULL));
    const int status = measure_twin(twin, &files, model, t, run, bytes);
    yk_model_files_close(twin, &files);
    twin->device = NULL;
    yoke_model_free(twin);
    return status;
}

/* SIZE_MAX if the remedy cannot be used. */
static size_t need_with(const yoke_model *model, yk_least_run run, remedy r,
                        char flags[LONGEST_ADVICE])
{
    trial t = {0};
    size_t bytes = SIZE_MAX;
    const bool fails = yk_options_copy(&t.model_options, model->options) ||
                       yk_options_copy(&t.run_options, run.options) ||
                       apply(&t, model, run.purpose, r) || measure_trial(model, &t, run, &bytes);
    memcpy(flags, t.flags, sizeof t.flags);
    yoke_options_free(t.model_options);
    yoke_options_free(t.run_options);
    return fails ? SIZE_MAX : bytes;
}

/* Claims no more than was measured: a run with shorter rows than the usual one may still fit. */
static void say_that_none_fits(const yoke_model *model, yk_least_run run, char *text, size_t size)
{
    const char *tried = run.purpose == YK_TRAINING ? "optimizer or quantization" : "quantization";
    if (run.purpose == YK_GENERATING || model->config->changes.longest_row)
        snprintf(text, size, "No %s would make it fit", tried);
    else
        snprintf(text, size, "With a row of %s tokens, no %s would make it fit",
                 yk_show_count(run.batching.limits.longest).text, tried);
}

static void find_advice(const yoke_model *model, yk_least_run run, char *advice, size_t size)
{
    yk_device *device = model->device;
    const size_t buffers =
        model->params.memory ? yk_buffers_beside(device, model->params.bytes) : 0;
    const size_t room = yk_device_free_memory(device) + device->held + buffers;
    char flags[LONGEST_ADVICE], none_fits[LONGEST_VERDICT];
    size_t least = need_with(model, run, (remedy){0}, flags);
    if (least <= room || least == SIZE_MAX) /* what is lacking was not measured here */
        return;
    say_that_none_fits(model, run, none_fits, sizeof none_fits);
    snprintf(advice, size, ". %s", none_fits);
    for (size_t i = 0; i < YK_COUNT(remedies) && least > room; i++) {
        const size_t needed = need_with(model, run, remedies[i], flags);
        if (needed >= least)
            continue;
        least = needed;
        const yk_short_text shown = yk_show_bytes((double)(needed + device->reserved - buffers));
        if (needed <= room)
            snprintf(advice, size, ". Or it would fit, in %s, with%s", shown.text, flags);
        else
            snprintf(advice, size, ". %s: it needs %s even with%s", none_fits, shown.text, flags);
    }
}

int yk_advise_on_memory(int status, const yoke_model *model, yk_least_run run)
{
    if (status != YOKE_ENOMEM)
        return status;
    char problem[1536], advice[2 * LONGEST_ADVICE] = "";
    snprintf(problem, sizeof problem, "%s", yoke_error_last());
    yk_log_mute(true);
    find_advice(model, run, advice, sizeof advice);
    yk_log_mute(model->rank->index > 0);
    return yk_fail(status, "%s%s", problem, advice);
}

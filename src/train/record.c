/* yoke_run.json: what a run needs, besides tensors and its log, to go on exactly. Released
 * checkpoints hold these keys, so none may change its name or meaning. */
#include <math.h>

#include "checkpoint/manifest.h"
#include "data/resumed.h"
#include "data/sampler.h"
#include "options/catalog.h"
#include "train/trainer.h"

#define FIELD(key, member)                \
    {key, offsetof(yoke_trainer, member), \
     _Generic(((yoke_trainer *)0)->member, double: true, int64_t: false)}

static const struct {
    const char *key;
    size_t offset;
    bool is_real;
} fields[] = {
    FIELD("step", state.step),
    FIELD("skipped_steps", state.skipped_steps),
    FIELD("updates", optimizer.updates),
    FIELD("rows", state.rows),
    FIELD("tokens", state.tokens),
    FIELD("epoch", state.epoch),
    FIELD("epoch_number", progress.epoch),
    FIELD("place_in_epoch", progress.place),
    FIELD("loss", state.loss),
    FIELD("grad_norm", state.grad_norm),
    FIELD("learning_rate", state.learning_rate),
    FIELD("loss_scale", loss_scale),
    FIELD("steps_at_this_scale", steps_at_this_scale),
    FIELD("mean_loss", state.train_loss),
    FIELD("loss_sum", progress.all_steps.sum),
    FIELD("loss_count", progress.all_steps.count),
    FIELD("unlogged_loss_sum", progress.since_log.sum),
    FIELD("unlogged_loss_count", progress.since_log.count),
    FIELD("logged_step", progress.logged_step),
    FIELD("judged_step", progress.judged_step),
    FIELD("eval_step", state.eval_step),
    FIELD("eval_loss", state.eval_loss),
    FIELD("best_step", state.best_step),
    FIELD("best_metric", state.best_metric),
    FIELD("best_checkpoint_step", progress.best_checkpoint_step),
    FIELD("evaluations_without_gain", progress.evaluations_without_gain),
    FIELD("seconds", progress.seconds),
    FIELD("step_seconds", state.step_seconds),
    FIELD("data_seconds", state.spent.data),
    FIELD("compute_seconds", state.spent.compute),
    FIELD("communication_seconds", state.spent.communication),
    FIELD("evaluation_seconds", state.spent.evaluation),
    FIELD("saving_seconds", state.spent.saving),
};

static int put_option(json_t *settings, const yoke_options *options, size_t index)
{
    const yk_option *option = &yk_option_table[index];
    const void *field = (const char *)options + option->offset;
    const char *text = yoke_options_get(options, option->info.name);
    json_t *value = !text                       ? json_null()
                    : option->kind == YK_BOOL   ? json_boolean(*(const bool *)field)
                    : option->kind == YK_INT    ? json_integer(*(const int64_t *)field)
                    : option->kind == YK_NUMBER ? json_real(*(const double *)field)
                                                : json_loads(text, 0, NULL);
    if (!value)
        value = json_string(text);
    return yk_json_put(settings, option->info.name, value ? value : json_null());
}

int yk_record_settings(yoke_trainer *trainer, const yoke_dataset *train,
                       const yoke_dataset *validation)
{
    static const size_t options[] = {YK_OPTION_dropout,
                                     YK_OPTION_mlm_probability,
                                     YK_OPTION_data_seed,
                                     YK_OPTION_dataloader_drop_last,
                                     YK_OPTION_learning_rate,
                                     YK_OPTION_lr_scheduler_type,
                                     YK_OPTION_lr_scheduler_kwargs,
                                     YK_OPTION_warmup_steps,
                                     YK_OPTION_warmup_ratio,
                                     YK_OPTION_optim_args,
                                     YK_OPTION_weight_decay,
                                     YK_OPTION_adam_beta1,
                                     YK_OPTION_adam_beta2,
                                     YK_OPTION_adam_epsilon,
                                     YK_OPTION_max_grad_norm,
                                     YK_OPTION_label_smoothing_factor,
                                     YK_OPTION_class_weights,
                                     YK_OPTION_positive_label,
                                     YK_OPTION_seed,
                                     YK_OPTION_use_peft,
                                     YK_OPTION_lora_r,
                                     YK_OPTION_lora_alpha,
                                     YK_OPTION_lora_dropout,
                                     YK_OPTION_lora_target_modules,
                                     YK_OPTION_lora_modules_to_save,
                                     YK_OPTION_use_rslora,
                                     YK_OPTION_metric_for_best_model,
                                     YK_OPTION_greater_is_better};
    bool is_judged = validation && yk_seeks_best(trainer->options);
    json_decref(trainer->settings);
    trainer->settings = json_pack(
        "{ss ss? ss? sI sI ss}", "model", trainer->model->origin.text, "train_data",
        train ? yk_dataset_digest(train).text : NULL, "validation_data",
        is_judged ? yk_dataset_digest(validation).text : NULL, "rows_per_step",
        (json_int_t)trainer->schedule.rows_per_step, "max_steps",
        (json_int_t)trainer->schedule.max_steps, "optim", yk_optimizer_name(&trainer->optimizer));
    YK_TRY(yk_json_put(trainer->settings, "train_sampling_strategy",
                       json_string(yk_sampler_name(trainer->options))));
    if (train && train->label_names)
        YK_TRY(yk_json_put(trainer->settings, "labels", json_incref(train->label_names)));
    const yk_data_rules usual = {.version = YK_DATA_VERSION};
    YK_TRY(yk_record_rules(train ? &train->rules : &usual, trainer->settings));
    for (size_t i = 0; i < YK_COUNT(options); i++)
        YK_TRY(put_option(trainer->settings, trainer->options, options[i]));
    return YOKE_OK;
}

static json_t *circumstances(const yoke_trainer *trainer)
{
    const yoke_options *options = trainer->options;
    const yk_strategy *strategy = &trainer->model->parallel->strategy;
    return json_pack(
        "{si si si ss ss sI sI sb}", "replicas", strategy->replicas, "stages", strategy->stages,
        "zero_stage", strategy->zero_stage, "device", trainer->model->device->name, "precision",
        yk_dtype_name(trainer->model->params.dtype), "micro_batch_tokens",
        (json_int_t)options->micro_batch_tokens, "max_memory", (json_int_t)options->max_memory,
        "gradient_checkpointing", options->gradient_checkpointing);
}

json_t *yk_record_as_json(const yoke_trainer *trainer)
{
    const yk_micro_batching *passes = &trainer->executor.passes;
    json_auto_t *progress = json_object();
    for (size_t i = 0; i < YK_COUNT(fields); i++) {
        const void *field = (const char *)trainer + fields[i].offset;
        if (yk_json_put(progress, fields[i].key,
                        fields[i].is_real ? yk_json_number(*(const double *)field)
                                          : json_integer(*(const int64_t *)field)))
            return NULL;
    }
    const char *name = trainer->options->run_name;
    return json_pack(
        "{si sI ss so? sO? sO sO? so s{sI sI sI sb}}", "format_version", YK_CHECKPOINT_VERSION,
        "batch_ranks", (json_int_t)trainer->batch_ranks, "run_id", trainer->run_id, "run_name",
        name ? json_string(name) : NULL, "settings", trainer->settings, "progress", progress,
        "eval_results", trainer->eval_results, "circumstances", circumstances(trainer), "passes",
        "tokens", (json_int_t)passes->tokens, "pass_tokens", (json_int_t)passes->pass_tokens,
        "chunk_rows", (json_int_t)passes->chunk_rows, "recomputes", passes->recomputes);
}

static bool is_valid(const json_t *value, size_t index)
{
    if (fields[index].is_real)
        return json_is_number(value) || json_is_null(value);
    json_int_t least = fields[index].offset == offsetof(yoke_trainer, state.eval_step) ? -1 : 0;
    return json_is_integer(value) && json_integer_value(value) >= least &&
           json_integer_value(value) < INT64_MAX / 2;
}

int yk_record_restore(yoke_trainer *trainer, const json_t *record)
{
    const json_t *progress = json_object_get(record, "progress");
    const char *id = json_string_value(json_object_get(record, "run_id"));
    for (size_t i = 0; i < YK_COUNT(fields); i++)
        if (!is_valid(json_object_get(progress, fields[i].key), i))
            return yk_fail(YOKE_EINVALID, YK_RUN_RECORD " has no valid \"%s\"", fields[i].key);
    /* It becomes a folder's name, and part of a query. */
    if (!id || !*id || id[strspn(id, "0123456789abcdef_-")])
        return yk_fail(YOKE_EINVALID, YK_RUN_RECORD " has no valid \"run_id\"");

    double first_scale = trainer->loss_scale;
    for (size_t i = 0; i < YK_COUNT(fields); i++) {
        void *field = (char *)trainer + fields[i].offset;
        const json_t *value = json_object_get(progress, fields[i].key);
        if (fields[i].is_real)
            *(double *)field = json_is_null(value) ? NAN : json_number_value(value);
        else
            *(int64_t *)field = json_integer_value(value);
    }
    json_auto_t *now = circumstances(trainer);
    if (!json_equal(json_object_get(now, "precision"),
                    json_object_get(json_object_get(record, "circumstances"), "precision")))
        trainer->loss_scale = first_scale;
    snprintf(trainer->run_id, sizeof trainer->run_id, "%s", id);
    json_decref(trainer->eval_results);
    trainer->eval_results = json_incref(yk_json_field(record, "eval_results"));
    return YOKE_OK;
}

bool yk_record_micro_batching(const yoke_trainer *trainer, const json_t *record,
                              yk_micro_batching *passes)
{
    json_auto_t *now = circumstances(trainer);
    const json_t *saved = json_object_get(record, "passes");
    *passes = (yk_micro_batching){
        .tokens = json_integer_value(json_object_get(saved, "tokens")),
        .pass_tokens = json_integer_value(json_object_get(saved, "pass_tokens")),
        .chunk_rows = json_integer_value(json_object_get(saved, "chunk_rows")),
        .recomputes = json_is_true(json_object_get(saved, "recomputes"))};
    return json_equal(now, json_object_get(record, "circumstances")) && passes->tokens > 0 &&
           passes->chunk_rows >= 0;
}

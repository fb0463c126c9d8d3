/* A DeepSpeed config as options. A key that is absent or "auto" follows the options. */
#include "base/name_list.h"
#include "base/printable.h"
#include "options/configs.h"
#include "options/value.h"

/* Sections that change what is learnt, and that yoke lacks. */
#define REFUSED_SECTIONS                                                                    \
    "amp|msamp|sparse_attention|progressive_layer_drop|compression_training|"               \
    "quantize_training|weight_quantization|curriculum_learning|data_efficiency|elasticity|" \
    "autotuning|eigenvalue"

#define USED_KEYS                                                                                \
    "zero_optimization|train_batch_size|train_micro_batch_size_per_gpu|"                         \
    "gradient_accumulation_steps|gradient_clipping|fp16|bf16|bfloat16|torch_autocast|optimizer|" \
    "scheduler"

#define FOLLOW(option, object, path, key) \
    yk_follow_config(options, option, json_object_get(object, key), "--deepspeed's " path key)

static int refuse(const char *key, const char *remedy)
{
    return yk_fail(YOKE_EUNSUPPORTED, "--deepspeed's %s is not supported; %s",
                   yk_printable(key).text, remedy);
}

static const char *text_at(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static bool is_auto(const json_t *value)
{
    return !value || json_is_null(value) ||
           (json_is_string(value) && !strcmp(json_string_value(value), "auto"));
}

static int refuse_sections(json_t *config)
{
    const char *key;
    json_t *section;
    json_object_foreach (config, key, section) {
        const json_t *enabled = json_object_get(section, "enabled");
        const bool is_on = enabled ? yk_config_is_true(enabled) : json_object_size(section) > 0;
        if (is_on && yk_name_is_among(key, REFUSED_SECTIONS))
            return refuse(key, "remove it");
    }
    if (!strcmp(text_at(config, "gradient_allreduce_op"), "sum"))
        return refuse("gradient_allreduce_op", "remove it, since yoke takes the mean");
    return YOKE_OK;
}

static int read_zero(yoke_options *options, json_t *config)
{
    json_t *zero = json_object_get(config, "zero_optimization");
    if (json_is_object(zero) && json_object_get(zero, "stage"))
        YK_TRY(FOLLOW("zero_stage", zero, "zero_optimization.", "stage"));
    else if (!YK_GIVEN(options, zero_stage))
        YK_TRY(yoke_options_set(options, "zero_stage", json_is_true(zero) ? "1" : "0"));
    if (json_object_size(json_object_get(zero, "zenflow")))
        return refuse("zero_optimization.zenflow", "remove it, since yoke delays no update");
    return yk_note_other_keys(options, zero, "stage");
}

/* Where no option says how many batches a step has, train_batch_size does. */
static int read_batch(yoke_options *options, json_t *config, int ranks)
{
    YK_TRY(FOLLOW("per_device_train_batch_size", config, "", "train_micro_batch_size_per_gpu"));
    YK_TRY(FOLLOW("gradient_accumulation_steps", config, "", "gradient_accumulation_steps"));
    const json_t *rows = json_object_get(config, "train_batch_size");
    if (is_auto(rows))
        return YOKE_OK;
    if (options->global_batch_size || !YK_GIVEN(options, per_device_train_batch_size) ||
        !YK_GIVEN(options, gradient_accumulation_steps))
        return FOLLOW("global_batch_size", config, "", "train_batch_size");
    const double product = (double)ranks * (double)options->per_device_train_batch_size *
                           (double)options->gradient_accumulation_steps;
    if (!ranks || json_number_value(rows) == product)
        return YOKE_OK;
    return yk_fail(YOKE_EINVALID,
                   "--deepspeed's train_batch_size is %g, and the batch size, the accumulation and "
                   "the number of ranks (%d) make %g; set it to \"auto\"",
                   json_number_value(rows), ranks, product);
}

static int read_precision(yoke_options *options, json_t *config)
{
    json_t *fp16 = json_object_get(config, "fp16"), *bf16 = json_object_get(config, "bf16");
    const json_t *autocast = json_object_get(config, "torch_autocast");
    if (!bf16)
        bf16 = json_object_get(config, "bfloat16");
    if (yk_config_is_true(json_object_get(autocast, "enabled"))) {
        const bool is_bf16 =
            yk_name_is_among(text_at(autocast, "dtype"), "bfloat16|bf16|torch.bfloat16");
        return yk_follow_config(options, is_bf16 ? "bf16" : "fp16", json_true(),
                                "--deepspeed's torch_autocast");
    }
    YK_TRY(FOLLOW("fp16", fp16, "fp16.", "enabled"));
    YK_TRY(FOLLOW("bf16", bf16, "bf16.", "enabled"));
    YK_TRY(yk_note_other_keys(options, options->fp16 ? fp16 : NULL, "enabled"));
    return yk_note_other_keys(options, options->bf16 ? bf16 : NULL, "enabled");
}

static int refuse_other_params(json_t *params, const char *section, const char *known)
{
    const char *key;
    json_t *value;
    json_object_foreach (params, key, value) {
        if (yk_name_is_among(key, known))
            continue;
        YK_AUTO_FREE char *path = yk_format("%s.params.%s", section, key);
        return path ? refuse(path, "remove it") : YOKE_ENOMEM;
    }
    return YOKE_OK;
}

/* DeepSpeed's Adam is AdamW unless it is told otherwise, and has one group with all weights. */
static int read_optimizer(yoke_options *options, json_t *optimizer)
{
    json_t *params = json_object_get(optimizer, "params");
    const json_t *betas = json_object_get(params, "betas");
    const char *type = text_at(optimizer, "type");
    if (!yk_name_is_among(type, "Adam|AdamW"))
        return refuse("optimizer.type", "use AdamW, or remove the section and give --optim");
    YK_TRY(refuse_other_params(params, "optimizer",
                               "lr|betas|eps|weight_decay|torch_adam|adam_w_mode|bias_correction|"
                               "amsgrad|fused|foreach|set_grad_none|fp32_optimizer_states"));
    YK_TRY(FOLLOW("learning_rate", params, "optimizer.params.", "lr"));
    YK_TRY(FOLLOW("adam_epsilon", params, "optimizer.params.", "eps"));
    YK_TRY(FOLLOW("weight_decay", params, "optimizer.params.", "weight_decay"));
    if (!is_auto(betas) && json_array_size(betas) != 2)
        return yk_fail(YOKE_EINVALID, "--deepspeed's optimizer.params.betas must be two numbers");
    for (size_t i = 0; i < json_array_size(betas); i++)
        YK_TRY(yk_follow_config(options, i ? "adam_beta2" : "adam_beta1", json_array_get(betas, i),
                                "--deepspeed's optimizer.params.betas"));

    if (json_is_false(json_object_get(params, "bias_correction")))
        return refuse("optimizer.params.bias_correction", "remove it");
    if (json_is_true(json_object_get(params, "amsgrad")))
        return refuse("optimizer.params.amsgrad", "remove it");
    if (yk_name_is_among(type, "Adam") && options->weight_decay > 0 &&
        json_is_false(json_object_get(params, "adam_w_mode")))
        return refuse("optimizer.params.adam_w_mode", "remove it, since yoke decays as AdamW does");
    YK_TRY(yoke_options_set(options, "optim", "adamw_torch"));
    return yoke_options_set(options, "decay_all_weights", "true");
}

static int read_warmup(yoke_options *options, const json_t *params)
{
    /* Whether a share of the run agrees with a count of steps is not known yet. */
    const bool is_share =
        options->warmup_ratio > 0 || (options->warmup_steps > 0 && options->warmup_steps < 1);
    if (is_share && !is_auto(json_object_get(params, "warmup_num_steps"))) {
        yk_options_unset(options, YK_OPTION_warmup_ratio);
        yk_options_unset(options, YK_OPTION_warmup_steps);
    }
    return FOLLOW("warmup_steps", params, "scheduler.params.", "warmup_num_steps");
}

/* The settings that no option has become --lr_scheduler_kwargs. */
static int read_scheduler(yoke_options *options, json_t *scheduler)
{
    json_t *params = json_object_get(scheduler, "params");
    const char *type = text_at(scheduler, "type");
    if (!yk_name_is_among(type, "WarmupLR|WarmupDecayLR|WarmupCosineLR"))
        return refuse("scheduler.type", "use WarmupLR, WarmupDecayLR or WarmupCosineLR, or remove "
                                        "the section and give --lr_scheduler_type");
    YK_TRY(
        refuse_other_params(params, "scheduler",
                            "warmup_max_lr|warmup_num_steps|warmup_min_lr|warmup_type|"
                            "total_num_steps|warmup_min_ratio|cos_min_ratio|last_batch_iteration"));
    if (json_number_value(json_object_get(params, "last_batch_iteration")) > 0)
        return refuse("scheduler.params.last_batch_iteration", "use --resume_from_checkpoint");
    YK_TRY(FOLLOW("learning_rate", params, "scheduler.params.", "warmup_max_lr"));
    YK_TRY(read_warmup(options, params));

    json_auto_t *settings = json_object();
    const char *key;
    json_t *value;
    json_object_foreach (params, key, value)
        if (!is_auto(value) &&
            !yk_name_is_among(key, "warmup_max_lr|warmup_num_steps|last_batch_iteration"))
            YK_TRY(yk_json_put(settings, key, json_incref(value)));
    YK_AUTO_FREE char *text = yk_json_text(settings, JSON_COMPACT | JSON_SORT_KEYS);
    if (!text)
        return yk_fail(YOKE_ENOMEM, "out of memory");
    YK_TRY(yoke_options_set(options, "lr_scheduler_type", type));
    return yoke_options_set(options, "lr_scheduler_kwargs", text);
}

int yk_resolve_deepspeed(yoke_options *options, int ranks)
{
    json_auto_t *config = NULL;
    YK_TRY(yk_take_config(options, YK_OPTION_deepspeed, &config));
    if (!json_object_size(config))
        return YOKE_OK;
    YK_TRY(refuse_sections(config));
    YK_TRY(read_zero(options, config));
    YK_TRY(read_precision(options, config));
    if (options->do_train) {
        json_t *optimizer = yk_json_field(config, "optimizer");
        json_t *scheduler = yk_json_field(config, "scheduler");
        YK_TRY(read_batch(options, config, ranks));
        YK_TRY(FOLLOW("max_grad_norm", config, "", "gradient_clipping"));
        if (optimizer)
            YK_TRY(read_optimizer(options, optimizer));
        if (scheduler)
            YK_TRY(read_scheduler(options, scheduler));
    }
    return yk_note_other_keys(options, config, USED_KEYS);
}

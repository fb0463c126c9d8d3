/* Turns the options that stand for others into those. */
#include <stdio.h>

#include "base/name_list.h"
#include "base/printable.h"
#include "options/catalog.h"
#include "options/configs.h"

static const size_t standing_for_others[] = {
    YK_OPTION_deepspeed,          YK_OPTION_fsdp,           YK_OPTION_fsdp_config,
    YK_OPTION_accelerator_config, YK_OPTION_split_batches,  YK_OPTION_dtype,
    YK_OPTION_bf16_full_eval,     YK_OPTION_fp16_full_eval,
};

int yk_options_check_resolved(const yoke_options *options)
{
    for (size_t i = 0; i < YK_COUNT(standing_for_others); i++)
        if (yk_option_is_changed(options, standing_for_others[i]))
            return yk_fail(YOKE_EINVALID, "%s needs yoke_options_resolve() to be called",
                           yk_option_table[standing_for_others[i]].info.name);
    return YOKE_OK;
}

static int check_accelerator_keys(json_t *config)
{
    const char *key;
    json_t *value;
    json_object_foreach (config, key, value)
        if (!yk_name_is_among(key, "split_batches|dispatch_batches|even_batches|non_blocking|"
                                   "use_seedable_sampler|gradient_accumulation_kwargs|"
                                   "use_configured_state"))
            return yk_fail(YOKE_EINVALID, "--accelerator_config has no key '%s'; remove it",
                           yk_printable(key).text);
    if (json_is_false(json_object_get(config, "use_seedable_sampler")))
        return yk_fail(YOKE_EUNSUPPORTED, "--accelerator_config's use_seedable_sampler can only be "
                                          "true: the order of rows always follows the seed");
    return YOKE_OK;
}

static int resolve_accelerator_config(yoke_options *options)
{
    json_auto_t *config = NULL;
    YK_TRY(yk_take_config(options, YK_OPTION_accelerator_config, &config));
    YK_TRY(check_accelerator_keys(config));
    json_t *accumulation = json_object_get(config, "gradient_accumulation_kwargs");
    if (options->gradient_accumulation_steps == 1 && json_object_get(accumulation, "num_steps"))
        yk_options_unset(options, YK_OPTION_gradient_accumulation_steps);
    YK_TRY(yk_follow_config(options, "gradient_accumulation_steps",
                            json_object_get(accumulation, "num_steps"),
                            "--accelerator_config's num_steps"));
    if (yk_config_is_true(json_object_get(config, "split_batches")))
        YK_TRY(yoke_options_set(options, "split_batches", "true"));
    YK_TRY(yk_note_other_keys(options, accumulation, "num_steps"));
    return yk_note_other_keys(
        options, config,
        "split_batches|gradient_accumulation_kwargs|use_seedable_sampler|even_batches");
}

static int resolve_split_batches(yoke_options *options, int ranks)
{
    if (!options->split_batches || ranks <= 1 || options->global_batch_size)
        return YOKE_OK;
    char rows[32];
    snprintf(rows, sizeof rows, "%lld",
             (long long)options->per_device_train_batch_size *
                 options->gradient_accumulation_steps);
    return yoke_options_set(options, "global_batch_size", rows);
}

/* `type` is "bf16" or "fp16". Where another precision was asked for, `asker` has no effect. */
static int prefer_precision(yoke_options *options, const char *type, const char *asker)
{
    if (yoke_options_is_true(options, type))
        return YOKE_OK;
    if (options->fp32 || options->bf16 || options->fp16)
        return yoke_options_add_needless(options, asker);
    return yoke_options_set(options, type, "true");
}

static int resolve_precision(yoke_options *options)
{
    if (options->bf16_full_eval && options->fp16_full_eval)
        return yk_fail(YOKE_EINVALID, "give only one of --bf16_full_eval and --fp16_full_eval");
    if (options->bf16_full_eval || options->fp16_full_eval) {
        const char *asker = options->bf16_full_eval ? "bf16_full_eval" : "fp16_full_eval";
        YK_TRY(options->do_train
                   ? yoke_options_add_needless(options, asker)
                   : prefer_precision(options, options->bf16_full_eval ? "bf16" : "fp16", asker));
    }
    if (YK_CHOSEN(options, dtype, "bfloat16"))
        return prefer_precision(options, "bf16", "dtype");
    return YK_CHOSEN(options, dtype, "float16") ? prefer_precision(options, "fp16", "dtype")
                                                : YOKE_OK;
}

int yoke_options_resolve(yoke_options *options, int ranks)
{
    if (!options->average_tokens_across_devices && ranks > 1)
        return yk_fail(
            YOKE_EUNSUPPORTED,
            "--average_tokens_across_devices can only be true on several ranks: the loss "
            "is always the mean over a step's labels");
    YK_TRY(resolve_accelerator_config(options));
    YK_TRY(resolve_split_batches(options, ranks));
    YK_TRY(yk_resolve_deepspeed(options, ranks));
    YK_TRY(yk_resolve_fsdp(options));
    YK_TRY(resolve_precision(options));
    for (size_t i = 0; i < YK_COUNT(standing_for_others); i++)
        yk_options_unset(options, standing_for_others[i]);
    return YOKE_OK;
}

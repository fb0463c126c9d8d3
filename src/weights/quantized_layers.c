#include "weights/quantized_layers.h"

#include "base/log.h"
#include "base/printable.h"
#include "weights/bitsandbytes.h"
#include "weights/lora_targets.h"

/* Whether it is the weight of an nn.Linear or a Conv1D of the base model. Experts count too, though
 * `transformers` leaves them as they are, since they are nearly all of their model. */
static bool is_linear(const yk_hub_tensor *tensor)
{
    return !tensor->is_lora && tensor->is_layer;
}

/* Values that an adapter holds are saved again as they are, and a table that grows is changed. */
static bool may_be_quantized(const yk_hub_tensor *tensor)
{
    const bool grows =
        tensor->per_token && tensor->files && !tensor->prequantized &&
        yk_weights_at(tensor->files, tensor->stored)->shape[0] != tensor->info.shape[0];
    return is_linear(tensor) && !tensor->in_adapter && !grows;
}

/* `transformers` spares the output embedding, and the last parameter's layer if that parameter is a
 * weight. So a classifier is spared only if it has no bias. */
static bool is_skipped_by_default(const yk_catalog *catalog, const yk_hub_tensor *tensor)
{
    const bool has_bias =
        tensor + 1 < catalog->tensors.items + catalog->tensors.count && tensor[1].per_label;
    return tensor->per_token || (tensor->per_label && !has_bias);
}

static bool is_always_skipped(const yoke_model *model, const yk_hub_tensor *tensor)
{
    const char *module = model->config->family->never_quantized;
    return module && yk_is_within_module(tensor->info.name, module, false);
}

/* As in `transformers`, a pattern is a module's ending, or a regular expression for its start. */
static int spare_matches(yk_catalog *catalog, const char *pattern, pcre2_match_data *match)
{
    int error;
    PCRE2_SIZE at;
    pcre2_code *code = pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED, PCRE2_ANCHORED,
                                     &error, &at, NULL);
    if (!code)
        return yk_fail(YOKE_EINVALID,
                       "--llm_int8_skip_modules: \"%s\" is not a module's name, nor a regular "
                       "expression",
                       yk_printable(pattern).text);
    for (size_t i = 0; i < catalog->tensors.count; i++) {
        yk_hub_tensor *tensor = &catalog->tensors.items[i];
        if (tensor->is_buffer) /* which need not lie in any module */
            continue;
        char module[320];
        const char *name = tensor->info.name;
        snprintf(module, sizeof module, "%.*s", (int)(strrchr(name, '.') - name), name);
        if (yk_ends_with(module, pattern) ||
            pcre2_match(code, (PCRE2_SPTR)module, PCRE2_ZERO_TERMINATED, 0, 0, match, NULL) >= 0)
            tensor->quantization = YK_UNQUANTIZED;
    }
    pcre2_code_free(code);
    return YOKE_OK;
}

static int choose_by_settings(yoke_model *model)
{
    const yk_quantization_settings *settings = &model->quantization;
    yk_catalog *catalog = &model->catalog;
    for (size_t i = 0; i < catalog->tensors.count; i++) {
        yk_hub_tensor *tensor = &catalog->tensors.items[i];
        if (may_be_quantized(tensor) && !is_always_skipped(model, tensor) &&
            (settings->skipped || !is_skipped_by_default(catalog, tensor))) {
            tensor->quantization = settings->kind;
            tensor->is_fp4 = settings->is_fp4;
        }
    }
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    int status = match ? YOKE_OK : yk_fail(YOKE_ENOMEM, "out of memory");
    for (size_t i = 0; i < json_array_size(settings->skipped) && !status; i++)
        status =
            spare_matches(catalog, json_string_value(json_array_get(settings->skipped, i)), match);
    pcre2_match_data_free(match);
    return status;
}

/* The patterns that would spare the layers that came unquantized; NULL if the default would. */
static int list_skipped(const yoke_model *model, json_t **skipped)
{
    const yk_catalog *catalog = &model->catalog;
    json_auto_t *names = json_array();
    bool is_default = true;
    for (size_t i = 0; i < catalog->tensors.count; i++) {
        const yk_hub_tensor *tensor = &catalog->tensors.items[i];
        const char *name = tensor->info.name;
        if (!may_be_quantized(tensor) || is_always_skipped(model, tensor))
            continue;
        is_default &= !tensor->prequantized == is_skipped_by_default(catalog, tensor);
        if (!tensor->prequantized)
            YK_TRY(yk_json_push(names, json_stringn(name, (size_t)(strrchr(name, '.') - name))));
    }
    *skipped = is_default ? NULL : json_incref(names);
    return YOKE_OK;
}

/* Weights that come quantized are never quantized again, so the settings follow `example`. */
static int follow_stored(yoke_model *model, const yk_hub_tensor *example,
                         const yoke_options *options)
{
    yk_quantization_settings *settings = &model->quantization;
    const char *stored = yk_quantization_name(example->quantization, example->is_fp4);
    const bool is_8bit = example->quantization == YK_INT8;
    if (is_8bit ? options->load_in_4bit : options->load_in_8bit)
        return yk_fail(YOKE_EINVALID,
                       "the model is quantized already, to %s; remove --load_in_%dbit, or use the "
                       "model that it was made from",
                       stored, is_8bit ? 4 : 8);
    const char *asked = yk_quantization_name(settings->kind, settings->is_fp4);
    if (settings->kind != YK_UNQUANTIZED && strcmp(asked, stored) != 0)
        yk_log_warning("the model is quantized already, so it stays in %s, not %s", stored, asked);
    if (settings->kind == YK_UNQUANTIZED && yk_json_field(model->config->json, YK_QUANTIZATION_KEY))
        yk_log_warning("the model is quantized already, so it stays in %s; for plain weights, use "
                       "the model that it was made from",
                       stored);
    if (options->llm_int8_skip_modules)
        yk_log_warning("the model is quantized already, so --llm_int8_skip_modules has no effect");
    json_decref(settings->skipped);
    *settings =
        (yk_quantization_settings){.kind = example->quantization, .is_fp4 = example->is_fp4};
    return list_skipped(model, &settings->skipped);
}

static void warn_of_idle_options(yk_quantization kind, const yoke_options *options)
{
    const bool is_4bit = kind == YK_4BIT || kind == YK_4BIT_NESTED;
    if (!is_4bit && options->use_bnb_nested_quant)
        yk_log_warning("--use_bnb_nested_quant has no effect without --load_in_4bit");
    if (kind == YK_UNQUANTIZED && yk_option_is_changed(options, YK_OPTION_bnb_4bit_quant_type))
        yk_log_warning("--bnb_4bit_quant_type has no effect without --load_in_4bit");
    if (kind == YK_UNQUANTIZED && options->llm_int8_skip_modules)
        yk_log_warning("--llm_int8_skip_modules has no effect on a model that is not quantized");
}

int yk_choose_quantized_layers(yoke_model *model, const yoke_model_source *given,
                               json_t *remembered, const yoke_options *options)
{
    yk_catalog *catalog = &model->catalog;
    const yk_hub_tensor *stored = NULL;
    YK_TRY(yk_quantization_settle(&model->quantization, remembered, model->config, options));
    for (size_t i = 0; i < catalog->tensors.count; i++) {
        yk_hub_tensor *tensor = &catalog->tensors.items[i];
        if (is_linear(tensor) && !tensor->is_bare)
            YK_TRY(yk_bnb_find(model, given, tensor));
        if (tensor->prequantized && !stored)
            stored = tensor;
    }
    if (stored)
        YK_TRY(follow_stored(model, stored, options));
    else if (yk_is_quantized(model))
        YK_TRY(choose_by_settings(model));
    warn_of_idle_options(model->quantization.kind, options);
    for (size_t i = 0; i < catalog->tensors.count && yk_is_quantized(model) && !model->adapter; i++)
        catalog->tensors.items[i].param->frozen = true;
    /* A caller that names no data to train on may only mean to run the model. */
    return options->do_train && options->train_file ? yk_check_trainable(model) : YOKE_OK;
}

int yk_check_trainable(const yoke_model *model)
{
    if (!yk_is_quantized(model) || model->adapter)
        return YOKE_OK;
    return yk_fail(YOKE_EINVALID, "quantized weights cannot be trained; add --use_peft, which "
                                  "trains a LoRA adapter on top of them");
}

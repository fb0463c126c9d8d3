#include "weights/quantization.h"

#include "base/printable.h"

/* The keys of BitsAndBytesConfig that decide the weights' values. */
typedef struct {
    int bits;
    bool is_fp4, is_nested;
    json_t *skipped; /* borrowed */
} request;

static bool is_list_of_texts(const json_t *list)
{
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!json_is_string(json_array_get(list, i)))
            return false;
    return json_is_array(list);
}

static int read_request(request *r, json_t *json, const char *path)
{
    yk_settings s = {.json = json, .path = path};
    const bool is_4bit = yk_setting_flag(&s, "load_in_4bit", false);
    const char *type = yk_setting_text(&s, "bnb_4bit_quant_type", "fp4");
    *r = (request){.bits = is_4bit ? 4 : 8,
                   .is_fp4 = is_4bit && !strcmp(type, "fp4"),
                   .is_nested = is_4bit && yk_setting_flag(&s, "bnb_4bit_use_double_quant", false),
                   .skipped = yk_json_field(json, "llm_int8_skip_modules")};
    if (is_4bit == yk_setting_flag(&s, "load_in_8bit", false))
        yk_settings_fail(&s, YOKE_EINVALID,
                         "\"quantization_config\" must have one of load_in_4bit and load_in_8bit");
    if (is_4bit && !r->is_fp4 && strcmp(type, "nf4") != 0)
        yk_settings_fail(&s, YOKE_EINVALID, "\"bnb_4bit_quant_type\" is \"%s\", not nf4 or fp4",
                         yk_printable(type).text);
    if (r->skipped && !is_list_of_texts(r->skipped))
        yk_settings_fail(&s, YOKE_EINVALID, "\"llm_int8_skip_modules\" must be a list of strings");
    return s.status;
}

static int apply_options(request *r, const yoke_options *options)
{
    if (options->load_in_4bit && options->load_in_8bit)
        return yk_fail(YOKE_EINVALID, "give only one of --load_in_4bit and --load_in_8bit");
    if (options->load_in_4bit || options->load_in_8bit)
        r->bits = options->load_in_4bit ? 4 : 8;
    else if (r->bits == 4 ? YK_GIVEN(options, load_in_4bit) : YK_GIVEN(options, load_in_8bit))
        r->bits = 0;
    if (YK_GIVEN(options, bnb_4bit_quant_type))
        r->is_fp4 = YK_CHOSEN(options, bnb_4bit_quant_type, "fp4");
    if (YK_GIVEN(options, use_bnb_nested_quant))
        r->is_nested = options->use_bnb_nested_quant;
    return YOKE_OK;
}

int yk_quantization_settle(yk_quantization_settings *settings, json_t *remembered,
                           const yoke_config *config, const yoke_options *options)
{
    json_t *own = yk_json_field(config->json, YK_QUANTIZATION_KEY);
    request r = {0};
    if (remembered)
        YK_TRY(read_request(&r, remembered, "the adapter's notes"));
    else if (own)
        YK_TRY(read_request(&r, own, config->path));
    YK_TRY(apply_options(&r, options));
    *settings = (yk_quantization_settings){.is_fp4 = r.bits == 4 && r.is_fp4};
    if (r.bits == 0)
        return YOKE_OK;
    settings->kind = r.bits == 8 ? YK_INT8 : r.is_nested ? YK_4BIT_NESTED : YK_4BIT;
    if (options->llm_int8_skip_modules)
        return yk_option_items("llm_int8_skip_modules", options->llm_int8_skip_modules,
                               &settings->skipped);
    settings->skipped = json_incref(r.skipped);
    return YOKE_OK;
}

json_t *yk_quantization_json(const yk_quantization_settings *settings)
{
    if (settings->kind == YK_UNQUANTIZED)
        return json_null();
    return json_pack("{ss sb sb ss sb sO?}", "quant_method", "bitsandbytes", "load_in_4bit",
                     settings->kind != YK_INT8, "load_in_8bit", settings->kind == YK_INT8,
                     "bnb_4bit_quant_type", settings->is_fp4 ? "fp4" : "nf4",
                     "bnb_4bit_use_double_quant", settings->kind == YK_4BIT_NESTED,
                     "llm_int8_skip_modules", settings->skipped);
}

json_t *yk_quantization_text(const yk_quantization_settings *settings)
{
    if (settings->kind == YK_UNQUANTIZED)
        return json_null();
    json_t *text = json_string(yk_quantization_name(settings->kind, settings->is_fp4));
    const size_t count = json_array_size(settings->skipped);
    for (size_t i = 0; text && settings->skipped && i < YK_MAX(count, 1); i++) {
        const char *name = json_string_value(json_array_get(settings->skipped, i));
        json_auto_t *start = text;
        text = json_sprintf("%s, %s%s", json_string_value(start), i ? "" : "except in ",
                            name ? name : "no layer");
    }
    return text;
}

const char *yk_quantization_name(yk_quantization kind, bool is_fp4)
{
    static const char *const names[][2] = {
        [YK_UNQUANTIZED] = {"none", "none"},
        [YK_INT8] = {"int8", "int8"},
        [YK_4BIT] = {"nf4", "fp4"},
        [YK_4BIT_NESTED] = {"nf4 with nested scales", "fp4 with nested scales"},
    };
    return names[kind][is_fp4];
}

yk_dtype yk_config_dtype(const yoke_config *config)
{
    const json_t *value = yk_wrapped_key(config->json, "dtype");
    const char *name =
        json_string_value(value ? value : yk_wrapped_key(config->json, "torch_dtype"));
    if (name && !strcmp(name, "bfloat16"))
        return YK_BF16;
    return name && !strcmp(name, "float16") ? YK_F16 : YK_F32;
}

#include "tokenizer/spec.h"

int yk_put_stages(yk_tokenizer_files *files, json_t *normalizer, json_t *pre_tokenizer,
                  json_t *model, json_t *decoder)
{
    json_t *stages = json_pack("{sosososo}", "normalizer", normalizer, "pre_tokenizer",
                               pre_tokenizer, "model", model, "decoder", decoder);
    return json_object_update_new(files->spec, stages) ? yk_fail(YOKE_ENOMEM, "out of memory")
                                                       : YOKE_OK;
}

json_t *yk_of_model(const yk_tokenizer_files *files, const char *key)
{
    return json_object_get(json_object_get(files->spec, "model"), key);
}

int yk_read_setting(const yk_tokenizer_files *files, const char *key, bool *value)
{
    int status = yk_read_flag(files->config, key, value);
    if (status)
        yk_error_prefix("tokenizer_config.json");
    return status;
}

json_t *yk_plain_stage(const char *type)
{
    return json_pack("{ss}", "type", type);
}

json_t *yk_metaspace_stage(const char *scheme, bool splits)
{
    return json_pack("{sssssssb}", "type", "Metaspace", "replacement", YK_VISIBLE_SPACE,
                     "prepend_scheme", scheme, "split", splits);
}

json_t *yk_replace_stage(const char *kind, const char *pattern, const char *content)
{
    return json_pack("{sss{ss}ss}", "type", "Replace", "pattern", kind, pattern, "content",
                     content);
}

json_t *yk_split_stage(const char *kind, const char *pattern, const char *behavior)
{
    return json_pack("{sss{ss}sssb}", "type", "Split", "pattern", kind, pattern, "behavior",
                     behavior, "invert", false);
}

json_t *yk_split_in_turn(json_t *first, json_t *second)
{
    return json_pack("{sss[oo]}", "type", "Sequence", "pretokenizers", first, second);
}

json_t *yk_precompiled_in(json_t *normalizer)
{
    const json_t *members = json_object_get(normalizer, "normalizers");
    for (size_t i = 0; i < json_array_size(members); i++)
        if (json_object_get(json_array_get(members, i), "precompiled_charsmap"))
            return json_incref(json_array_get(members, i));
    return json_object_get(normalizer, "precompiled_charsmap") ? json_incref(normalizer)
                                                               : json_null();
}

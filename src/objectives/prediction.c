#include "objectives/prediction.h"

#include <math.h>

json_t *yk_label_name(const yoke_config *config, int32_t class)
{
    return json_incref(json_array_get(config->labels, (size_t) class));
}

json_t *yk_probability_of(const float *logits, int32_t count, int32_t best)
{
    double sum = 0;
    for (int32_t i = 0; i < count; i++)
        sum += exp((double)logits[i] - logits[best]);
    return yk_json_number(1 / sum);
}

json_t *yk_new_list_under(json_t *out, const char *key)
{
    return yk_json_put(out, key, json_array()) ? NULL : json_object_get(out, key);
}

int yk_put_decoded(const yoke_tokenizer *tokenizer, const int32_t *ids, size_t count, json_t *out)
{
    YK_AUTO_FREE char *text = NULL;
    size_t size = 0;
    if (tokenizer)
        YK_TRY(yoke_tokenizer_decode(tokenizer, ids, count, true, &text, &size));
    return yk_json_put(out, "prediction", text ? json_stringn(text, size) : json_null());
}

int yk_describe_text(const yoke_tokenizer *tokenizer, const int32_t *ids, size_t count, json_t *out)
{
    YK_TRY(yk_put_decoded(tokenizer, ids, count, out));
    json_t *list = yk_new_list_under(out, "ids");
    for (size_t i = 0; i < count; i++)
        YK_TRY(yk_json_push(list, json_integer(ids[i])));
    return YOKE_OK;
}

#include "data/tasks/values.h"

#include <string.h>

#include "base/printable.h"
#include "data/files/cells.h"

bool yk_value_is_empty(const json_t *value)
{
    if (json_is_string(value))
        return yk_is_blank(yk_text_of(value));
    return !json_is_number(value) && !json_is_boolean(value) && !json_array_size(value) &&
           !json_object_size(value);
}

int yk_value_append_text(yk_bytes *out, const json_t *value, const char *key)
{
    if (json_is_string(value))
        return yk_list_append(out, json_string_value(value), json_string_length(value));
    if (!json_is_number(value) && !json_is_boolean(value))
        return yk_fail(YOKE_EINVALID, "\"%s\" must be text or a number", yk_printable(key).text);
    /* The fewest digits that read back the same: 0.1, not 0.10000000000000001. */
    char text[40];
    size_t size = 0;
    for (int digits = 15; digits <= 17; digits++) {
        size = json_dumpb(value, text, sizeof text, JSON_ENCODE_ANY | JSON_REAL_PRECISION(digits));
        json_auto_t *read_back = NULL;
        YK_TRY(yk_json_try(text, size, JSON_DECODE_ANY, &read_back, &(json_error_t){0}));
        if (json_equal(value, read_back))
            break;
    }
    return size ? yk_list_append(out, text, size) : yk_fail(YOKE_ENOMEM, "out of memory");
}

int yk_value_parse(json_t *value, const char *key, json_t **out)
{
    *out = NULL;
    if (yk_value_is_empty(value))
        return YOKE_OK;
    if (!json_is_string(value)) {
        *out = json_incref(value);
        return YOKE_OK;
    }
    json_error_t error;
    json_auto_t *parsed = NULL;
    YK_TRY(yk_json_try(json_string_value(value), json_string_length(value),
                       JSON_DECODE_ANY | JSON_ALLOW_NUL, &parsed, &error));
    if (!parsed)
        return yk_fail(YOKE_EINVALID, "\"%s\" is a string, and must then be JSON: %s",
                       yk_printable(key).text, yk_printable(error.text).text);
    *out = yk_value_is_empty(parsed) ? NULL : json_incref(parsed);
    return YOKE_OK;
}

int yk_value_parse_list(json_t *value, const char *key, json_t **out)
{
    json_auto_t *parsed = NULL;
    *out = NULL;
    YK_TRY(yk_value_parse(value, key, &parsed));
    if (parsed && !json_is_array(parsed) && !json_is_object(parsed))
        return yk_fail(YOKE_EINVALID, "\"%s\" must be a list", yk_printable(key).text);
    *out = json_is_object(parsed) ? json_pack("[O]", parsed) : json_incref(parsed);
    return parsed && !*out ? yk_fail(YOKE_ENOMEM, "out of memory") : YOKE_OK;
}

json_t *yk_value_without_nulls(json_t *value, bool is_schema)
{
    if (!json_is_array(value) && !json_is_object(value))
        return json_incref(value);
    json_auto_t *copy = json_is_array(value) ? json_array() : json_object();
    const char *key;
    json_t *member;
    size_t i;
    json_array_foreach (value, i, member)
        if (yk_json_push(copy, yk_value_without_nulls(member, is_schema)))
            return NULL;
    json_object_foreach (value, key, member) {
        bool may_be_null = is_schema && (!strcmp(key, "default") || !strcmp(key, "const"));
        if ((may_be_null || !json_is_null(member)) &&
            yk_json_put(copy, key, yk_value_without_nulls(member, is_schema)))
            return NULL;
    }
    return json_incref(copy);
}

#include "data/files/json_text.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>

#include "base/printable.h"

static bool is_word(yk_text token, const char *word)
{
    return token.size == strlen(word) && !memcmp(token.data, word, token.size);
}

static bool is_huge_integer(yk_text token)
{
    char digits[22] = ""; /* so many are too many, whatever follows */
    for (size_t i = *token.data == '-'; i < token.size; i++)
        if (!isdigit((uint8_t)token.data[i]))
            return false;
    memcpy(digits, token.data, YK_MIN(token.size, sizeof digits - 1));
    errno = 0;
    return strtoll(digits, NULL, 10) != 0 && errno == ERANGE;
}

/* Of a whole string, number or word; else 1. */
static size_t token_size(yk_text text)
{
    size_t size = 0;
    if (*text.data == '"') {
        for (size = 1; size < text.size && text.data[size] != '"';)
            size += text.data[size] == '\\' ? 2 : 1;
        return YK_MIN(size + 1, text.size);
    }
    for (; size < text.size; size++) {
        char c = text.data[size];
        if (!isalnum((uint8_t)c) && c != '-' && c != '+' && c != '.')
            break;
    }
    return YK_MAX(size, 1);
}

static int respell(yk_text text, yk_bytes *out, bool *has_changed)
{
    for (size_t at = 0, size; at < text.size; at += size) {
        size = token_size((yk_text){text.data + at, text.size - at});
        yk_text token = {text.data + at, size};
        bool is_null =
            is_word(token, "NaN") || is_word(token, "Infinity") || is_word(token, "-Infinity");
        bool is_huge = is_huge_integer(token);
        if (is_null)
            token = (yk_text){"null", 4};
        YK_TRY(yk_list_append(out, "\"", is_huge));
        YK_TRY(yk_list_append(out, token.data, token.size));
        YK_TRY(yk_list_append(out, "\"", is_huge));
        *has_changed |= is_null || is_huge;
    }
    return YOKE_OK;
}

int yk_json_text_parse(yk_text text, json_t **value, json_error_t *error)
{
    const size_t flags = JSON_ALLOW_NUL | JSON_DECODE_ANY;
    YK_TRY(yk_json_try(text.data, text.size, flags, value, error));
    if (*value)
        return YOKE_OK;
    yk_bytes standard = {0};
    bool has_changed = false;
    int status = respell(text, &standard, &has_changed);
    if (!status && has_changed)
        status = yk_json_try(standard.items, standard.count, flags, value, error);
    free(standard.items);
    return status;
}

int yk_record_parse(yk_text value, json_t **record, size_t *lines)
{
    json_error_t error;
    *record = NULL;
    json_auto_t *found = NULL;
    YK_TRY(yk_json_text_parse(value, &found, &error));
    if (!found) {
        *lines += (size_t)YK_MAX(error.line, 1) - 1;
        return yk_fail(YOKE_EINVALID, "not valid JSON: %s; correct or remove the record",
                       yk_printable(error.text).text);
    }
    if (json_is_array(found))
        return yk_fail(YOKE_EINVALID,
                       "a record must be a JSON object, since a list's values have no names; in "
                       "pandas, use to_json(orient=\"records\")");
    if (!json_is_object(found) && !json_is_string(found))
        return yk_fail(YOKE_EINVALID,
                       "a record must be a JSON object, such as {\"text\": \"...\"}");
    *record = json_is_string(found) ? json_pack("{sO}", "text", found) : json_incref(found);
    return *record ? YOKE_OK : yk_fail(YOKE_ENOMEM, "out of memory");
}

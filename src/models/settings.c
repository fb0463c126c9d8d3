#include "models/settings.h"

#include <stdarg.h>
#include <string.h>

#include "base/memory.h"
#include "base/printable.h"

/* Keeps every product of two sizes, and a sum of such products over the blocks, within 64 bits. */
enum { LARGEST_SIZE = 1 << 22 };

void yk_settings_fail(yk_settings *settings, int code, const char *format, ...)
{
    if (settings->status)
        return;
    char message[512];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    settings->status = yk_fail(code, "%s: %s", settings->path, message);
}

/* Replaces `*key` by its alias if the config has that, so that a message names what was read. */
static const json_t *find(const yk_settings *settings, const char **key)
{
    for (const yk_key_alias *pair = settings->aliases; pair && pair->alias; pair++)
        if (!strcmp(pair->key, *key))
            *key = yk_setting_key(settings, *key, pair->alias);
    return yk_json_field(settings->json, *key);
}

const char *yk_setting_key(const yk_settings *settings, const char *key, const char *alias)
{
    return yk_json_field(settings->json, alias) ? alias : key;
}

int32_t yk_setting_size(yk_settings *settings, const char *key, int32_t fallback)
{
    const json_t *value = find(settings, &key);
    json_int_t size = json_integer_value(value);
    if (size >= 1 && size <= LARGEST_SIZE)
        return (int32_t)size;
    if (value)
        yk_settings_fail(settings, YOKE_EINVALID, "\"%s\" must be a whole number from 1 to %d", key,
                         LARGEST_SIZE);
    return fallback;
}

float yk_setting_number(yk_settings *settings, const char *key, double fallback, double most)
{
    const json_t *value = find(settings, &key);
    double number = json_number_value(value);
    if (json_is_number(value) && number >= 0 && number <= most)
        return (float)number;
    if (value)
        yk_settings_fail(settings, YOKE_EINVALID, "\"%s\" must be a number from 0 to %g", key,
                         most);
    return (float)fallback;
}

float yk_setting_positive(yk_settings *settings, const char *key, double fallback)
{
    const float number = yk_setting_number(settings, key, fallback, 1e9);
    if (number == 0)
        yk_settings_fail(settings, YOKE_EINVALID, "\"%s\" must be above 0", key);
    return number > 0 ? number : 1;
}

float yk_setting_dropout(yk_settings *settings, const char *key, double fallback)
{
    return yk_setting_number(settings, key, fallback, 0.999);
}

int32_t yk_setting_id(yk_settings *settings, const char *key, int32_t fallback)
{
    const json_t *value = json_object_get(settings->json, key);
    if (json_is_array(value))
        value = json_array_get(value, 0);
    if (json_is_integer(value) && json_integer_value(value) <= LARGEST_SIZE)
        return (int32_t)YK_MAX(json_integer_value(value), -1);
    if (value && !json_is_null(value))
        yk_settings_fail(settings, YOKE_EINVALID, "\"%s\" must be a token id or null", key);
    return value ? -1 : fallback;
}

const char *yk_setting_text(yk_settings *settings, const char *key, const char *fallback)
{
    const json_t *value = find(settings, &key);
    if (value && !json_is_string(value))
        yk_settings_fail(settings, YOKE_EINVALID, "\"%s\" must be a string", key);
    return json_is_string(value) ? json_string_value(value) : fallback;
}

void yk_setting_refuse(yk_settings *settings, const char *key)
{
    if (yk_setting_flag(settings, key, false))
        yk_settings_fail(settings, YOKE_EUNSUPPORTED, "\"%s\" must be false", key);
}

int32_t yk_setting_head_dim(yk_settings *settings, const char *key, int32_t width, int32_t heads)
{
    bool is_given = key && find(settings, &key);
    int32_t head_dim = is_given ? yk_setting_size(settings, key, 1) : width / heads;
    if (!is_given && width % heads != 0)
        yk_settings_fail(settings, YOKE_EINVALID,
                         "the width, %d, must be a multiple of the number of heads, %d", width,
                         heads);
    if (head_dim > YK_MAX_HEAD_DIM)
        yk_settings_fail(settings, YOKE_EUNSUPPORTED, "a head is %d wide, and may be at most %d",
                         head_dim, YK_MAX_HEAD_DIM);
    return YK_MAX(YK_MIN(head_dim, YK_MAX_HEAD_DIM), 1);
}

bool yk_setting_flag(yk_settings *settings, const char *key, bool fallback)
{
    const json_t *value = find(settings, &key);
    if (json_is_boolean(value))
        return json_is_true(value);
    if (value)
        yk_settings_fail(settings, YOKE_EINVALID, "\"%s\" must be true or false", key);
    return fallback;
}

yk_activation yk_setting_activation(yk_settings *settings, const char *key, const char *fallback)
{
    static const struct {
        const char *name;
        yk_activation function;
    } known[] = {
        {"gelu", YK_GELU_ERF},
        {"gelu_python", YK_GELU_ERF},
        {"gelu_new", YK_GELU_TANH},
        {"gelu_fast", YK_GELU_TANH},
        {"gelu_accurate", YK_GELU_TANH},
        {"gelu_pytorch_tanh", YK_GELU_TANH},
        {"gelu_python_tanh", YK_GELU_TANH},
        {"relu", YK_RELU},
        {"silu", YK_SILU},
        {"swish", YK_SILU},
    };
    const char *name = yk_setting_text(settings, key, fallback);
    for (size_t i = 0; i < YK_COUNT(known); i++)
        if (!strcmp(name, known[i].name))
            return known[i].function;
    yk_settings_fail(settings, YOKE_EUNSUPPORTED,
                     "\"%s\" is \"%s\", but yoke has only the gelu variants, relu and silu", key,
                     yk_printable(name).text);
    return YK_GELU_TANH;
}

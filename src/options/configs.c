#include "options/configs.h"

#include "base/name_list.h"
#include "base/printable.h"
#include "options/value.h"

int yk_take_config(yoke_options *options, size_t index, json_t **config)
{
    const char *text = options->given[index], *name = yk_option_table[index].info.name;
    *config = NULL;
    if (!text)
        return YOKE_OK;
    const bool is_file = text[strspn(text, " \t\n")] != '{';
    if (is_file)
        YK_TRY(yk_options_note_file(options, text));
    const int status =
        is_file ? yk_json_read(text, config) : yk_json_parse_object(text, "its value", config);
    if (status)
        yk_error_prefix("--%s", name);
    else
        yk_options_unset(options, index);
    return status;
}

static bool is_text(const json_t *value, const char *alternatives)
{
    return json_is_string(value) && yk_value_is_among(json_string_value(value), alternatives);
}

bool yk_config_is_true(const json_t *value)
{
    return json_is_true(value) || json_number_value(value) != 0 || is_text(value, "true");
}

int yk_follow_config(yoke_options *options, const char *name, const json_t *value, const char *key)
{
    if (!value || json_is_null(value) || is_text(value, "auto"))
        return YOKE_OK;
    YK_AUTO_FREE char *text = json_is_string(value) ? yk_format("%s", json_string_value(value))
                                                    : yk_json_text(value, JSON_ENCODE_ANY);
    if (!text)
        return yk_fail(YOKE_ENOMEM, "out of memory");
    yk_option_name meaning;
    YK_TRY(yk_option_look_up(name, &meaning));
    const char *given = options->given[meaning.option - yk_option_table];
    if (given && !yk_value_is_among(given, text))
        return yk_fail(YOKE_EINVALID, "%s asks for --%s %s, and that option is %s; make them agree",
                       key, name, yk_printable(text).text, given);
    const int status = given ? YOKE_OK : yoke_options_set(options, name, text);
    if (status)
        yk_error_prefix("%s", key);
    return status;
}

static bool asks_for_nothing(const json_t *value)
{
    const json_t *enabled = json_object_get(value, "enabled");
    return json_is_null(value) || json_is_false(value) ||
           (json_is_number(value) && json_number_value(value) == 0) ||
           is_text(value, "auto|none|false") || is_text(json_object_get(value, "device"), "none") ||
           (enabled && !yk_config_is_true(enabled));
}

int yk_note_other_keys(yoke_options *options, json_t *object, const char *used)
{
    const char *key;
    json_t *value;
    json_object_foreach (object, key, value)
        if (!yk_name_is_among(key, used) && !asks_for_nothing(value))
            YK_TRY(yoke_options_add_needless(options, yk_printable(key).text));
    return YOKE_OK;
}

/* The methods of Python's strings and dicts. */
#include <utf8proc.h>

#include "jinja/value.h"

typedef struct {
    const char *data;
    size_t size;
} span;

static span span_of(const json_t *string)
{
    return (span){json_is_string(string) ? json_string_value(string) : "",
                  json_string_length(string)};
}

static int32_t next_code(span text, size_t *at)
{
    int32_t code;
    ssize_t length =
        utf8proc_iterate((const uint8_t *)text.data + *at, (ssize_t)(text.size - *at), &code);
    *at += (size_t)YK_MAX(length, 1);
    return length > 0 ? code : 0xFFFD;
}

/* Whether the character at `*at`, which is passed, is in `set`; or white space if that is none. */
static bool next_is_in(span text, size_t *at, const json_t *set)
{
    size_t start = *at;
    const utf8proc_property_t *is = utf8proc_get_property(next_code(text, at));
    if (json_is_string(set))
        return memmem(span_of(set).data, span_of(set).size, text.data + start, *at - start);
    return is->category == UTF8PROC_CATEGORY_ZS || is->bidi_class == UTF8PROC_BIDI_CLASS_WS ||
           is->bidi_class == UTF8PROC_BIDI_CLASS_B || is->bidi_class == UTF8PROC_BIDI_CLASS_S;
}

static size_t skip(span text, size_t at, const json_t *set, bool members)
{
    for (size_t next = at; at < text.size && next_is_in(text, &next, set) == members;)
        at = next;
    return at;
}

static json_t *strip(jinja_run *r, span text, const json_t *set, bool left, bool right)
{
    size_t start = left ? skip(text, 0, set, true) : 0, end = text.size;
    while (right && end > start) {
        size_t last = end - 1;
        while ((text.data[last] & 0xC0) == 0x80)
            last--;
        if (!next_is_in(text, &(size_t){last}, set))
            break;
        end = last;
    }
    return yk_jinja_string(r, text.data + start, end - start);
}

static json_t *split(jinja_run *r, span text, const json_t *separator, const json_t *most)
{
    json_t *parts = yk_jinja_keep(r, json_array());
    json_int_t cuts = json_is_integer(most) ? json_integer_value(most) : -1;
    span mark = span_of(separator);
    if (json_is_string(separator) && !mark.size)
        return yk_jinja_fail(r, YOKE_EUNSUPPORTED, "cutting at an empty string is not supported");
    for (size_t at = 0, end = 0; !r->status; at = end + mark.size, cuts -= cuts > 0) {
        if (!mark.size && (at = skip(text, at, NULL, true)) == text.size)
            break;
        const char *found = memmem(text.data + at, text.size - at, mark.data, mark.size);
        end = !cuts || !found ? text.size
              : mark.size     ? (size_t)(found - text.data)
                              : skip(text, at, NULL, false);
        yk_jinja_push(r, parts, yk_jinja_string(r, text.data + at, end - at));
        if (end == text.size)
            break;
    }
    return parts;
}

static json_t *join(jinja_run *r, json_t *separator, json_t *parts)
{
    yk_bytes text = {0};
    const json_t *items = yk_jinja_items(r, parts);
    for (size_t i = 0; i < json_array_size(items); i++) {
        yk_jinja_print(r, &text, i ? separator : NULL);
        yk_jinja_print(r, &text, json_array_get(items, i));
    }
    return yk_jinja_finish_string(r, &text);
}

static bool has_end(span text, const json_t *ends, bool is_start)
{
    span end = span_of(ends);
    for (size_t i = 0; i < json_array_size(ends); i++)
        if (json_is_string(json_array_get(ends, i)) &&
            has_end(text, json_array_get(ends, i), is_start))
            return true;
    return json_is_string(ends) && end.size <= text.size &&
           !memcmp(text.data + (is_start ? 0 : text.size - end.size), end.data, end.size);
}

typedef enum { LOWER, UPPER, CAPITALIZE, TITLE } casing;

static json_t *change_case(jinja_run *r, span text, casing how)
{
    yk_bytes out = {0};
    bool after_letter = false;
    for (size_t at = 0; at < text.size;) {
        bool raises =
            how == UPPER || (how == CAPITALIZE && at == 0) || (how == TITLE && !after_letter);
        int32_t code = next_code(text, &at);
        uint8_t bytes[4];
        after_letter = utf8proc_tolower(code) != utf8proc_toupper(code);
        size_t size =
            utf8proc_encode_char(raises ? utf8proc_toupper(code) : utf8proc_tolower(code), bytes);
        if (raises && code == 0xDF)
            yk_jinja_write(r, &out, how == UPPER ? "SS" : "Ss", 2);
        else
            yk_jinja_write(r, &out, (const char *)bytes, size);
    }
    return yk_jinja_finish_string(r, &out);
}

static json_t *find(jinja_run *r, span text, span wanted)
{
    const char *found = memmem(text.data, text.size, wanted.data, wanted.size);
    json_int_t index = found ? 0 : -1;
    for (const char *at = text.data; found && at < found; at++)
        index += (*at & 0xC0) != 0x80;
    return yk_jinja_integer(r, index);
}

static json_t *refuse(jinja_run *r, const char *name, const jinja_arguments *given)
{
    return yk_jinja_fail(r, given->values[0] ? YOKE_EUNSUPPORTED : YOKE_EINVALID,
                         "the method .%.40s() of %s, with %zu arguments, is not supported", name,
                         yk_jinja_type_of(given->values[0]), given->count - 1);
}

static json_t *string_method(jinja_run *r, const char *name, const jinja_arguments *given)
{
    static const char *const casings[] = {"lower", "upper", "capitalize", "title"};
    span text = span_of(given->values[0]);
    json_t *first = yk_jinja_argument(given, 1, "sep");
    yk_jinja_spend(r, text.size / 8);
    for (casing how = LOWER; how <= TITLE; how++)
        if (!strcmp(name, casings[how]))
            return change_case(r, text, how);
    if (!strcmp(name + (*name == 'l' || *name == 'r'), "strip"))
        return strip(r, text, first, *name != 'r', *name != 'l');
    if (!strcmp(name, "split"))
        return split(r, text, first, yk_jinja_argument(given, 2, "maxsplit"));
    if (!strcmp(name, "replace") && json_is_string(first))
        return join(r, yk_jinja_argument(given, 2, NULL),
                    split(r, text, first, yk_jinja_argument(given, 3, "count")));
    if (given->count != 2)
        return refuse(r, name, given);
    if (!strcmp(name, "startswith") || !strcmp(name, "endswith"))
        return json_boolean(has_end(text, first, *name == 's'));
    if (!strcmp(name, "join"))
        return join(r, given->values[0], first);
    if (!strcmp(name, "find") && json_is_string(first))
        return find(r, text, span_of(first));
    if (!strcmp(name, "count") && json_is_string(first))
        return yk_jinja_integer(r, (json_int_t)json_array_size(split(r, text, first, NULL)) - 1);
    return refuse(r, name, given);
}

static json_t *dict_method(jinja_run *r, const char *name, const jinja_arguments *given)
{
    json_t *dict = given->values[0];
    if (!strcmp(name, "get")) {
        json_t *found = yk_jinja_item(r, dict, yk_jinja_argument(given, 1, NULL));
        return found ? found : given->count > 2 ? given->values[2] : json_null();
    }
    bool pairs = !strcmp(name, "items");
    if (!strcmp(name, "keys"))
        return yk_jinja_items(r, dict);
    if (!pairs && strcmp(name, "values") != 0)
        return refuse(r, name, given);
    json_t *list = yk_jinja_keep(r, json_array()), *value;
    const char *key;
    json_object_foreach (dict, key, value)
        yk_jinja_push(r, list, pairs ? yk_jinja_keep(r, json_pack("[sO]", key, value)) : value);
    return list;
}

json_t *yk_jinja_call_method(jinja_run *r, const char *name, const jinja_arguments *given)
{
    return json_is_string(given->values[0])   ? string_method(r, name, given)
           : json_is_object(given->values[0]) ? dict_method(r, name, given)
                                              : refuse(r, name, given);
}

/* The methods of Python's strings and dicts. */
#include "base/name_list.h"
#include "jinja/text.h"
#include "jinja/value.h"

static json_t *strip(jinja_run *r, jinja_span text, const json_t *set, bool left, bool right)
{
    size_t start = left ? yk_jinja_skip(text, 0, set, true) : 0;
    size_t end = right ? yk_jinja_skip_back(text, set) : text.size;
    return yk_jinja_string(r, text.data + start, YK_MAX(end, start) - start);
}

static json_t *split(jinja_run *r, jinja_span text, const json_t *separator, const json_t *most)
{
    json_t *parts = yk_jinja_keep(r, json_array());
    json_int_t cuts = json_is_integer(most) ? json_integer_value(most) : -1;
    jinja_span mark = yk_jinja_span(separator);
    if (json_is_string(separator) && !mark.size)
        return yk_jinja_fail(r, YOKE_EUNSUPPORTED, "cutting at an empty string is not supported");
    for (size_t at = 0, end = 0; !r->status; at = end + mark.size, cuts -= cuts > 0) {
        if (!mark.size && (at = yk_jinja_skip(text, at, NULL, true)) == text.size)
            break;
        const char *found = memmem(text.data + at, text.size - at, mark.data, mark.size);
        end = !cuts || !found ? text.size
              : mark.size     ? (size_t)(found - text.data)
                              : yk_jinja_skip(text, at, NULL, false);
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
        yk_jinja_print(r, &text, yk_jinja_at(r, items, i));
    }
    return yk_jinja_finish_string(r, &text);
}

static bool has_end(jinja_span text, const json_t *ends, bool is_start)
{
    jinja_span end = yk_jinja_span(ends);
    for (size_t i = 0; i < json_array_size(ends); i++)
        if (json_is_string(json_array_get(ends, i)) &&
            has_end(text, json_array_get(ends, i), is_start))
            return true;
    return json_is_string(ends) && end.size <= text.size &&
           !memcmp(text.data + (is_start ? 0 : text.size - end.size), end.data, end.size);
}

static json_t *find(jinja_run *r, jinja_span text, jinja_span wanted)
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
                         yk_jinja_type_of(r, given->values[0]), given->count - 1);
}

static json_t *string_method(jinja_run *r, const char *name, const jinja_arguments *given)
{
    static const char *const casings[] = {"lower", "upper", "capitalize", "title"};
    jinja_span text = yk_jinja_span(given->values[0]);
    json_t *first = yk_jinja_argument(given, 1, "sep");
    yk_jinja_spend(r, text.size / 8);
    for (jinja_casing how = C_LOWER; how < YK_COUNT(casings); how++)
        if (!strcmp(name, casings[how]))
            return yk_jinja_change_case(r, given->values[0], how);
    if (!strcmp(name + (*name == 'l' || *name == 'r'), "strip"))
        return strip(r, text, yk_jinja_argument(given, 1, "chars"), *name != 'r', *name != 'l');
    /* These would escape their arguments, or give a list of markup. */
    if (yk_jinja_kind(r, given->values[0]) == K_MARKUP &&
        yk_name_is_among(name, "split|replace|join"))
        return refuse(r, name, given);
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
        return find(r, text, yk_jinja_span(first));
    if (!strcmp(name, "count") && json_is_string(first))
        return yk_jinja_integer(r, (json_int_t)json_array_size(split(r, text, first, NULL)) - 1);
    return refuse(r, name, given);
}

static json_t *dict_method(jinja_run *r, const char *name, const jinja_arguments *given)
{
    json_t *dict = given->values[0];
    if (!strcmp(name, "get")) {
        const char *key = json_string_value(yk_jinja_argument(given, 1, NULL));
        if (json_object_get(dict, key))
            return yk_jinja_member(r, dict, key);
        return given->count > 2 ? given->values[2] : json_null();
    }
    bool pairs = !strcmp(name, "items");
    if (!strcmp(name, "keys"))
        return yk_jinja_mark(r, yk_jinja_items(r, dict), K_VIEW);
    if (!pairs && strcmp(name, "values") != 0)
        return refuse(r, name, given);
    json_t *list = yk_jinja_keep(r, json_array()), *value;
    const char *key;
    json_object_foreach (dict, key, value) {
        if (pairs)
            value = yk_jinja_mark(r, yk_jinja_keep(r, json_pack("[sO]", key, value)), K_TUPLE);
        yk_jinja_push(r, list, value);
    }
    return yk_jinja_mark(r, list, K_VIEW);
}

json_t *yk_jinja_call_method(jinja_run *r, const char *name, const jinja_arguments *given)
{
    const json_t *subject = given->values[0];
    if (json_is_string(subject))
        return yk_jinja_mark_like(r, string_method(r, name, given), subject);
    return yk_jinja_is_dict(r, subject) ? dict_method(r, name, given) : refuse(r, name, given);
}

/* Supported or not, each counts as defined and true. The sandbox hides those that change a value.
 */
json_t *yk_jinja_method(jinja_run *r, const json_t *subject, const char *name)
{
    static const char *const of_dicts[] = {"copy", "fromkeys", "get", "items",
                                           "keys", "values",   NULL};
    static const char *const of_lists[] = {"copy", "count", "index", NULL};
    static const char *const of_strings[] = {
        "capitalize",   "casefold",    "center",    "count",      "encode",       "endswith",
        "expandtabs",   "find",        "format",    "format_map", "index",        "isalnum",
        "isalpha",      "isascii",     "isdecimal", "isdigit",    "isidentifier", "islower",
        "isnumeric",    "isprintable", "isspace",   "istitle",    "isupper",      "join",
        "ljust",        "lower",       "lstrip",    "maketrans",  "partition",    "removeprefix",
        "removesuffix", "replace",     "rfind",     "rindex",     "rjust",        "rpartition",
        "rsplit",       "rstrip",      "split",     "splitlines", "startswith",   "strip",
        "swapcase",     "title",       "translate", "upper",      "zfill",        NULL};
    const char *const *names = json_is_string(subject)   ? of_strings
                               : json_is_array(subject)  ? of_lists
                               : json_is_object(subject) ? of_dicts
                                                         : NULL;
    for (; name && names && *names; names++)
        if (!strcmp(name, *names))
            return json_is_string(subject) || yk_jinja_kind(r, subject) == K_PLAIN ? r->function
                                                                                   : NULL;
    return NULL;
}

#include "jinja/value.h"

#include <stdarg.h>

/* Far above any real conversation, and about a second's work. */
enum { MOST_EFFORT = 1 << 28, EFFORT_PER_VALUE = 64 };

json_t *yk_jinja_fail(jinja_run *r, int code, const char *format, ...)
{
    char message[512];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    if (!r->status)
        r->status = yk_fail(code, "line %d: %s", r->line, message);
    return NULL;
}

bool yk_jinja_spend(jinja_run *r, size_t effort)
{
    if ((r->effort += YK_MIN(effort, MOST_EFFORT)) >= MOST_EFFORT)
        yk_jinja_fail(r, YOKE_EUNSUPPORTED,
                      "it takes more than the 256 MiB of text, or as much work, that is allowed");
    return !r->status;
}

static void check_memory(jinja_run *r, int failed)
{
    if (failed)
        yk_jinja_fail(r, YOKE_ENOMEM, "out of memory");
}

json_t *yk_jinja_keep(jinja_run *r, json_t *value)
{
    check_memory(r, json_array_append_new(r->made, value));
    return yk_jinja_spend(r, EFFORT_PER_VALUE) ? value : NULL;
}

json_t *yk_jinja_integer(jinja_run *r, json_int_t value)
{
    return yk_jinja_keep(r, json_integer(value));
}

json_t *yk_jinja_string(jinja_run *r, const char *text, size_t size)
{
    return yk_jinja_spend(r, size) ? yk_jinja_keep(r, json_stringn_nocheck(size ? text : "", size))
                                   : NULL;
}

json_t *yk_jinja_finish_string(jinja_run *r, yk_bytes *text)
{
    json_t *string = yk_jinja_string(r, text->items, text->count);
    free(text->items);
    return string;
}

void yk_jinja_push(jinja_run *r, json_t *list, json_t *item)
{
    if (yk_jinja_spend(r, sizeof(void *)))
        check_memory(r, json_array_append(list, item ? item : json_null()));
}

bool yk_jinja_holds(jinja_run *r, const json_t *list, const json_t *value)
{
    for (size_t at = json_array_size(list); at > 0 && yk_jinja_spend(r, 1); at--)
        if (json_array_get(list, at - 1) == value)
            return true;
    return false;
}

/* A value that this replaces may still be in use, so it is kept too. */
void yk_jinja_put(jinja_run *r, json_t *object, const char *key, json_t *value)
{
    if (json_object_get(object, key))
        yk_jinja_push(r, r->made, json_object_get(object, key));
    if (yk_jinja_spend(r, EFFORT_PER_VALUE))
        check_memory(r, json_object_set_nocheck(object, key, value ? value : json_null()));
}

void yk_jinja_write(jinja_run *r, yk_bytes *out, const char *text, size_t size)
{
    if (yk_jinja_spend(r, size))
        check_memory(r, yk_list_append(out, text, size));
}

bool yk_jinja_is_true(const json_t *value)
{
    return json_is_true(value) || json_number_value(value) != 0 || json_string_length(value) ||
           json_array_size(value) || json_object_size(value);
}

const char *yk_jinja_type_of(const json_t *value)
{
    return !value                   ? "an undefined value"
           : json_is_null(value)    ? "none"
           : json_is_boolean(value) ? "a boolean"
           : json_is_number(value)  ? "a number"
           : json_is_string(value)  ? "a string"
           : json_is_array(value)   ? "a list"
                                    : "a dict";
}

static size_t next_character(const json_t *string, size_t at)
{
    do
        at++;
    while ((json_string_value(string)[at] & 0xC0) == 0x80);
    return at;
}

json_t *yk_jinja_items(jinja_run *r, json_t *value)
{
    if (json_is_array(value))
        return value;
    if (value && !json_is_string(value) && !json_is_object(value))
        return yk_jinja_fail(r, YOKE_EINVALID, "%s has no items", yk_jinja_type_of(value));
    json_t *items = yk_jinja_keep(r, json_array()), *member;
    const char *key;
    json_object_foreach (value, key, member)
        yk_jinja_push(r, items, yk_jinja_string(r, key, strlen(key)));
    for (size_t at = 0, end; at < json_string_length(value) && !r->status; at = end) {
        end = next_character(value, at);
        yk_jinja_push(r, items, yk_jinja_string(r, json_string_value(value) + at, end - at));
    }
    return items;
}

json_t *yk_jinja_item(jinja_run *r, json_t *container, json_t *key)
{
    if (!container)
        return yk_jinja_fail(r, YOKE_EINVALID, "an undefined value has no \"%.40s\"",
                             json_is_string(key) ? json_string_value(key) : "items");
    if (json_is_object(container))
        return json_object_get(container, json_string_value(key));
    if (!json_is_integer(key) || (!json_is_array(container) && !json_is_string(container)))
        return NULL;
    const json_t *items = yk_jinja_items(r, container);
    json_int_t index = json_integer_value(key);
    return json_array_get(items, (size_t)index + (index < 0 ? json_array_size(items) : 0));
}

static json_int_t bound_of(const json_t *given, json_int_t size, bool backward, bool is_start)
{
    json_int_t least = backward ? -1 : 0, most = size + least, at = json_integer_value(given);
    if (json_is_null(given))
        return is_start == backward ? most : least;
    return at < 0 ? YK_MAX(at + size, least) : YK_MIN(at, most);
}

json_t *yk_jinja_slice(jinja_run *r, json_t *container, json_t *const bounds[3])
{
    json_int_t step = json_is_null(bounds[2]) ? 1 : json_integer_value(bounds[2]);
    bool valid = step != 0 && (json_is_array(container) || json_is_string(container));
    for (int i = 0; i < 2; i++)
        valid &= json_is_null(bounds[i]) || json_is_integer(bounds[i]);
    if (!valid)
        return yk_jinja_fail(r, YOKE_EINVALID, "%s cannot be sliced so",
                             yk_jinja_type_of(container));
    const json_t *items = yk_jinja_items(r, container);
    json_int_t size = (json_int_t)json_array_size(items);
    json_int_t stop = bound_of(bounds[1], size, step < 0, false);
    json_t *list = yk_jinja_keep(r, json_array());
    yk_bytes text = {0};
    step = YK_MAX(YK_MIN(step, INT32_MAX), -INT32_MAX);
    for (json_int_t i = bound_of(bounds[0], size, step < 0, true); step < 0 ? i > stop : i < stop;
         i += step) {
        if (json_is_string(container))
            yk_jinja_print(r, &text, json_array_get(items, i));
        else
            yk_jinja_push(r, list, json_array_get(items, i));
    }
    return json_is_string(container) ? yk_jinja_finish_string(r, &text) : list;
}

json_t *yk_jinja_argument(const jinja_arguments *given, size_t place, const char *name)
{
    if (place < given->count && !given->names[place])
        return given->values[place];
    for (size_t i = 0; name && i < given->count; i++)
        if (given->names[i] && !strcmp(given->names[i], name))
            return given->values[i];
    return NULL;
}

#include "jinja/value.h"

#include <stdarg.h>

#include "jinja/text.h"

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

typedef struct {
    char text[2 * sizeof(uintptr_t) + 1];
} address_key;

/* Values last until the rendering ends, so no address is used twice. */
static address_key key_of(const json_t *value)
{
    address_key key = {""};
    char *next = key.text;
    for (uintptr_t address = (uintptr_t)value; address; address /= 16)
        *next++ = (char)('a' + address % 16);
    return key;
}

jinja_kind yk_jinja_kind(jinja_run *r, const json_t *value)
{
    return (jinja_kind)json_integer_value(json_object_get(r->kinds, key_of(value).text));
}

json_t *yk_jinja_mark(jinja_run *r, json_t *value, jinja_kind kind)
{
    if (value && kind != K_PLAIN)
        yk_jinja_put(r, r->kinds, key_of(value).text, yk_jinja_integer(r, kind));
    return value;
}

json_t *yk_jinja_mark_like(jinja_run *r, json_t *value, const json_t *source)
{
    bool are_alike = value && source && json_typeof(value) == json_typeof(source);
    return are_alike ? yk_jinja_mark(r, value, yk_jinja_kind(r, source)) : value;
}

json_t *yk_jinja_at(const jinja_run *r, const json_t *list, size_t index)
{
    json_t *item = json_array_get(list, index);
    return item == r->undefined ? NULL : item;
}

json_t *yk_jinja_member(const jinja_run *r, const json_t *object, const char *key)
{
    json_t *member = json_object_get(object, key);
    return member == r->undefined ? NULL : member;
}

void yk_jinja_push(jinja_run *r, json_t *list, json_t *item)
{
    if (yk_jinja_spend(r, sizeof(void *)))
        check_memory(r, json_array_append(list, item ? item : r->undefined));
}

/* A value that this replaces may still be in use, so it is kept too. */
void yk_jinja_put(jinja_run *r, json_t *object, const char *key, json_t *value)
{
    if (json_object_get(object, key))
        yk_jinja_push(r, r->made, json_object_get(object, key));
    if (yk_jinja_spend(r, EFFORT_PER_VALUE))
        check_memory(r, json_object_set_nocheck(object, key, value ? value : r->undefined));
}

void yk_jinja_write(jinja_run *r, yk_bytes *out, const char *text, size_t size)
{
    if (yk_jinja_spend(r, size))
        check_memory(r, yk_list_append(out, text, size));
}

bool yk_jinja_is_true(jinja_run *r, const json_t *value)
{
    if (json_is_true(value) || json_number_value(value) != 0 || json_string_length(value) ||
        json_array_size(value) || json_object_size(value))
        return true;
    jinja_kind kind =
        json_is_array(value) || json_is_object(value) ? yk_jinja_kind(r, value) : K_PLAIN;
    return kind == K_GENERATOR || kind == K_SPENT || kind == K_NAMESPACE || kind == K_FUNCTION;
}

bool yk_jinja_is_dict(jinja_run *r, const json_t *value)
{
    return json_is_object(value) && yk_jinja_kind(r, value) == K_PLAIN;
}

bool yk_jinja_takes_index(jinja_run *r, const json_t *value)
{
    if (!json_is_array(value))
        return json_is_string(value);
    jinja_kind kind = yk_jinja_kind(r, value);
    return kind == K_PLAIN || kind == K_TUPLE || kind == K_RANGE;
}

const char *yk_jinja_type_of(jinja_run *r, const json_t *value)
{
    static const char *const kinds[] = {
        [K_MARKUP] = "a string that is marked safe",
        [K_TUPLE] = "a tuple",
        [K_RANGE] = "a range",
        [K_VIEW] = "a view of a dict",
        [K_GENERATOR] = "a generator",
        [K_SPENT] = "a generator",
        [K_NAMESPACE] = "a namespace",
        [K_FUNCTION] = "a function",
    };
    jinja_kind kind = yk_jinja_kind(r, value);
    if (kind != K_PLAIN)
        return kinds[kind];
    return !value                   ? "an undefined value"
           : json_is_null(value)    ? "none"
           : json_is_boolean(value) ? "a boolean"
           : json_is_number(value)  ? "a number"
           : json_is_string(value)  ? "a string"
           : json_is_array(value)   ? "a list"
                                    : "a dict";
}

/* Jinja's second pass over a generator gets what the first one left, which is not tracked here. */
static json_t *plain_list(jinja_run *r, json_t *array)
{
    jinja_kind kind = yk_jinja_kind(r, array);
    if (kind == K_PLAIN)
        return array;
    if (kind == K_SPENT)
        return yk_jinja_fail(
            r, YOKE_EUNSUPPORTED,
            "a second pass over a filter's items is not supported without \"| list\"");
    if (kind == K_GENERATOR)
        yk_jinja_mark(r, array, K_SPENT);
    yk_jinja_spend(r, json_array_size(array) * sizeof(void *));
    return yk_jinja_keep(r, json_copy(array));
}

json_t *yk_jinja_items(jinja_run *r, json_t *value)
{
    if (json_is_array(value))
        return plain_list(r, value);
    if (value && !json_is_string(value) && !yk_jinja_is_dict(r, value))
        return yk_jinja_fail(r, YOKE_EINVALID, "%s has no items", yk_jinja_type_of(r, value));
    json_t *items = yk_jinja_keep(r, json_array()), *member;
    const char *key;
    json_object_foreach (value, key, member)
        yk_jinja_push(r, items, yk_jinja_string(r, key, strlen(key)));
    jinja_span text = yk_jinja_span(value);
    for (size_t start = 0, end = 0; start < text.size && !r->status; start = end) {
        yk_jinja_next_code(text, &end);
        yk_jinja_push(r, items, yk_jinja_string(r, text.data + start, end - start));
    }
    return items;
}

json_t *yk_jinja_item(jinja_run *r, json_t *container, json_t *key)
{
    if (!container)
        return yk_jinja_fail(r, YOKE_EINVALID, "an undefined value has no \"%.40s\"",
                             json_is_string(key) ? json_string_value(key) : "items");
    if (json_is_string(key)) {
        json_t *member = yk_jinja_member(r, container, json_string_value(key));
        return member ? member : yk_jinja_method(r, container, json_string_value(key));
    }
    if (!yk_jinja_is_whole(key) || !yk_jinja_takes_index(r, container))
        return NULL;
    const json_t *items = json_is_string(container) ? yk_jinja_items(r, container) : container;
    json_int_t index = yk_jinja_whole_of(key);
    json_t *item = yk_jinja_at(r, items, (size_t)index + (index < 0 ? json_array_size(items) : 0));
    return json_is_string(container) ? yk_jinja_mark_like(r, item, container) : item;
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
    bool valid = step != 0 && yk_jinja_takes_index(r, container);
    for (int i = 0; i < 2; i++)
        valid &= json_is_null(bounds[i]) || json_is_integer(bounds[i]);
    if (!valid)
        return yk_jinja_fail(r, YOKE_EINVALID, "%s cannot be sliced so",
                             yk_jinja_type_of(r, container));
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
    json_t *part = json_is_string(container) ? yk_jinja_finish_string(r, &text) : list;
    return yk_jinja_mark_like(r, part, container);
}

int yk_jinja_find_argument(const jinja_arguments *given, size_t place, const char *name)
{
    if (place < given->count && !given->names[place])
        return (int)place;
    for (size_t i = 0; name && i < given->count; i++)
        if (given->names[i] && !strcmp(given->names[i], name))
            return (int)i;
    return -1;
}

json_t *yk_jinja_argument(const jinja_arguments *given, size_t place, const char *name)
{
    int index = yk_jinja_find_argument(given, place, name);
    return index < 0 ? NULL : given->values[index];
}

/* Jinja's filters. */
#include "jinja/text.h"
#include "jinja/value.h"

#define IS(word) (!strcmp(name, word))

static json_t *call(jinja_run *r, const char *method, json_t *subject, json_t *argument)
{
    return yk_jinja_call_method(r, method,
                                &(jinja_arguments){{subject, argument}, .count = argument ? 2 : 1});
}

/* The arguments from `first` on, after another subject. */
static jinja_arguments passed_on(const jinja_arguments *given, size_t first, json_t *subject)
{
    jinja_arguments rest = {{subject}, .count = 1};
    for (size_t i = first; i < given->count; i++) {
        rest.names[rest.count] = given->names[i];
        rest.values[rest.count++] = given->values[i];
    }
    return rest;
}

static json_t *attribute_of(jinja_run *r, json_t *item, json_t *path)
{
    if (!json_is_string(path))
        return path && !json_is_null(path) ? yk_jinja_item(r, item, path) : item;
    const json_t *steps = call(r, "split", path, yk_jinja_string(r, ".", 1));
    for (size_t i = 0; i < json_array_size(steps); i++) {
        json_t *step = json_array_get(steps, i);
        jinja_span name = yk_jinja_span(step);
        if (name.size && strspn(name.data, "0123456789") == name.size)
            step = yk_jinja_to_number(r, &(jinja_arguments){{step}, .count = 1}, true);
        item = yk_jinja_item(r, item, step);
    }
    return item;
}

static json_t *selected(jinja_run *r, const jinja_arguments *given, bool wanted, bool by_attribute)
{
    json_t *items =
        yk_jinja_is_true(r, given->values[0]) ? yk_jinja_items(r, given->values[0]) : NULL;
    json_t *kept = yk_jinja_keep(r, json_array());
    const char *test = json_string_value(yk_jinja_argument(given, 1 + by_attribute, NULL));
    for (size_t i = 0; i < json_array_size(items); i++) {
        json_t *item = yk_jinja_at(r, items, i);
        json_t *value = by_attribute ? attribute_of(r, item, given->values[1]) : item;
        jinja_arguments rest = passed_on(given, 2 + by_attribute, value);
        if (yk_jinja_is_true(r, test ? yk_jinja_apply_test(r, test, &rest) : value) == wanted)
            yk_jinja_push(r, kept, item);
    }
    return yk_jinja_mark(r, kept, K_GENERATOR);
}

static json_t *mapped(jinja_run *r, json_t *subject, json_t *attribute, json_t *fallback,
                      const jinja_arguments *filter)
{
    json_t *items = yk_jinja_is_true(r, subject) ? yk_jinja_items(r, subject) : NULL;
    json_t *results = yk_jinja_keep(r, json_array());
    for (size_t i = 0; i < json_array_size(items) && !r->status; i++) {
        json_t *value = attribute_of(r, yk_jinja_at(r, items, i), attribute);
        if (filter) {
            jinja_arguments rest = passed_on(filter, 2, value);
            value = yk_jinja_apply_filter(r, json_string_value(filter->values[1]), &rest);
        }
        yk_jinja_push(r, results, value || json_is_null(fallback) ? value : fallback);
    }
    return yk_jinja_mark(r, results, K_GENERATOR);
}

static json_t *sort_key(jinja_run *r, json_t *item, json_t *attribute, bool exact)
{
    json_t *key = attribute_of(r, item, attribute);
    return json_is_string(key) && !exact ? call(r, "lower", key, NULL) : key;
}

/* By insertion, which is stable, and quick enough for the lists of a template. */
static json_t *sorted(jinja_run *r, json_t *items, json_t *attribute, bool exact, bool reverse)
{
    json_t *results = yk_jinja_keep(r, json_array()), *keys = yk_jinja_keep(r, json_array());
    for (size_t i = 0; i < json_array_size(items) && !r->status; i++) {
        json_t *key = sort_key(r, yk_jinja_at(r, items, i), attribute, exact);
        size_t at = i;
        while (at > 0 && yk_jinja_spend(r, 16) &&
               json_is_true(
                   yk_jinja_operate(r, reverse ? ">" : "<", key, json_array_get(keys, at - 1))))
            at--;
        if (json_array_insert(keys, at, key) ||
            json_array_insert(results, at, json_array_get(items, i)))
            yk_jinja_fail(r, YOKE_EINVALID, "an item has nothing to sort by");
    }
    return results;
}

static json_t *unique(jinja_run *r, json_t *items, json_t *attribute, bool exact)
{
    json_t *kept = yk_jinja_keep(r, json_array()), *seen = yk_jinja_keep(r, json_array());
    for (size_t i = 0; i < json_array_size(items); i++) {
        json_t *item = yk_jinja_at(r, items, i);
        json_t *key = sort_key(r, item, attribute, exact);
        if (json_is_true(yk_jinja_operate(r, "in", key, seen)))
            continue;
        yk_jinja_push(r, seen, key);
        yk_jinja_push(r, kept, item);
    }
    return yk_jinja_mark(r, kept, K_GENERATOR);
}

static bool flag(jinja_run *r, const jinja_arguments *given, size_t place, const char *name)
{
    return yk_jinja_is_true(r, yk_jinja_argument(given, place, name));
}

/* Those of Python's splitlines(). */
static bool ends_line(int32_t code)
{
    return (code >= '\n' && code <= '\r') || (code >= 0x1C && code <= 0x1E) || code == 0x85 ||
           code == 0x2028 || code == 0x2029;
}

/* Every kind of line break becomes LF. */
static json_t *indented(jinja_run *r, const jinja_arguments *given)
{
    json_t *indent = yk_jinja_argument(given, 1, "width");
    if (!json_is_string(indent))
        indent = yk_jinja_operate(r, "*", yk_jinja_string(r, " ", 1),
                                  indent ? indent : yk_jinja_integer(r, 4));
    /* Jinja adds a line break before it splits the text, and that one joins a last CR. */
    jinja_span text =
        yk_jinja_span(yk_jinja_operate(r, "~", given->values[0], yk_jinja_string(r, "\n", 1)));
    yk_bytes out = {0};
    for (size_t start = 0, at = 0; at < text.size;) {
        size_t end = at;
        int32_t code = yk_jinja_next_code(text, &at);
        if (!ends_line(code))
            continue;
        yk_jinja_write(r, &out, "\n", start > 0);
        if (start > 0 ? end > start || flag(r, given, 3, "blank") : flag(r, given, 2, "first"))
            yk_jinja_print(r, &out, indent);
        yk_jinja_write(r, &out, text.data + start, end - start);
        at += code == '\r' && text.data[at] == '\n';
        start = at;
    }
    return yk_jinja_mark_like(r, yk_jinja_finish_string(r, &out), given->values[0]);
}

static json_t *reversed(jinja_run *r, json_t *subject)
{
    json_t *const backward[] = {json_null(), json_null(), yk_jinja_integer(r, -1)};
    if (json_is_string(subject))
        return yk_jinja_slice(r, subject, backward);
    jinja_kind kind = yk_jinja_kind(r, subject) == K_GENERATOR ? K_PLAIN : K_GENERATOR;
    return yk_jinja_mark(r, yk_jinja_slice(r, yk_jinja_items(r, subject), backward), kind);
}

static json_t *list_filter(jinja_run *r, const char *name, const jinja_arguments *given)
{
    json_t *subject = given->values[0];
    if (IS("select") || IS("reject") || IS("selectattr") || IS("rejectattr"))
        return selected(r, given, *name == 's', strlen(name) > strlen("select"));
    if (IS("map") && json_is_string(yk_jinja_argument(given, 1, NULL)))
        return mapped(r, subject, NULL, NULL, given);
    if (IS("map"))
        return mapped(r, subject, yk_jinja_argument(given, 1, "attribute"),
                      yk_jinja_argument(given, 2, "default"), NULL);
    if (IS("join"))
        return call(r, "join", yk_jinja_as_string(r, yk_jinja_argument(given, 1, "d")),
                    mapped(r, subject, yk_jinja_argument(given, 2, "attribute"), NULL, NULL));
    if (IS("items"))
        return yk_jinja_mark(r, subject ? call(r, "items", subject, NULL) : yk_jinja_items(r, NULL),
                             K_GENERATOR);
    if (IS("dictsort") && !yk_jinja_argument(given, 2, "by"))
        return sorted(r, call(r, "items", subject, NULL), yk_jinja_integer(r, 0),
                      flag(r, given, 1, "case_sensitive"), flag(r, given, 3, "reverse"));
    if (IS("sort"))
        return sorted(r, yk_jinja_items(r, subject), yk_jinja_argument(given, 3, "attribute"),
                      flag(r, given, 2, "case_sensitive"), flag(r, given, 1, "reverse"));
    if (IS("unique"))
        return unique(r, yk_jinja_items(r, subject), yk_jinja_argument(given, 2, "attribute"),
                      flag(r, given, 1, "case_sensitive"));
    if (given->count == 1 && (IS("min") || IS("max")))
        return yk_jinja_at(r, sorted(r, yk_jinja_items(r, subject), NULL, false, IS("max")), 0);
    if (IS("reverse"))
        return reversed(r, subject);
    if (IS("list"))
        return yk_jinja_items(r, subject);
    if (IS("first") || IS("last"))
        return yk_jinja_item(r, yk_jinja_items(r, subject), yk_jinja_integer(r, -IS("last")));
    if (IS("length") || IS("count"))
        return yk_jinja_integer(r, (json_int_t)json_array_size(yk_jinja_items(r, subject)));
    return yk_jinja_fail(r, YOKE_EUNSUPPORTED,
                         "the filter \"%.40s\", with %zu arguments, is not supported", name,
                         given->count - 1);
}

/* As a new, plain string. */
static json_t *unmarked(jinja_run *r, json_t *value)
{
    return yk_jinja_operate(r, "~", value, NULL);
}

json_t *yk_jinja_apply_filter(jinja_run *r, const char *name, const jinja_arguments *given)
{
    json_t *subject = given->values[0];
    if (IS("title"))
        return yk_jinja_change_case(r, yk_jinja_as_string(r, subject), C_WORDS);
    if (IS("trim") || IS("lower") || IS("upper") || IS("capitalize") || IS("replace")) {
        json_t *text = IS("replace") ? unmarked(r, subject) : yk_jinja_as_string(r, subject);
        jinja_arguments rest = passed_on(given, 1, text);
        return yk_jinja_call_method(r, IS("trim") ? "strip" : name, &rest);
    }
    if (IS("string"))
        return yk_jinja_as_string(r, subject);
    if (IS("safe"))
        return yk_jinja_mark(r, unmarked(r, subject), K_MARKUP);
    if (IS("default") || IS("d")) {
        json_t *fallback = yk_jinja_argument(given, 1, "default_value");
        bool keeps = flag(r, given, 2, "boolean") ? yk_jinja_is_true(r, subject) : subject != NULL;
        return keeps ? subject : fallback ? fallback : yk_jinja_as_string(r, NULL);
    }
    if (IS("tojson"))
        return yk_jinja_to_json(r, given);
    if (IS("indent"))
        return indented(r, given);
    if (IS("int") || IS("float"))
        return yk_jinja_to_number(r, given, IS("int"));
    if (IS("abs"))
        return yk_jinja_operate(r, json_number_value(subject) < 0 ? "-" : "+",
                                yk_jinja_integer(r, 0), subject);
    return list_filter(r, name, given);
}

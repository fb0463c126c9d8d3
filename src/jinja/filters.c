/* Jinja's filters and tests. */
#include <math.h>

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
    for (size_t i = 0; i < json_array_size(steps); i++)
        item = yk_jinja_item(r, item, json_array_get(steps, i));
    return item;
}

static json_t *selected(jinja_run *r, const jinja_arguments *given, bool wanted, bool by_attribute)
{
    json_t *items = yk_jinja_is_true(given->values[0]) ? yk_jinja_items(r, given->values[0]) : NULL;
    json_t *kept = yk_jinja_keep(r, json_array());
    const char *test = json_string_value(yk_jinja_argument(given, 1 + by_attribute, NULL));
    for (size_t i = 0; i < json_array_size(items); i++) {
        json_t *item = json_array_get(items, i);
        json_t *value = by_attribute ? attribute_of(r, item, given->values[1]) : item;
        jinja_arguments rest = passed_on(given, 2 + by_attribute, value);
        if (yk_jinja_is_true(test ? yk_jinja_apply_test(r, test, &rest) : value) == wanted)
            yk_jinja_push(r, kept, item);
    }
    return kept;
}

static json_t *mapped(jinja_run *r, json_t *subject, json_t *attribute, json_t *fallback,
                      const jinja_arguments *filter)
{
    json_t *items = yk_jinja_items(r, subject), *results = yk_jinja_keep(r, json_array());
    for (size_t i = 0; i < json_array_size(items) && !r->status; i++) {
        json_t *value = attribute_of(r, json_array_get(items, i), attribute);
        if (filter) {
            jinja_arguments rest = passed_on(filter, 2, value);
            value = yk_jinja_apply_filter(r, json_string_value(filter->values[1]), &rest);
        }
        yk_jinja_push(r, results, value ? value : fallback);
    }
    return results;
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
        json_t *key = sort_key(r, json_array_get(items, i), attribute, exact);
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
        json_t *item = json_array_get(items, i);
        json_t *key = sort_key(r, item, attribute, exact);
        if (json_is_true(yk_jinja_operate(r, "in", key, seen)))
            continue;
        yk_jinja_push(r, seen, key);
        yk_jinja_push(r, kept, item);
    }
    return kept;
}

static bool flag(const jinja_arguments *given, size_t place, const char *name)
{
    return yk_jinja_is_true(yk_jinja_argument(given, place, name));
}

static json_t *indented(jinja_run *r, const jinja_arguments *given)
{
    json_t *indent = yk_jinja_argument(given, 1, "width"), *newline = yk_jinja_string(r, "\n", 1);
    if (!json_is_string(indent))
        indent = yk_jinja_operate(r, "*", yk_jinja_string(r, " ", 1),
                                  indent ? indent : yk_jinja_integer(r, 4));
    const json_t *lines = call(r, "split", given->values[0], newline);
    yk_bytes text = {0};
    for (size_t i = 0; i < json_array_size(lines); i++) {
        json_t *line = json_array_get(lines, i);
        yk_jinja_print(r, &text, i ? newline : NULL);
        if (i ? json_string_length(line) || flag(given, 3, "blank") : flag(given, 2, "first"))
            yk_jinja_print(r, &text, indent);
        yk_jinja_print(r, &text, line);
    }
    return yk_jinja_finish_string(r, &text);
}

static json_t *as_number(jinja_run *r, const jinja_arguments *given, bool whole)
{
    json_t *value = given->values[0], *fallback = yk_jinja_argument(given, 1, "default");
    json_auto_t *parsed =
        json_is_string(value) ? json_loads(json_string_value(value), JSON_DECODE_ANY, NULL) : NULL;
    bool is_valid = json_is_number(value) || json_is_boolean(value) || json_is_number(parsed);
    double number = json_is_true(value) + json_number_value(value) + json_number_value(parsed);
    if (!is_valid && fallback)
        return fallback;
    return whole && fabs(number) < 0x1p62 ? yk_jinja_integer(r, (json_int_t)number)
                                          : yk_jinja_keep(r, json_real(number));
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
        return subject ? call(r, "items", subject, NULL) : yk_jinja_items(r, NULL);
    if (IS("dictsort") && !yk_jinja_argument(given, 2, "by"))
        return sorted(r, call(r, "items", subject, NULL), yk_jinja_integer(r, 0),
                      flag(given, 1, "case_sensitive"), flag(given, 3, "reverse"));
    if (IS("sort"))
        return sorted(r, yk_jinja_items(r, subject), yk_jinja_argument(given, 3, "attribute"),
                      flag(given, 2, "case_sensitive"), flag(given, 1, "reverse"));
    if (IS("unique"))
        return unique(r, yk_jinja_items(r, subject), yk_jinja_argument(given, 2, "attribute"),
                      flag(given, 1, "case_sensitive"));
    if (given->count == 1 && (IS("min") || IS("max")))
        return json_array_get(sorted(r, yk_jinja_items(r, subject), NULL, false, IS("max")), 0);
    if (IS("reverse"))
        return yk_jinja_slice(r, subject,
                              (json_t *[]){json_null(), json_null(), yk_jinja_integer(r, -1)});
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

json_t *yk_jinja_apply_filter(jinja_run *r, const char *name, const jinja_arguments *given)
{
    json_t *subject = given->values[0];
    if (IS("trim") || IS("lower") || IS("upper") || IS("capitalize") || IS("title") ||
        IS("replace")) {
        jinja_arguments rest = passed_on(given, 1, yk_jinja_as_string(r, subject));
        return yk_jinja_call_method(r, IS("trim") ? "strip" : name, &rest);
    }
    if (IS("string"))
        return yk_jinja_as_string(r, subject);
    if (IS("safe")) {
        json_t *copy = yk_jinja_operate(r, "~", subject, NULL);
        yk_jinja_push(r, r->safe, copy);
        return copy;
    }
    if (IS("default") || IS("d")) {
        json_t *fallback = yk_jinja_argument(given, 1, "default_value");
        bool keeps = flag(given, 2, "boolean") ? yk_jinja_is_true(subject) : subject != NULL;
        return keeps ? subject : fallback ? fallback : yk_jinja_as_string(r, NULL);
    }
    if (IS("tojson"))
        return yk_jinja_to_json(r, given);
    if (IS("indent"))
        return indented(r, given);
    if (IS("int") || IS("float"))
        return as_number(r, given, IS("int"));
    if (IS("abs"))
        return yk_jinja_operate(r, json_number_value(subject) < 0 ? "-" : "+",
                                yk_jinja_integer(r, 0), subject);
    return list_filter(r, name, given);
}

json_t *yk_jinja_apply_test(jinja_run *r, const char *name, const jinja_arguments *given)
{
    static const char *const comparisons[][2] = {
        {"eq", "=="}, {"equalto", "=="},    {"ne", "!="}, {"lt", "<"},  {"lessthan", "<"},
        {"le", "<="}, {"greaterthan", ">"}, {"gt", ">"},  {"ge", ">="}, {"in", "in"}};
    json_t *value = given->values[0], *other = yk_jinja_argument(given, 1, NULL);
    bool has_items =
        !value || json_is_string(value) || json_is_array(value) || json_is_object(value);
    const struct {
        const char *name;
        bool holds;
    } kinds[] = {
        {"defined", value != NULL},
        {"undefined", !value},
        {"none", json_is_null(value)},
        {"true", json_is_true(value)},
        {"false", json_is_false(value)},
        {"boolean", json_is_boolean(value)},
        {"string", json_is_string(value)},
        {"number", json_is_number(value) || json_is_boolean(value)},
        {"integer", json_is_integer(value)},
        {"float", json_is_real(value)},
        {"mapping", json_is_object(value)},
        {"iterable", has_items},
        {"sequence", has_items},
        {"sameas", value == other},
    };
    for (size_t i = 0; i < YK_COUNT(kinds); i++)
        if (IS(kinds[i].name))
            return json_boolean(kinds[i].holds);
    for (size_t i = 0; i < YK_COUNT(comparisons); i++)
        if (IS(comparisons[i][0]) || IS(comparisons[i][1]))
            return yk_jinja_operate(r, comparisons[i][1], value, other);
    if (!IS("odd") && !IS("even") && !IS("divisibleby"))
        return yk_jinja_fail(r, YOKE_EUNSUPPORTED, "the test \"%.40s\" is not supported", name);
    const json_t *rest = yk_jinja_operate(r, "%", value, other ? other : yk_jinja_integer(r, 2));
    return json_boolean(yk_jinja_is_true(rest) == IS("odd"));
}

/* Jinja's tests, as in `value is defined`. */
#include "jinja/value.h"

#define IS(word) (!strcmp(name, word))

/* Whether two equal strings or numbers are one object is up to Python's interpreter. */
static json_t *is_same(jinja_run *r, const json_t *a, const json_t *b)
{
    if (a != b && (json_is_string(a) || json_is_number(a)) && json_equal(a, b))
        return yk_jinja_fail(r, YOKE_EUNSUPPORTED,
                             "\"sameas\" on equal strings or numbers is not supported");
    return json_boolean(a == b);
}

json_t *yk_jinja_apply_test(jinja_run *r, const char *name, const jinja_arguments *given)
{
    static const char *const comparisons[][2] = {
        {"eq", "=="}, {"equalto", "=="},    {"ne", "!="}, {"lt", "<"},  {"lessthan", "<"},
        {"le", "<="}, {"greaterthan", ">"}, {"gt", ">"},  {"ge", ">="}, {"in", "in"}};
    json_t *value = given->values[0], *other = yk_jinja_argument(given, 1, NULL);
    bool is_dict = yk_jinja_is_dict(r, value);
    bool is_sequence = !value || is_dict || yk_jinja_takes_index(r, value);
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
        {"number", yk_jinja_is_numeric(value)},
        {"integer", json_is_integer(value)},
        {"float", json_is_real(value)},
        {"mapping", is_dict},
        {"iterable", is_sequence || json_is_array(value)},
        {"sequence", is_sequence},
    };
    if (IS("sameas"))
        return is_same(r, value, other);
    for (size_t i = 0; i < YK_COUNT(kinds); i++)
        if (IS(kinds[i].name))
            return json_boolean(kinds[i].holds);
    for (size_t i = 0; i < YK_COUNT(comparisons); i++)
        if (IS(comparisons[i][0]) || IS(comparisons[i][1]))
            return yk_jinja_operate(r, comparisons[i][1], value, other);
    if (!IS("odd") && !IS("even") && !IS("divisibleby"))
        return yk_jinja_fail(r, YOKE_EUNSUPPORTED, "the test \"%.40s\" is not supported", name);
    const json_t *rest = yk_jinja_operate(r, "%", value, other ? other : yk_jinja_integer(r, 2));
    return json_boolean(json_number_value(rest) == (IS("odd") ? 1 : 0));
}

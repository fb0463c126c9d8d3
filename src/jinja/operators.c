/* Python's binary operators. */
#include <math.h>

#include "jinja/value.h"

static bool are_equal(jinja_run *r, json_t *a, json_t *b, int depth)
{
    if (depth > YK_JINJA_DEPTH)
        yk_jinja_fail(r, YOKE_EUNSUPPORTED, "a value is nested too deeply to compare");
    if (a == b || !yk_jinja_spend(r, 8 + json_string_length(a) / 8))
        return true;
    if (json_is_integer(a) && json_is_integer(b))
        return json_equal(a, b);
    if (yk_jinja_is_numeric(a) && yk_jinja_is_numeric(b))
        return yk_jinja_number_of(a) == yk_jinja_number_of(b);
    if (!a || !b || json_typeof(a) != json_typeof(b) || json_is_string(a))
        return json_is_string(a) && json_equal(a, b);
    jinja_kind kind = yk_jinja_kind(r, a);
    if (kind == K_VIEW && yk_jinja_kind(r, b) == K_VIEW)
        yk_jinja_fail(r, YOKE_EUNSUPPORTED, "comparing two views of dicts is not supported");
    if (kind != yk_jinja_kind(r, b) || !(yk_jinja_takes_index(r, a) || yk_jinja_is_dict(r, a)))
        return false;
    bool equal =
        json_array_size(a) == json_array_size(b) && json_object_size(a) == json_object_size(b);
    for (size_t i = 0; equal && i < json_array_size(a); i++)
        equal = are_equal(r, yk_jinja_at(r, a, i), yk_jinja_at(r, b, i), depth + 1);
    const char *key;
    json_t *member;
    json_object_foreach (a, key, member)
        equal = equal && json_object_get(b, key) &&
                are_equal(r, yk_jinja_member(r, a, key), yk_jinja_member(r, b, key), depth + 1);
    return equal;
}

static json_t *mismatch(jinja_run *r, const char *name, const json_t *a, const json_t *b)
{
    return yk_jinja_fail(r, YOKE_EINVALID, "\"%s\" cannot take %s and %s", name,
                         yk_jinja_type_of(r, a), yk_jinja_type_of(r, b));
}

static bool contains(jinja_run *r, json_t *container, json_t *item)
{
    if (json_is_object(container))
        return json_object_get(container, json_string_value(item));
    if (json_is_string(container) && json_is_string(item))
        return yk_jinja_spend(r, json_string_length(container) / 8) &&
               memmem(json_string_value(container), json_string_length(container),
                      json_string_value(item), json_string_length(item));
    if (container && !json_is_array(container))
        mismatch(r, "in", item, container);
    const json_t *items = yk_jinja_items(r, container);
    for (size_t i = 0; i < json_array_size(items); i++)
        if (are_equal(r, yk_jinja_at(r, items, i), item, 0))
            return true;
    return false;
}

static json_t *order(jinja_run *r, const char *name, const json_t *a, const json_t *b)
{
    bool are_strings = json_is_string(a) && json_is_string(b);
    if (!are_strings && !(yk_jinja_is_numeric(a) && yk_jinja_is_numeric(b)))
        return mismatch(r, name, a, b);
    double gap = are_strings ? (double)strcmp(json_string_value(a), json_string_value(b))
                             : yk_jinja_number_of(a) - yk_jinja_number_of(b);
    return json_boolean(gap == 0 ? name[1] == '=' : (gap < 0) == (name[0] == '<'));
}

/* Python's, which has the divisor's sign. */
static double remainder_of(double a, double b)
{
    double rest = fmod(a, b);
    return rest == 0 ? copysign(0, b) : (rest < 0) == (b < 0) ? rest : rest + b;
}

static json_t *calculate(jinja_run *r, const char *name, const json_t *left, const json_t *right)
{
    double a = yk_jinja_number_of(left), b = yk_jinja_number_of(right);
    bool divides = !strcmp(name, "/"), raises = !strcmp(name, "**");
    double result = *name == '+'   ? a + b
                    : *name == '-' ? a - b
                    : raises       ? pow(a, b)
                    : *name == '*' ? a * b
                    : divides      ? a / b
                    : *name == '/' ? copysign(round((a - remainder_of(a, b)) / b), a / b)
                                   : remainder_of(a, b);
    bool is_real = json_is_real(left) || json_is_real(right) || divides || (raises && b < 0);
    if (!isfinite(result) || (!is_real && fmax(fabs(result), fmax(fabs(a), fabs(b))) >= 0x1p53))
        return yk_jinja_fail(r, YOKE_EINVALID, "%g %s %g is out of range", a, name, b);
    return is_real ? yk_jinja_keep(r, json_real(result)) : yk_jinja_integer(r, (json_int_t)result);
}

/* `a` some number of times, then `b`; as a list if `a` is one, and else as text. */
static json_t *chain(jinja_run *r, json_t *a, json_int_t times, json_t *b, bool as_list)
{
    json_t *list = as_list ? yk_jinja_keep(r, json_array()) : NULL;
    yk_bytes text = {0};
    times = YK_MAX(times, 0);
    for (json_int_t turn = 0; turn <= times && yk_jinja_spend(r, 8); turn++) {
        json_t *part = turn < times ? a : b;
        for (size_t i = 0; as_list && i < json_array_size(part); i++)
            yk_jinja_push(r, list, json_array_get(part, i));
        if (!as_list)
            yk_jinja_print(r, &text, part);
    }
    return as_list ? list : yk_jinja_finish_string(r, &text);
}

/* What is added to a string that is marked safe gets escaped for HTML, even in a chat template. */
static json_t *add_markup(jinja_run *r, json_t *a, json_t *b)
{
    static const char special[] = "&<>'\"", *const entities[] = {"&amp;", "&lt;", "&gt;", "&#39;",
                                                                 "&#34;"};
    yk_bytes text = {0};
    for (int side = 0; side < 2; side++) {
        const json_t *part = side ? b : a;
        bool is_safe = yk_jinja_kind(r, part) == K_MARKUP;
        for (size_t i = 0; i < json_string_length(part); i++) {
            const char *at = json_string_value(part) + i,
                       *found = is_safe || !*at ? NULL : strchr(special, *at);
            yk_jinja_write(r, &text, found ? entities[found - special] : at,
                           found ? strlen(entities[found - special]) : 1);
        }
    }
    return yk_jinja_mark(r, yk_jinja_finish_string(r, &text), K_MARKUP);
}

json_t *yk_jinja_operate(jinja_run *r, const char *operator_name, json_t *a, json_t *b)
{
    const char *name = operator_name;
    if (*name == '=' || *name == '!')
        return json_boolean(are_equal(r, a, b, 0) == (*name == '='));
    if (*name == 'i' || *name == 'n')
        return json_boolean(contains(r, b, a) == (*name == 'i'));
    if (*name == '<' || *name == '>')
        return order(r, name, a, b);
    if (*name == '~')
        return chain(r, a, 1, b, false);
    if (yk_jinja_is_numeric(a) && yk_jinja_is_numeric(b))
        return calculate(r, name, a, b);
    if (*name == '%' && json_is_string(a))
        return yk_jinja_fail(r, YOKE_EUNSUPPORTED, "formatting with %% is not supported");
    if (!strcmp(name, "*") && yk_jinja_is_whole(a) && !yk_jinja_is_numeric(b))
        return yk_jinja_operate(r, name, b, a);
    if (*name == '+' && json_is_string(a) && json_is_string(b) &&
        (yk_jinja_kind(r, a) == K_MARKUP || yk_jinja_kind(r, b) == K_MARKUP))
        return add_markup(r, a, b);
    bool is_sequence = json_is_string(a) || json_is_array(a);
    if (is_sequence && !strcmp(name, "*") && yk_jinja_is_whole(b))
        return yk_jinja_mark_like(r, chain(r, a, yk_jinja_whole_of(b), NULL, json_is_array(a)), a);
    if (is_sequence && *name == '+' && b && json_typeof(a) == json_typeof(b))
        return yk_jinja_mark_like(r, chain(r, a, 1, b, json_is_array(a)), a);
    return mismatch(r, name, a, b);
}

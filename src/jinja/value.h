/* Values while a template runs. They are JSON, NULL is Jinja's "undefined", and all are borrowed:
 * new ones last until the rendering ends. A rendering keeps its first error, after which every
 * function here is harmless, so callers have no checks. */
#ifndef YK_JINJA_VALUE_H
#define YK_JINJA_VALUE_H

#include "jinja/syntax.h"

typedef struct {
    json_t *made;      /* an array of every new value */
    json_t *kinds;     /* the jinja_kind of each value that is not plain, by its address */
    json_t *undefined; /* stands for undefined within a list, a dict or a scope */
    json_t *function;  /* stands for any function, macro or method that is named and not called */
    size_t effort;     /* steps taken and bytes made so far */
    int status, line;
} jinja_run;

/* Returns undefined. */
json_t *yk_jinja_fail(jinja_run *r, int code, const char *format, ...) YK_PRINTF(3, 4);

/* Counts work against the limit. False once the rendering has failed. */
bool yk_jinja_spend(jinja_run *r, size_t effort);

/* Takes over a new value; NULL is taken for a failed allocation. */
json_t *yk_jinja_keep(jinja_run *r, json_t *value);
json_t *yk_jinja_integer(jinja_run *r, json_int_t value);
json_t *yk_jinja_string(jinja_run *r, const char *text, size_t size);
json_t *yk_jinja_finish_string(jinja_run *r, yk_bytes *text); /* frees `text` */

/* Python has more types than JSON, and a template can tell them apart. */
typedef enum {
    K_PLAIN,
    K_MARKUP, /* a string from `safe`, which escapes what is added to it */
    K_TUPLE,  /* this and the next four are arrays */
    K_RANGE,
    K_VIEW,      /* a dict's keys(), values() or items(), which takes no index */
    K_GENERATOR, /* from `select`, `map` and the like: it takes no index, and is true if empty */
    K_SPENT,     /* a generator that has been gone through */
    K_NAMESPACE, /* this and the next are objects */
    K_FUNCTION,
} jinja_kind;

jinja_kind yk_jinja_kind(jinja_run *r, const json_t *value);

/* Both return `value`, which must be new. The second gives it the kind of `source`, if both are
 * strings or both are arrays. */
json_t *yk_jinja_mark(jinja_run *r, json_t *value, jinja_kind kind);
json_t *yk_jinja_mark_like(jinja_run *r, json_t *value, const json_t *source);

/* A list's items and a dict's members may be undefined, so they go through these. */
json_t *yk_jinja_at(const jinja_run *r, const json_t *list, size_t index);
json_t *yk_jinja_member(const jinja_run *r, const json_t *object, const char *key);
void yk_jinja_push(jinja_run *r, json_t *list, json_t *item);
void yk_jinja_put(jinja_run *r, json_t *object, const char *key, json_t *value);
void yk_jinja_write(jinja_run *r, yk_bytes *out, const char *text, size_t size);

/* As in Python, a boolean counts as the integer 0 or 1. */
static inline bool yk_jinja_is_whole(const json_t *value)
{
    return json_is_integer(value) || json_is_boolean(value);
}

static inline bool yk_jinja_is_numeric(const json_t *value)
{
    return yk_jinja_is_whole(value) || json_is_real(value);
}

static inline json_int_t yk_jinja_whole_of(const json_t *value)
{
    return json_is_true(value) ? 1 : json_integer_value(value);
}

static inline double yk_jinja_number_of(const json_t *value)
{
    return json_is_true(value) ? 1 : json_number_value(value);
}

bool yk_jinja_is_true(jinja_run *r, const json_t *value);
bool yk_jinja_is_dict(jinja_run *r, const json_t *value);
bool yk_jinja_takes_index(jinja_run *r, const json_t *value);
const char *yk_jinja_type_of(jinja_run *r, const json_t *value);

/* What a loop goes over, as a plain list: a list's items, a dict's keys or a string's characters.
 */
json_t *yk_jinja_items(jinja_run *r, json_t *value);

/* The method of that name as a value, or undefined. */
json_t *yk_jinja_method(jinja_run *r, const json_t *subject, const char *name);

/* container[key], or else the method of that name. */
json_t *yk_jinja_item(jinja_run *r, json_t *container, json_t *key);
json_t *yk_jinja_slice(jinja_run *r, json_t *container, json_t *const bounds[3]);
json_t *yk_jinja_operate(jinja_run *r, const char *operator_name, json_t *a, json_t *b);

/* Python's str(). */
void yk_jinja_print(jinja_run *r, yk_bytes *out, json_t *value);
json_t *yk_jinja_as_string(jinja_run *r, json_t *value);

/* Python's four methods, and the filter `title`, whose words only end at a space, hyphen or
 * bracket. */
typedef enum { C_LOWER, C_UPPER, C_CAPITALIZE, C_TITLE, C_WORDS } jinja_casing;
json_t *yk_jinja_change_case(jinja_run *r, const json_t *string, jinja_casing how);

/* The arguments of a filter, test, method or function. The subject, if any, is the first. */
enum { YK_JINJA_ARGUMENTS = 32 };
typedef struct {
    json_t *values[YK_JINJA_ARGUMENTS];
    const char *names[YK_JINJA_ARGUMENTS]; /* NULL for those given by position, which come first */
    size_t count;
} jinja_arguments;

/* The argument at `place`, or else the one called `name`: its index or -1, and its value or
 * undefined. */
int yk_jinja_find_argument(const jinja_arguments *given, size_t place, const char *name);
json_t *yk_jinja_argument(const jinja_arguments *given, size_t place, const char *name);

json_t *yk_jinja_to_number(jinja_run *r, const jinja_arguments *given, bool whole);
json_t *yk_jinja_to_json(jinja_run *r, const jinja_arguments *given);
json_t *yk_jinja_apply_filter(jinja_run *r, const char *name, const jinja_arguments *given);
json_t *yk_jinja_apply_test(jinja_run *r, const char *name, const jinja_arguments *given);
json_t *yk_jinja_call_method(jinja_run *r, const char *name, const jinja_arguments *given);

#endif

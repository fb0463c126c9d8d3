/* Values while a template runs. They are JSON, NULL is Jinja's "undefined", and all are borrowed:
 * new ones last until the rendering ends. A rendering keeps its first error, after which every
 * function here is harmless, so callers have no checks. */
#ifndef YK_JINJA_VALUE_H
#define YK_JINJA_VALUE_H

#include "jinja/syntax.h"

typedef struct {
    json_t *made;  /* an array of every new value */
    json_t *safe;  /* an array of the strings that Jinja would hold as markup */
    size_t effort; /* steps taken and bytes made so far */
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

/* Whether `list` has that very value, and not just an equal one. */
bool yk_jinja_holds(jinja_run *r, const json_t *list, const json_t *value);

/* Undefined is stored as none. */
void yk_jinja_push(jinja_run *r, json_t *list, json_t *item);
void yk_jinja_put(jinja_run *r, json_t *object, const char *key, json_t *value);
void yk_jinja_write(jinja_run *r, yk_bytes *out, const char *text, size_t size);

bool yk_jinja_is_true(const json_t *value);
const char *yk_jinja_type_of(const json_t *value);

/* What a loop goes over: a list's items, a dict's keys or a string's characters. */
json_t *yk_jinja_items(jinja_run *r, json_t *value);

json_t *yk_jinja_item(jinja_run *r, json_t *container, json_t *key);
json_t *yk_jinja_slice(jinja_run *r, json_t *container, json_t *const bounds[3]);
json_t *yk_jinja_operate(jinja_run *r, const char *operator_name, json_t *a, json_t *b);

/* Python's str(). */
void yk_jinja_print(jinja_run *r, yk_bytes *out, json_t *value);
json_t *yk_jinja_as_string(jinja_run *r, json_t *value);

/* The arguments of a filter, test, method or function. The subject, if any, is the first. */
enum { YK_JINJA_ARGUMENTS = 32 };
typedef struct {
    json_t *values[YK_JINJA_ARGUMENTS];
    const char *names[YK_JINJA_ARGUMENTS]; /* NULL for those given by position, which come first */
    size_t count;
} jinja_arguments;

/* The argument at `place`, or else the one called `name`; undefined if there is neither. */
json_t *yk_jinja_argument(const jinja_arguments *given, size_t place, const char *name);

json_t *yk_jinja_to_json(jinja_run *r, const jinja_arguments *given);
json_t *yk_jinja_apply_filter(jinja_run *r, const char *name, const jinja_arguments *given);
json_t *yk_jinja_apply_test(jinja_run *r, const char *name, const jinja_arguments *given);
json_t *yk_jinja_call_method(jinja_run *r, const char *name, const jinja_arguments *given);

#endif

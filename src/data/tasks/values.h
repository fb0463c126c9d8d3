/* The forms that a value of a chat or instruction record takes, from one writer to another. */
#ifndef YK_DATA_TASKS_VALUES_H
#define YK_DATA_TASKS_VALUES_H

#include "base/json.h"
#include "tokenizer/tokenizer.h"

/* A string's bytes; no bytes for any other value. */
static inline yk_text yk_text_of(const json_t *string)
{
    return (yk_text){json_is_string(string) ? json_string_value(string) : "",
                     json_string_length(string)};
}

/* Whether it is absent, null, a blank string, or a list or object with nothing in it. */
bool yk_value_is_empty(const json_t *value);

/* A string, a number or a boolean. Others fail, under the name `key`. */
int yk_value_append_text(yk_bytes *out, const json_t *value, const char *key);

/* Sets `*out` to a new reference: to what a string of JSON spells, or to any other value itself.
 * An empty value gives NULL. */
int yk_value_parse(json_t *value, const char *key, json_t **out);

/* The same for a list. One object alone is a list of one. */
int yk_value_parse_list(json_t *value, const char *key, json_t **out);

/* A copy without the null members of its objects, at any depth. Those of JSON Schema's "default"
 * and "const" mean something, and stay if `is_schema`. NULL if memory runs short. */
json_t *yk_value_without_nulls(json_t *value, bool is_schema);

#endif

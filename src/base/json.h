/* JSON files, over Jansson. */
#ifndef YK_BASE_JSON_H
#define YK_BASE_JSON_H

#include <jansson.h>

#include "base/error.h"

/* json_loadb(). Only a lack of memory fails; text that is not JSON gives NULL. */
int yk_json_try(const char *text, size_t size, size_t flags, json_t **value, json_error_t *error);

/* Reads a file that holds one object. Errors name the file and line. Integers too large for 64
 * bits, such as the 1e30 that `transformers` writes out for "no length limit", become reals. */
int yk_json_read(const char *path, json_t **object);

/* Writes folder/name atomically, indented and with sorted keys, as `transformers` does. */
int yk_json_write(const char *folder, const char *name, const json_t *value);

/* A number, or null where JSON has no spelling for it. */
json_t *yk_json_number(double value);

/* Sets object[key] and takes over `value`. A NULL value is taken for a failed allocation. */
int yk_json_put(json_t *object, const char *key, json_t *value);
int yk_json_push(json_t *array, json_t *value);

/* For an object that is only a map, whose keys need not be UTF-8. */
int yk_json_put_bytes(json_t *object, const char *key, json_t *value);

/* NULL if the key is absent or null. */
static inline json_t *yk_json_field(const json_t *object, const char *key)
{
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

/* For text that a caller gives. `what` names it in an error. */
int yk_json_parse_object(const char *text, const char *what, json_t **object);

/* For json_copy() of an array or object, and json_dumps(), which leave parts out when memory runs
 * short. These give NULL. */
json_t *yk_json_copy(json_t *value);
char *yk_json_text(const json_t *value, size_t flags);

/* `value` may be NULL, after a failure to make it. Release the text with free(). */
int yk_json_print(const json_t *value, char **text);

#endif

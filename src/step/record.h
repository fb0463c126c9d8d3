/* The numbers under "progress" in a checkpoint's yoke_run.json. Each part of a trainer lists those
 * that it owns. Released checkpoints hold these keys, so none may change its name or meaning. */
#ifndef YK_STEP_RECORD_H
#define YK_STEP_RECORD_H

#include <stdbool.h>
#include <stddef.h>

#include "base/json.h"

/* A list of them ends with a NULL key. */
typedef struct {
    const char *key;
    size_t offset;
    bool is_real;     /* a double, where null stands for NaN; otherwise an int64_t */
    int64_t least;    /* of an integer */
    bool is_optional; /* it is 0 where the key is absent, and left out when it is 0 */
} yk_record_field;

#define YK_RECORD_FIELD(type, name, member)          \
    .key = (name), .offset = offsetof(type, member), \
    .is_real = _Generic(((type *)0)->member, double: true, int64_t: false)

/* `owner` is the struct that the fields describe. */
int yk_record_write(json_t *record, const yk_record_field *fields, const void *owner);
int yk_record_read(const json_t *record, const yk_record_field *fields, void *owner);

/* The error for a key that is missing or out of range. */
int yk_fail_record(const char *key);

#endif

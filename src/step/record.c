#include "step/record.h"

#include <math.h>

#include "hub/checkpoints.h"

#define PROGRESS "progress"

int yk_fail_record(const char *key)
{
    return yk_fail(YOKE_EINVALID, YK_RUN_RECORD " has no valid \"%s\"", key);
}

int yk_record_write(json_t *record, const yk_record_field *fields, const void *owner)
{
    if (!json_object_get(record, PROGRESS))
        YK_TRY(yk_json_put(record, PROGRESS, json_object()));
    json_t *progress = json_object_get(record, PROGRESS);
    for (const yk_record_field *field = fields; field->key; field++) {
        const void *member = (const char *)owner + field->offset;
        if (field->is_optional &&
            (field->is_real ? *(const double *)member == 0 : *(const int64_t *)member == 0))
            continue;
        YK_TRY(yk_json_put(progress, field->key,
                           field->is_real ? yk_json_number(*(const double *)member)
                                          : json_integer(*(const int64_t *)member)));
    }
    return YOKE_OK;
}

static bool is_valid(const yk_record_field *field, const json_t *value)
{
    if (!value)
        return field->is_optional;
    if (field->is_real)
        return json_is_number(value) || json_is_null(value);
    return json_is_integer(value) && json_integer_value(value) >= field->least &&
           json_integer_value(value) < INT64_MAX / 2;
}

int yk_record_read(const json_t *record, const yk_record_field *fields, void *owner)
{
    const json_t *progress = json_object_get(record, PROGRESS);
    for (const yk_record_field *field = fields; field->key; field++) {
        const json_t *value = json_object_get(progress, field->key);
        void *member = (char *)owner + field->offset;
        if (!is_valid(field, value))
            return yk_fail_record(field->key);
        if (field->is_real)
            *(double *)member = json_is_null(value) ? NAN : json_number_value(value);
        else
            *(int64_t *)member = json_integer_value(value);
    }
    return YOKE_OK;
}

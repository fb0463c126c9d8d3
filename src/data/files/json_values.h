/* Cuts a JSON file into its records without parsing them: its lines, its array's items, or its
 * objects one after another. */
#ifndef YK_DATA_FILES_JSON_VALUES_H
#define YK_DATA_FILES_JSON_VALUES_H

#include "base/json.h"
#include "data/files/window.h"

/* All zeros is the file's start. */
typedef struct {
    enum { YK_UNSEEN, YK_LINES, YK_OBJECTS, YK_ITEMS } layout;
    size_t count; /* given out */
} yk_json_values;

/* `*value` is empty at the end. */
int yk_json_values_next(yk_json_values *values, yk_window *window, yk_text *value, size_t *line);

/* Whether only white space is left. The last value's text ends. */
int yk_json_values_end(yk_window *window, bool *has_ended);

#endif

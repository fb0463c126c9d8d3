/* The records within a JSON file's only object. */
#ifndef YK_DATA_FILES_UNWRAP_H
#define YK_DATA_FILES_UNWRAP_H

#include "base/json.h"
#include "options/options.h"

/* Sets `*records` to an array if the object wraps one, or is a table in one of the orients of
 * pandas' to_json(). Else the object is itself a record. Release them even after a failure. */
int yk_unwrap_records(json_t *object, const char *path, const yoke_options *options,
                      json_t **records);

#endif

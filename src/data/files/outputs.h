/* Tells what yoke wrote from data, since a data folder may hold an output folder or a cache. */
#ifndef YK_DATA_FILES_OUTPUTS_H
#define YK_DATA_FILES_OUTPUTS_H

#include "base/json.h"

/* What is known of the folder that was last asked about. All zeros is nothing. */
typedef struct {
    char *folder;
    json_t *listed;
    bool has_run;
} yk_outputs;

/* `path` is a file or a folder. */
int yk_is_output(yk_outputs *outputs, const char *path, bool *is_output);
void yk_outputs_release(yk_outputs *outputs);

#endif

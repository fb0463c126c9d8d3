/* The files that an option such as --train_file names. */
#ifndef YK_DATA_FILES_PATHS_H
#define YK_DATA_FILES_PATHS_H

#include "base/memory.h"

typedef YK_LIST(char *) yk_paths;

/* `value` is a path, a folder, a pattern, "-" for standard input, or a JSON array of those. Release
 * the paths even after a failure. */
int yk_paths_find(const char *value, yk_paths *paths);
void yk_paths_release(yk_paths *paths);

typedef enum { YK_UNNAMED, YK_PLAIN, YK_CSV, YK_TSV, YK_JSON, YK_COLUMNAR } yk_file_kind;

/* By its extension, before any ".gz". */
yk_file_kind yk_kind_of_name(const char *path);

#endif

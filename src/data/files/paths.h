/* The files that an option such as --train_file names. */
#ifndef YK_DATA_FILES_PATHS_H
#define YK_DATA_FILES_PATHS_H

#include "base/memory.h"

typedef YK_LIST(char *) yk_paths;

/* `value` is a path, a folder, a pattern, "-" for standard input, or a JSON array of those. Release
 * the paths even after a failure. */
int yk_paths_find(const char *value, yk_paths *paths);
int yk_paths_add(yk_paths *paths, const char *path); /* a copy */
void yk_paths_release(yk_paths *paths);

/* How the option led to each of its files. All zeros is an empty one; release `roots.items`. */
typedef struct {
    size_t names;          /* how many files and folders it names, once its patterns are matched */
    YK_LIST(size_t) roots; /* for each file, how much of its path is such a name */
} yk_origins;

/* As yk_paths_find(). */
int yk_paths_trace(const char *value, yk_paths *paths, yk_origins *origins);

typedef enum { YK_UNNAMED, YK_PLAIN, YK_CSV, YK_TSV, YK_JSON, YK_COLUMNAR, YK_CONLL } yk_file_kind;

#define YK_DATA_FILES ".txt, .csv, .tsv, .json, .jsonl or .conll file"

/* By its extension, before any such as ".gz" or ".zip". */
yk_file_kind yk_kind_of_name(const char *path);
bool yk_is_named_as(const char *path, const char *extension);

/* Warns of the files of a folder or an archive that are not read, if there are any. */
void yk_warn_of_left_out(const char *path, const yk_paths *left_out);

#endif

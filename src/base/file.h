/* Reading whole files, and writing files that appear complete or not at all. */
#ifndef YK_BASE_FILE_H
#define YK_BASE_FILE_H

#include <stdio.h>

#include "base/error.h"

bool yk_is_file(const char *path);
bool yk_is_folder(const char *path);
bool yk_has_extension(const char *path, const char *extension); /* such as ".json"; any case */

/* "folder/name", to be released with free(). */
char *yk_path_join(const char *folder, const char *name);

bool yk_folder_has(const char *folder, const char *file_name);

/* Creates the folder and any missing parents. */
int yk_make_folders(const char *path);

/* `*data` ends with an extra NUL and is released with free(). `size` may be NULL. */
int yk_read_file(const char *path, char **data, size_t *size);

/* Written under a temporary name, then synced and renamed by yk_atomic_finish(). */
typedef struct {
    FILE *stream;
    char *path, *temporary;
} yk_atomic_file;

int yk_atomic_open(yk_atomic_file *file, const char *path);
int yk_atomic_write(yk_atomic_file *file, const void *data, size_t size);

/* Commits the file if `status` is YOKE_OK, else discards it. Returns the first failure. */
int yk_atomic_finish(yk_atomic_file *file, int status);

int yk_write_file(const char *path, const void *data, size_t size);

/* Removes a file, or a folder with all that it holds, if it is there. Follows no link. */
int yk_remove_tree(const char *path);

/* Makes the folder's entries last through a power cut, where the file system can. */
int yk_sync_folder(const char *path);
int yk_sync_file(const char *path);

#endif

/* The rows of large files, kept on disk so that they are tokenized once. An entry is named by a
 * digest of all that its rows follow from. Trouble with the cache is never more than a warning. */
#ifndef YK_DATA_CACHE_H
#define YK_DATA_CACHE_H

#include <limits.h>

#include "data/labels.h"

typedef struct {
    char path[PATH_MAX]; /* "" if the file is not one to cache */
    yk_digest stamp;     /* of the file's size and times, when its content was hashed */
} yk_cache_entry;

/* The reading has its task already. */
void yk_cache_locate(yk_cache_entry *entry, const yk_reading *reading, yk_known_labels known);

/* Maps the entry into an empty dataset. False if it is absent or damaged. */
bool yk_cache_load(const yk_cache_entry *entry, const yk_reading *reading, yoke_dataset *rows);

/* Writes the entry, after which the dataset lies in it. */
void yk_cache_store(const yk_cache_entry *entry, const yk_reading *reading, yoke_dataset *rows);

#endif

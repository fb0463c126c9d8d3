/* What names an entry of the token cache. */
#ifndef YK_DATA_CACHE_KEY_H
#define YK_DATA_CACHE_KEY_H

#include <sys/stat.h>

#include "data/labels.h"

/* Raise it with any change to an entry's layout, or to the rows that a file gives. */
enum { YK_CACHE_VERSION = 2 };

/* Changes whenever the file is written to. */
yk_digest yk_file_stamp(const struct stat *info);

/* Of the file's content, the tokenizer, the config and the options. `folder` is the cache. */
int yk_cache_key(const char *folder, const struct stat *info, const yk_reading *reading,
                 bool has_records, yk_known_labels known, yk_digest *key);

#endif

/* The bytes of a file that may be compressed, or of each data file in a zip or tar archive. */
#ifndef YK_DATA_FILES_UNPACK_H
#define YK_DATA_FILES_UNPACK_H

#include <zlib.h>

#include "data/files/paths.h"

/* All zeros is a closed one. It must not move while it is open. */
typedef struct {
    const char *path; /* for messages */
    bool is_archive;
    size_t given;      /* how many files */
    yk_paths left_out; /* an archive's files that are not data */

    gzFile file;
    int64_t size;
    char *block;
    int read_error; /* errno */
    struct archive *archive;
    bool can_seek, has_sought;
    bool has_ended;
} yk_unpacker;

/* "-" is standard input. Close it even after a failure. */
int yk_unpacker_open(yk_unpacker *unpacker, const char *path);
void yk_unpacker_close(yk_unpacker *unpacker);

/* Moves to the next file, if there is one, and adds its path to `files`. Within an archive, that is
 * like "a.zip/b.csv". */
int yk_unpacker_next(yk_unpacker *unpacker, yk_paths *files);

/* `*count` is less than `size` only at the file's end. */
int yk_unpacker_read(yk_unpacker *unpacker, char *bytes, size_t size, size_t *count);

/* How many bytes of the file itself have been read. */
int64_t yk_unpacker_position(const yk_unpacker *unpacker);

#endif

/* Zip archives whose members are stored as they are, so that tensors can be read in place. */
#ifndef YK_HUB_ZIP_H
#define YK_HUB_ZIP_H

#include "base/memory.h"
#include "hub/weight_file.h"

/* Fills `members` with each name, less its top folder, and [its offset in the file, its size]. */
int yk_zip_list(const yk_weight_file *file, json_t *members);

/* Set `file` and zero the rest. Release it with free(writer.directory.items). */
typedef struct {
    yk_atomic_file *file;
    yk_bytes directory;
    uint64_t written, members;
    size_t crc_at; /* of the member in progress, in the directory */
    uint64_t size;
} yk_zip_writer;

/* The caller writes the member's `size` bytes to the file between these two. */
int yk_zip_begin(yk_zip_writer *zip, const char *name, uint64_t size);
int yk_zip_end(yk_zip_writer *zip, uint32_t crc);

int yk_zip_finish(yk_zip_writer *zip);

#endif

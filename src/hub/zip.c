#include "hub/zip.h"

#include <string.h>

enum {
    LOCAL_HEADER = 0x04034B50,
    DESCRIPTOR = 0x08074B50,
    DIRECTORY_ENTRY = 0x02014B50,
    END = 0x06054B50,
    END_64 = 0x06064B50,
    END_64_LOCATOR = 0x07064B50,
};
enum { LOCAL_SIZE = 30, ENTRY_SIZE = 46, END_SIZE = 22, END_64_SIZE = 56, LOCATOR_SIZE = 20 };
enum { EXTRA_64 = 1, EXTRA_PADDING = 0x4246, VERSION_64 = 45, HAS_DESCRIPTOR = 8, ALIGNMENT = 64 };
enum { LARGEST_DIRECTORY = 1 << 26, LONGEST_COMMENT = 0xFFFF };

static uint64_t number_at(const uint8_t *bytes, size_t width)
{
    uint64_t number = 0;
    memcpy(&number, bytes, width);
    return number;
}

static int damaged(const yk_weight_file *file)
{
    return yk_fail(YOKE_EINVALID, "%s is truncated, or its zip directory is damaged; %s",
                   file->path, YK_GET_IT_AGAIN);
}

static int find_directory(const yk_weight_file *file, uint64_t *offset, uint64_t *size)
{
    int64_t length = YK_MIN(file->size, LOCATOR_SIZE + END_SIZE + LONGEST_COMMENT);
    YK_AUTO_FREE uint8_t *tail = yk_alloc(length, 1);
    if (!tail)
        return YOKE_ENOMEM;
    YK_TRY(yk_weight_file_bytes(file, file->size - length, length, tail));
    int64_t at = length - END_SIZE;
    while (at >= 0 && number_at(tail + at, 4) != END)
        at--;
    if (at < 0)
        return damaged(file);
    *size = number_at(tail + at + 12, 4);
    *offset = number_at(tail + at + 16, 4);
    if (at >= LOCATOR_SIZE && number_at(tail + at - LOCATOR_SIZE, 4) == END_64_LOCATOR) {
        uint8_t end[END_64_SIZE];
        YK_TRY(yk_weight_file_bytes(file, (int64_t)number_at(tail + at - 12, 8), sizeof end, end));
        *size = number_at(end + 40, 8);
        *offset = number_at(end + 48, 8);
    }
    return *size <= LARGEST_DIRECTORY ? YOKE_OK : damaged(file);
}

/* A field that is all ones has its value in the zip64 extra. */
static void widen(uint64_t fields[3], const uint8_t *extra, size_t size)
{
    for (size_t at = 0; at + 4 <= size; at += 4 + number_at(extra + at + 2, 2)) {
        size_t next = at + 4;
        for (int i = 0; i < 3 && number_at(extra + at, 2) == EXTRA_64; i++) {
            if (fields[i] == UINT32_MAX && next + 8 <= size) {
                fields[i] = number_at(extra + next, 8);
                next += 8;
            }
        }
    }
}

static int add_member(const yk_weight_file *file, const uint8_t *entry, json_t *members)
{
    size_t name_size = number_at(entry + 28, 2);
    uint64_t fields[3] = {number_at(entry + 24, 4), number_at(entry + 20, 4),
                          number_at(entry + 42, 4)};
    widen(fields, entry + ENTRY_SIZE + name_size, number_at(entry + 30, 2));
    if (number_at(entry + 10, 2) != 0)
        return yk_fail(YOKE_EUNSUPPORTED, "%s is compressed; use it as torch.save() wrote it",
                       file->path);
    uint8_t local[LOCAL_SIZE];
    YK_TRY(yk_weight_file_bytes(file, (int64_t)fields[2], sizeof local, local));
    uint64_t start = fields[2] + LOCAL_SIZE + number_at(local + 26, 2) + number_at(local + 28, 2);
    if (number_at(local, 4) != LOCAL_HEADER || fields[0] > (uint64_t)file->size ||
        start + fields[0] > (uint64_t)file->size)
        return damaged(file);
    const char *name = (const char *)entry + ENTRY_SIZE, *slash = memchr(name, '/', name_size);
    size_t skipped = slash ? (size_t)(slash - name) + 1 : 0;
    json_t *place = json_pack("[II]", (json_int_t)start, (json_int_t)fields[0]);
    if (json_object_setn_new_nocheck(members, name + skipped, name_size - skipped, place) != 0)
        return yk_fail(YOKE_ENOMEM, "out of memory");
    return YOKE_OK;
}

int yk_zip_list(const yk_weight_file *file, json_t *members)
{
    uint64_t offset = 0, size = 0;
    YK_TRY(find_directory(file, &offset, &size));
    YK_AUTO_FREE uint8_t *directory = yk_alloc(size + ENTRY_SIZE, 1);
    if (!directory)
        return YOKE_ENOMEM;
    YK_TRY(yk_weight_file_bytes(file, (int64_t)offset, (int64_t)size, directory));
    for (size_t at = 0, length; at < size; at += length) {
        const uint8_t *entry = directory + at;
        length = ENTRY_SIZE + number_at(entry + 28, 2) + number_at(entry + 30, 2) +
                 number_at(entry + 32, 2);
        if (number_at(entry, 4) != DIRECTORY_ENTRY || length > size - at)
            return damaged(file);
        YK_TRY(add_member(file, entry, members));
    }
    return YOKE_OK;
}

typedef struct {
    uint64_t value;
    size_t width;
} field;

#define APPEND(out, ...) \
    append_fields(out, (const field[]){__VA_ARGS__}, YK_COUNT(((const field[]){__VA_ARGS__})))

static int append_fields(yk_bytes *out, const field *fields, size_t count)
{
    for (size_t i = 0; i < count; i++)
        YK_TRY(yk_list_append(out, (const char *)&fields[i].value, fields[i].width));
    return YOKE_OK;
}

/* Records are put together after the directory's end. This writes and drops those from `start`. */
static int flush(yk_zip_writer *zip, size_t start)
{
    size_t size = zip->directory.count - start;
    zip->written += size;
    zip->directory.count = start;
    return yk_atomic_write(zip->file, zip->directory.items + start, size);
}

/* What both of a member's headers hold: version, flags, method, 1980-01-01, CRC and sizes. */
static int append_shared(yk_bytes *out, size_t name_size, size_t extra_size)
{
    return APPEND(out, {VERSION_64, 2}, {HAS_DESCRIPTOR, 2}, {0, 2}, {0x210000, 4}, {0, 4},
                  {UINT32_MAX, 4}, {UINT32_MAX, 4}, {name_size, 2}, {extra_size, 2});
}

int yk_zip_begin(yk_zip_writer *zip, const char *name, uint64_t size)
{
    static const char zeros[ALIGNMENT];
    yk_bytes *out = &zip->directory;
    size_t name_size = strlen(name);
    zip->crc_at = out->count + 16;
    zip->size = size;
    zip->members++;
    YK_TRY(APPEND(out, {DIRECTORY_ENTRY, 4}, {VERSION_64, 2}));
    YK_TRY(append_shared(out, name_size, 28));
    YK_TRY(APPEND(out, {0, 6}, {0, 4}, {UINT32_MAX, 4}));
    YK_TRY(yk_list_append(out, name, name_size));
    YK_TRY(APPEND(out, {EXTRA_64, 2}, {24, 2}, {size, 8}, {size, 8}, {zip->written, 8}));

    /* Aligned data can be mapped into memory. */
    size_t start = out->count, padding = -(zip->written + LOCAL_SIZE + name_size + 24) % ALIGNMENT;
    YK_TRY(APPEND(out, {LOCAL_HEADER, 4}));
    YK_TRY(append_shared(out, name_size, 24 + padding));
    YK_TRY(yk_list_append(out, name, name_size));
    YK_TRY(APPEND(out, {EXTRA_64, 2}, {16, 2}, {size, 8}, {size, 8}, {EXTRA_PADDING, 2},
                  {padding, 2}));
    YK_TRY(yk_list_append(out, zeros, padding));
    return flush(zip, start);
}

int yk_zip_end(yk_zip_writer *zip, uint32_t crc)
{
    size_t start = zip->directory.count;
    memcpy(zip->directory.items + zip->crc_at, &crc, sizeof crc);
    zip->written += zip->size;
    YK_TRY(APPEND(&zip->directory, {DESCRIPTOR, 4}, {crc, 4}, {zip->size, 8}, {zip->size, 8}));
    return flush(zip, start);
}

int yk_zip_finish(yk_zip_writer *zip)
{
    yk_bytes *out = &zip->directory;
    uint64_t size = out->count;
    YK_TRY(APPEND(out, {END_64, 4}, {END_64_SIZE - 12, 8}, {VERSION_64, 2}, {VERSION_64, 2}, {0, 8},
                  {zip->members, 8}, {zip->members, 8}, {size, 8}, {zip->written, 8}));
    YK_TRY(APPEND(out, {END_64_LOCATOR, 4}, {0, 4}, {zip->written + size, 8}, {1, 4}));
    YK_TRY(
        APPEND(out, {END, 4}, {0, 4}, {UINT32_MAX, 4}, {UINT32_MAX, 4}, {UINT32_MAX, 4}, {0, 2}));
    return flush(zip, 0);
}

#include "base/hash.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"

enum { READ_SIZE = 1 << 18 };

void yk_hash_start(yk_hash *hash)
{
    XXH3_INITSTATE(hash);
    XXH3_128bits_reset(hash);
}

void yk_hash_add(yk_hash *hash, const void *data, size_t size)
{
    XXH3_128bits_update(hash, data, size);
}

static void add_counted(yk_hash *hash, const char *text, uint64_t size)
{
    yk_hash_add(hash, &size, sizeof size);
    yk_hash_add(hash, text, text ? size : 0);
}

void yk_hash_add_text(yk_hash *hash, const char *text)
{
    add_counted(hash, text, text ? strlen(text) : UINT64_MAX);
}

/* The members' digests are summed, which needs no sorting. */
static void add_object(yk_hash *hash, json_t *object)
{
    uint64_t sums[2] = {0};
    const char *key;
    json_t *value;
    yk_hash member;
    json_object_foreach (object, key, value) {
        yk_hash_start(&member);
        yk_hash_add_text(&member, key);
        yk_hash_add_json(&member, value);
        XXH128_hash_t digest = XXH3_128bits_digest(&member);
        sums[0] += digest.low64;
        sums[1] += digest.high64;
    }
    yk_hash_add(hash, sums, sizeof sums);
}

void yk_hash_add_json(yk_hash *hash, const json_t *value)
{
    const double head[] = {!value || json_is_number(value) ? -1.0 - !value : json_typeof(value),
                           json_number_value(value) + (double)json_array_size(value)};
    yk_hash_add(hash, head, sizeof head);
    if (json_is_string(value))
        add_counted(hash, json_string_value(value), json_string_length(value));
    if (json_is_object(value))
        add_object(hash, (json_t *)value);
    for (size_t i = 0; i < json_array_size(value); i++)
        yk_hash_add_json(hash, json_array_get(value, i));
}

static yk_digest spell(XXH128_hash_t bits)
{
    yk_digest digest;
    snprintf(digest.text, sizeof digest.text, "%016llx%016llx", (unsigned long long)bits.high64,
             (unsigned long long)bits.low64);
    return digest;
}

yk_digest yk_hash_finish(const yk_hash *hash)
{
    return spell(XXH3_128bits_digest(hash));
}

yk_digest yk_digest_of(const void *data, size_t size)
{
    return spell(XXH3_128bits(data, size));
}

int yk_digest_of_file(const char *path, yk_digest *digest)
{
    YK_AUTO_FREE char *buffer = yk_alloc(READ_SIZE, 1);
    if (!buffer)
        return YOKE_ENOMEM;
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return yk_fail_errno("cannot open %s", path);
    yk_hash hash;
    ssize_t size;
    yk_hash_start(&hash);
    while ((size = read(file, buffer, READ_SIZE)) > 0)
        yk_hash_add(&hash, buffer, (size_t)size);
    int status = size < 0 ? yk_fail_errno("cannot read %s", path) : YOKE_OK;
    close(file);
    *digest = yk_hash_finish(&hash);
    return status;
}

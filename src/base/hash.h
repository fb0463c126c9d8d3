/* XXH3's 128 bits, which find damage and tell contents apart. They are no proof against forgery. */
#ifndef YK_BASE_HASH_H
#define YK_BASE_HASH_H

#define XXH_STATIC_LINKING_ONLY
#include <xxhash.h>

#include "base/json.h"

typedef struct {
    char text[33]; /* hexadecimal, as xxhsum -H2 prints it */
} yk_digest;

typedef XXH3_state_t yk_hash;

void yk_hash_start(yk_hash *hash);
void yk_hash_add(yk_hash *hash, const void *data, size_t size);

/* NULL is allowed in both, and differs from any value. An object's order does not matter. */
void yk_hash_add_text(yk_hash *hash, const char *text);
void yk_hash_add_json(yk_hash *hash, const json_t *value);

yk_digest yk_hash_finish(const yk_hash *hash);

yk_digest yk_digest_of(const void *data, size_t size);
int yk_digest_of_file(const char *path, yk_digest *digest);

#endif

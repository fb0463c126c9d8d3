/* A hash map from a pair of numbers to a number, for merges, characters and trie edges. */
#ifndef YK_TOKENIZER_MAP_H
#define YK_TOKENIZER_MAP_H

#include "base/memory.h"

typedef struct {
    uint64_t key; /* 0 in an empty slot */
    int32_t value;
} yk_map_slot;

/* All zeros is an empty map; release it with free(map.slots). */
typedef struct {
    yk_map_slot *slots;
    size_t count, capacity;
} yk_map;

/* Makes room for `count` entries in all. */
int yk_map_reserve(yk_map *map, size_t count);

/* Neither half of the key nor the value may be negative. Replaces an earlier value. */
int yk_map_set(yk_map *map, int32_t first, int32_t second, int32_t value);

static inline uint64_t yk_map_key(int32_t first, int32_t second)
{
    return ((uint64_t)first + 1) << 32 | (uint32_t)second;
}

static inline uint64_t yk_hash_mix(uint64_t x)
{
    x *= 0x9E3779B97F4A7C15ULL;
    x = (x ^ x >> 32) * 0x9E3779B97F4A7C15ULL;
    return x ^ x >> 32;
}

/* The slot that holds `key`, or the empty one where it belongs. */
static inline yk_map_slot *yk_map_probe(const yk_map *map, uint64_t key)
{
    size_t mask = map->capacity - 1, at = yk_hash_mix(key) & mask;
    while (map->slots[at].key && map->slots[at].key != key)
        at = (at + 1) & mask;
    return &map->slots[at];
}

/* The value, or -1. */
static inline int32_t yk_map_get(const yk_map *map, int32_t first, int32_t second)
{
    if (!map->count)
        return -1;
    const yk_map_slot *slot = yk_map_probe(map, yk_map_key(first, second));
    return slot->key ? slot->value : -1;
}

#endif

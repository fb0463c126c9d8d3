#include "tokenizer/map.h"

int yk_map_reserve(yk_map *map, size_t count)
{
    yk_map larger = {.count = map->count, .capacity = 64};
    while (larger.capacity <= 2 * YK_MAX(count, map->count))
        larger.capacity *= 2;
    if (!(larger.slots = yk_alloc(larger.capacity, sizeof *larger.slots)))
        return YOKE_ENOMEM;
    for (size_t i = 0; i < map->capacity; i++)
        if (map->slots[i].key)
            *yk_map_probe(&larger, map->slots[i].key) = map->slots[i];
    free(map->slots);
    *map = larger;
    return YOKE_OK;
}

int yk_map_set(yk_map *map, int32_t first, int32_t second, int32_t value)
{
    if (2 * map->count >= map->capacity)
        YK_TRY(yk_map_reserve(map, map->count));
    uint64_t key = yk_map_key(first, second);
    yk_map_slot *slot = yk_map_probe(map, key);
    map->count += !slot->key;
    *slot = (yk_map_slot){key, value};
    return YOKE_OK;
}

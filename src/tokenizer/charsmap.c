#include "tokenizer/charsmap.h"

int yk_charsmap_load(yk_charsmap *map, yk_text bytes)
{
    uint32_t trie_size = 0;
    if (bytes.size >= sizeof trie_size) {
        memcpy(&trie_size, bytes.data, sizeof trie_size);
        bytes = yk_text_slice(bytes, sizeof trie_size, bytes.size);
    }
    if (!trie_size || trie_size % sizeof *map->units || trie_size > bytes.size ||
        yk_text_validate(yk_text_slice(bytes, trie_size, bytes.size)))
        return yk_fail(YOKE_EINVALID, "\"precompiled_charsmap\" is damaged; get the file again");
    if (!(map->units = yk_alloc(bytes.size / sizeof *map->units + 1, sizeof *map->units)))
        return YOKE_ENOMEM;
    memcpy(map->units, bytes.data, bytes.size);
    map->unit_count = trie_size / sizeof *map->units;
    map->replacements = (yk_text){(const char *)map->units + trie_size, bytes.size - trie_size};
    return YOKE_OK;
}

static size_t offset_of(uint32_t unit)
{
    return (size_t)(unit >> 10) << ((unit & 1 << 9) >> 6);
}

static bool is_inside_character(yk_text text, size_t at)
{
    return at < text.size && (text.data[at] & 0xC0) == 0x80;
}

yk_text yk_charsmap_find(const yk_charsmap *map, yk_text key, yk_prefix_choice choice,
                         size_t *length)
{
    yk_text found = {0};
    size_t node = map->unit_count ? offset_of(map->units[0]) : 0;
    for (size_t at = 0; at < key.size && key.data[at]; at++) {
        const uint8_t byte = key.data[at];
        node ^= byte;
        if (node >= map->unit_count || (map->units[node] & 0x800000FF) != byte)
            break;
        const bool has_entry = map->units[node] >> 8 & 1;
        node ^= offset_of(map->units[node]);
        if (!has_entry || node >= map->unit_count)
            continue;
        const size_t start = map->units[node] & 0x7FFFFFFF;
        if (start >= map->replacements.size || is_inside_character(map->replacements, start) ||
            is_inside_character(key, at + 1))
            break; /* only in a damaged table */
        const char *text = map->replacements.data + start;
        found = (yk_text){text, strnlen(text, map->replacements.size - start)};
        *length = at + 1;
        if (choice == YK_SHORTEST_PREFIX)
            break;
    }
    return found;
}

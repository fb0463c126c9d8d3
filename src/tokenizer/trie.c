#include "tokenizer/trie.h"

int yk_trie_insert(yk_trie *trie, yk_text text, int32_t value)
{
    int32_t node = 0;
    if (!trie->values.count)
        YK_TRY(yk_list_push(&trie->values, -1));
    for (size_t at = 0; at < text.size; at++) {
        trie->starts[(uint8_t)text.data[at]] |= at == 0;
        int32_t child = yk_trie_step(trie, node, text.data[at]);
        if (child < 0) {
            child = (int32_t)trie->values.count;
            YK_TRY(yk_list_push(&trie->values, -1));
            YK_TRY(yk_map_set(&trie->edges, node, (uint8_t)text.data[at], child));
        }
        node = child;
    }
    trie->values.items[node] = value;
    return YOKE_OK;
}

void yk_trie_release(yk_trie *trie)
{
    free(trie->edges.slots);
    free(trie->values.items);
}

int32_t yk_trie_find(const yk_trie *trie, yk_text text)
{
    size_t end = 0;
    int32_t value = yk_trie_longest(trie, text, 0, &end);
    return end == text.size ? value : -1;
}

int32_t yk_trie_longest(const yk_trie *trie, yk_text text, size_t at, size_t *end)
{
    int32_t longest = -1;
    for (int32_t node = 0; at < text.size;) {
        if ((node = yk_trie_step(trie, node, text.data[at++])) < 0)
            break;
        if (trie->values.items[node] >= 0) {
            longest = trie->values.items[node];
            *end = at;
        }
    }
    return longest;
}

#include "tokenizer/merges.h"

enum { SPACE_SIZE = sizeof YK_VISIBLE_SPACE - 1 };

int yk_merges_add(yk_merges *self, int32_t left, int32_t right, int32_t product)
{
    YK_TRY(yk_map_set(&self->ranks, left, right, (int32_t)self->products.count));
    return yk_list_push(&self->products, product);
}

void yk_merges_release(yk_merges *self)
{
    free(self->ranks.slots);
    free(self->products.items);
}

/* A word's symbols as a linked list, and a tournament tree that finds the next pair to join. A
 * pair's key is its rank, then its place; leaf i of the tree is the pair that symbol i starts. */
typedef struct {
    int32_t *ids, *previous, *next, count;
    uint64_t *tree;
} merger;

#define NO_PAIR UINT64_MAX

static uint64_t pair_key(const yk_merges *self, const merger *m, int32_t left)
{
    int32_t right = m->next[left];
    int32_t rank = right < m->count ? yk_map_get(&self->ranks, m->ids[left], m->ids[right]) : -1;
    return rank < 0 ? NO_PAIR : (uint64_t)rank << 32 | (uint32_t)left;
}

static void set_pair(merger *m, int32_t left, uint64_t key)
{
    for (size_t node = (size_t)m->count + left; node && m->tree[node] != key; node /= 2) {
        m->tree[node] = key;
        key = YK_MIN(key, m->tree[node ^ 1]);
    }
}

static void join_pairs(const yk_merges *self, merger *m)
{
    size_t leaves = m->count;
    for (int32_t i = 0; i < m->count; i++) {
        m->previous[i] = i - 1;
        m->next[i] = i + 1;
        m->tree[leaves + i] = pair_key(self, m, i);
    }
    for (size_t node = leaves - 1; node; node--)
        m->tree[node] = YK_MIN(m->tree[2 * node], m->tree[2 * node + 1]);
    m->tree[0] = NO_PAIR;

    while (m->tree[1] != NO_PAIR) {
        int32_t left = (int32_t)(uint32_t)m->tree[1], right = m->next[left];
        m->ids[left] = self->products.items[m->tree[1] >> 32];
        if ((m->next[left] = m->next[right]) < m->count)
            m->previous[m->next[left]] = left;
        set_pair(m, right, NO_PAIR);
        if (left > 0)
            set_pair(m, m->previous[left], pair_key(self, m, m->previous[left]));
        set_pair(m, left, pair_key(self, m, left));
    }
}

int yk_merges_apply(const yk_merges *self, yk_word_tokens *out)
{
    size_t count = out->ids.count, kept = 0;
    if (count < 2)
        return YOKE_OK;

    YK_TRY(yk_list_reserve(&out->scratch, 2 * count * (sizeof(uint64_t) + sizeof(int32_t))));
    merger m = {.ids = out->ids.items, .count = (int32_t)count};
    m.tree = (uint64_t *)out->scratch.items;
    m.previous = (int32_t *)(m.tree + 2 * count);
    m.next = m.previous + count;
    join_pairs(self, &m);

    for (int32_t i = 0; i < m.count; i = m.next[i], kept++) {
        out->ids.items[kept] = m.ids[i];
        out->ends.items[kept] = out->ends.items[m.next[i] - 1];
    }
    out->ids.count = out->ends.count = kept;
    return YOKE_OK;
}

bool yk_starts_with_visible_space(yk_text text)
{
    return text.size >= SPACE_SIZE && !memcmp(text.data, YK_VISIBLE_SPACE, SPACE_SIZE);
}

size_t yk_merges_next_cut(const yk_merges *self, yk_text word, size_t start)
{
    for (size_t at = start + 1; self->cuts_at_spaces && at < word.size; at++)
        if (word.data[at] == YK_VISIBLE_SPACE[0] &&
            !self->joins_space[(uint8_t)word.data[at - 1]] &&
            yk_starts_with_visible_space(yk_text_slice(word, at, word.size)))
            return at;
    return word.size;
}

/* Byte-pair encoding: join neighbours, always the pair of lowest rank first, then the leftmost. */
#include "tokenizer/pipeline.h"

typedef struct {
    const yk_vocabulary *vocabulary;
    yk_map ranks;    /* left and right id to rank */
    yk_ids products; /* rank to the id that it makes */
    yk_text unknown; /* its data is NULL if unknown characters are dropped */
    bool fuse_unk, byte_fallback, ignore_merges;
} bpe;

static int refuse_unsupported(const json_t *spec)
{
    const char *setting = NULL;
    if (json_number_value(json_object_get(spec, "dropout")) > 0)
        setting = "dropout";
    else if (json_string_length(json_object_get(spec, "continuing_subword_prefix")))
        setting = "continuing_subword_prefix";
    else if (json_string_length(json_object_get(spec, "end_of_word_suffix")))
        setting = "end_of_word_suffix";
    return setting
               ? yk_fail(YOKE_EUNSUPPORTED, "BPE's \"%s\" is not supported; " YK_USE_IDS, setting)
               : YOKE_OK;
}

/* A merge is spelled "left right" or ["left", "right"]. */
static int parse_merge(const json_t *merge, yk_text parts[2])
{
    if (json_array_size(merge) == 2 && json_is_string(json_array_get(merge, 0)) &&
        json_is_string(json_array_get(merge, 1))) {
        parts[0] = yk_text_of_json(json_array_get(merge, 0));
        parts[1] = yk_text_of_json(json_array_get(merge, 1));
        return YOKE_OK;
    }
    yk_text line = yk_text_of_json(merge);
    const char *space = memchr(line.data, ' ', line.size);
    if (!space || space != memrchr(line.data, ' ', line.size))
        return yk_fail(YOKE_EINVALID, "expected two tokens");
    parts[0] = yk_text_slice(line, 0, space - line.data);
    parts[1] = yk_text_slice(line, parts[0].size + 1, line.size);
    return YOKE_OK;
}

static int add_merge(bpe *self, const json_t *merge, yk_bytes *joined)
{
    yk_text texts[3];
    YK_TRY(parse_merge(merge, texts));
    joined->count = 0;
    YK_TRY(yk_list_append(joined, texts[0].data, texts[0].size));
    YK_TRY(yk_list_append(joined, texts[1].data, texts[1].size));
    texts[2] = yk_text_of_bytes(joined);

    int32_t ids[3];
    for (size_t i = 0; i < YK_COUNT(ids); i++)
        if ((ids[i] = yk_vocabulary_find(self->vocabulary, texts[i])) < 0)
            return yk_fail(YOKE_EINVALID,
                           "\"%.*s\" is not in the vocabulary; take both from the same tokenizer",
                           YK_QUOTE(texts[i]));
    YK_TRY(yk_map_set(&self->ranks, ids[0], ids[1], (int32_t)self->products.count));
    return yk_list_push(&self->products, ids[2]);
}

static int load(void *state, json_t *spec, yoke_tokenizer *tokenizer)
{
    bpe *self = state;
    self->vocabulary = &tokenizer->vocabulary;
    if (yk_is_set(json_object_get(spec, "unk_token")))
        self->unknown = yk_text_of_json(json_object_get(spec, "unk_token"));
    YK_TRY(refuse_unsupported(spec));
    YK_TRY(yk_read_flag(spec, "fuse_unk", &self->fuse_unk));
    YK_TRY(yk_read_flag(spec, "byte_fallback", &self->byte_fallback));
    YK_TRY(yk_read_flag(spec, "ignore_merges", &self->ignore_merges));
    YK_TRY(yk_vocabulary_load(&tokenizer->vocabulary, json_object_get(spec, "vocab")));

    const json_t *merges = json_object_get(spec, "merges");
    if (!json_is_array(merges))
        return yk_fail(YOKE_EINVALID, "\"merges\" must be a list");
    yk_bytes joined = {0};
    int status = YOKE_OK;
    for (size_t i = 0; !status && i < json_array_size(merges); i++)
        if ((status = add_merge(self, json_array_get(merges, i), &joined)))
            yk_error_prefix("merge %zu", i + 1);
    free(joined.items);
    return status;
}

static void release(void *state)
{
    bpe *self = state;
    free(self->ranks.slots);
    free(self->products.items);
}

/* Appends one id for each character, or for each byte of one that the vocabulary lacks. */
static int append_characters(const bpe *self, yk_text word, yk_word_tokens *out)
{
    bool after_unknown = false;
    for (size_t at = 0, end = 0; at < word.size; at = end) {
        yk_text_next(word, &end);
        int32_t id = yk_vocabulary_find(self->vocabulary, yk_text_slice(word, at, end));
        bool spelled = false;
        if (id < 0 && self->byte_fallback)
            YK_TRY(yk_word_tokens_push_bytes(out, self->vocabulary, word, at, end, &spelled));
        bool unknown = id < 0 && !spelled, fused = unknown && self->fuse_unk && after_unknown;
        after_unknown = unknown && self->unknown.data;
        if (fused)
            out->ends.items[out->ends.count - 1] = (int32_t)end;
        else if (after_unknown)
            YK_TRY(yk_vocabulary_need_unknown(self->vocabulary, self->unknown, &id));
        if (id >= 0)
            YK_TRY(yk_word_tokens_push(out, id, end));
    }
    return YOKE_OK;
}

/* A word's symbols as a linked list, and a tournament tree that finds the next pair to join. A
 * pair's key is its rank, then its place; leaf i of the tree is the pair that symbol i starts. */
typedef struct {
    int32_t *ids, *previous, *next, count;
    uint64_t *tree;
} merger;

#define NO_PAIR UINT64_MAX

static uint64_t pair_key(const bpe *self, const merger *m, int32_t left)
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

static void join_pairs(const bpe *self, merger *m)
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

static int encode(const void *state, yk_text word, yk_word_tokens *out)
{
    const bpe *self = state;
    int32_t whole = self->ignore_merges ? yk_vocabulary_find(self->vocabulary, word) : -1;
    if (whole >= 0)
        return yk_word_tokens_push(out, whole, word.size);
    YK_TRY(append_characters(self, word, out));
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

const yk_stage_kind yk_bpe = {
    .type = "BPE",
    .state_size = sizeof(bpe),
    .load = load,
    .release = release,
    .encode = encode,
};

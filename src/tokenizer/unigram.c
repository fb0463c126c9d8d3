/* SentencePiece's unigram model: the cut whose tokens have the highest sum of scores. */
#include <math.h>

#include "tokenizer/pipeline.h"

/* An unknown character scores this much below the rarest token. */
#define UNKNOWN_PENALTY 10.0

typedef struct {
    const yk_vocabulary *vocabulary;
    yk_trie tokens;
    double *scores, unknown_score;
    int32_t unknown;
    bool byte_fallback;
} unigram;

static int load(void *state, json_t *spec, yoke_tokenizer *tokenizer)
{
    unigram *self = state;
    const json_t *entries = json_object_get(spec, "vocab"), *entry;
    self->vocabulary = &tokenizer->vocabulary;
    self->unknown = yk_token_id(json_object_get(spec, "unk_id"));
    YK_TRY(yk_read_flag(spec, "byte_fallback", &self->byte_fallback));
    YK_TRY(yk_vocabulary_load_scored(&tokenizer->vocabulary, entries));
    if (self->unknown >= self->vocabulary->id_limit)
        return yk_fail(YOKE_EINVALID, "\"unk_id\" is outside the vocabulary");
    if (!(self->scores = yk_alloc(json_array_size(entries), sizeof *self->scores)))
        return YOKE_ENOMEM;
    double lowest = INFINITY;
    size_t id;
    json_array_foreach (entries, id, entry) {
        self->scores[id] = json_number_value(json_array_get(entry, 1));
        lowest = fmin(lowest, self->scores[id]);
        YK_TRY(yk_trie_insert(&self->tokens, self->vocabulary->by_id[id], (int32_t)id));
    }
    self->unknown_score = lowest - UNKNOWN_PENALTY;
    return YOKE_OK;
}

static void release(void *state)
{
    unigram *self = state;
    yk_trie_release(&self->tokens);
    free(self->scores);
}

/* The best way to reach one byte of the word. */
typedef struct {
    double score;
    int32_t id;
    int32_t link; /* where its last token starts; once the path is turned, where the next ends */
} arrival;

static void offer(arrival *best, size_t start, size_t end, int32_t id, double score)
{
    score += best[start].score;
    if (best[end].link < 0 || score > best[end].score)
        best[end] = (arrival){score, id, (int32_t)start};
}

static void find_paths(const unigram *self, yk_text word, arrival *best)
{
    for (size_t at = 0; at <= word.size; at++)
        best[at] = (arrival){0, 0, -1};
    for (size_t start = 0, next = 0; start < word.size; start = next) {
        bool has_character = false;
        yk_text_next(word, &next);
        int32_t node = 0;
        for (size_t end = start; end < word.size;) {
            if ((node = yk_trie_step(&self->tokens, node, word.data[end++])) < 0)
                break;
            int32_t id = self->tokens.values.items[node];
            if (id >= 0)
                offer(best, start, end, id, self->scores[id]);
            has_character |= id >= 0 && end == next;
        }
        if (!has_character)
            offer(best, start, next, self->unknown, self->unknown_score);
    }
}

static int add_unknown(const unigram *self, yk_text word, size_t start, size_t end,
                       yk_word_tokens *out)
{
    int32_t whole = yk_vocabulary_find(self->vocabulary, yk_text_slice(word, start, end));
    bool spelled = false;
    if (self->unknown < 0)
        return yk_fail(YOKE_EINVALID, "the text has a character that the vocabulary in "
                                      "tokenizer.json lacks, and \"unk_id\" is not set");
    if (whole < 0 && self->byte_fallback)
        YK_TRY(yk_word_tokens_push_bytes(out, self->vocabulary, word, start, end, &spelled));
    return spelled ? YOKE_OK : yk_word_tokens_push(out, whole < 0 ? self->unknown : whole, end);
}

static int encode(const void *state, yk_text word, yk_word_tokens *out)
{
    const unigram *self = state;
    YK_TRY(yk_list_reserve(&out->scratch, (word.size + 1) * sizeof(arrival)));
    arrival *best = (arrival *)out->scratch.items;
    find_paths(self, word, best);
    for (int32_t at = (int32_t)word.size, following = -1; at >= 0;) {
        int32_t previous = best[at].link;
        best[at].link = following;
        following = at;
        at = previous;
    }
    for (int32_t start = 0, end; (end = best[start].link) >= 0; start = end) {
        if (best[end].id != self->unknown) {
            YK_TRY(yk_word_tokens_push(out, best[end].id, end));
            continue;
        }
        while (best[end].link >= 0 && best[best[end].link].id == self->unknown)
            end = best[end].link;
        YK_TRY(add_unknown(self, word, start, end, out));
    }
    return YOKE_OK;
}

const yk_stage_kind yk_unigram = {"Unigram", sizeof(unigram), load, release, .encode = encode};

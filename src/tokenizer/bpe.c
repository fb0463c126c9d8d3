/* The BPE model of tokenizer.json. */
#include "tokenizer/merges.h"
#include "tokenizer/pipeline.h"

typedef struct {
    const yk_vocabulary *vocabulary;
    yk_merges merges;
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

/* Whether a token may hold the unknown token or a byte's, whose text is not that of the word. */
static bool has_stand_in(const bpe *self, yk_text token)
{
    return memmem(token.data, token.size, "<0x", strlen("<0x")) ||
           (self->unknown.data &&
            memmem(token.data, token.size, self->unknown.data, self->unknown.size));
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
    if (texts[0].size && yk_starts_with_visible_space(texts[1])) {
        self->merges.joins_space[(uint8_t)texts[0].data[texts[0].size - 1]] = true;
        self->merges.cuts_at_spaces &= !has_stand_in(self, texts[0]);
    }
    return yk_merges_add(&self->merges, ids[0], ids[1], ids[2]);
}

/* Whether every character gives a token, so that those around a dropped one never meet. */
static bool keeps_every_character(const bpe *self)
{
    bool has_bytes = self->byte_fallback;
    for (int byte = 0; has_bytes && byte < 256; byte++)
        has_bytes = yk_vocabulary_find_byte(self->vocabulary, (uint8_t)byte) >= 0;
    return has_bytes || self->unknown.data;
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
    self->merges.cuts_at_spaces =
        !self->ignore_merges && keeps_every_character(self) &&
        yk_vocabulary_find(self->vocabulary, yk_text_of(YK_VISIBLE_SPACE)) >= 0;
    YK_TRY(yk_map_reserve(&self->merges.ranks, json_array_size(merges)));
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
    yk_merges_release(&((bpe *)state)->merges);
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

static int encode(const void *state, yk_text word, yk_word_tokens *out)
{
    const bpe *self = state;
    int32_t whole = self->ignore_merges ? yk_vocabulary_find(self->vocabulary, word) : -1;
    if (whole >= 0)
        return yk_word_tokens_push(out, whole, word.size);
    YK_TRY(append_characters(self, word, out));
    return yk_merges_apply(&self->merges, out);
}

static size_t next_cut(const void *state, yk_text word, size_t start)
{
    return yk_merges_next_cut(&((const bpe *)state)->merges, word, start);
}

const yk_stage_kind yk_bpe = {
    .type = "BPE",
    .state_size = sizeof(bpe),
    .load = load,
    .release = release,
    .encode = encode,
    .next_cut = next_cut,
};

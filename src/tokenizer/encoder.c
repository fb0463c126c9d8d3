/* One text through the pipeline, on one thread. */
#include "tokenizer/pipeline.h"

/* Sized to a cache line. Longer words are rare, and go to the model every time. */
struct yk_cached_word {
    uint8_t size, count;
    char text[30];
    int32_t ids[8];
};

enum { MAX_CACHED_WORDS = 1 << 16, BYTES_PER_CACHED_WORD = 16 };

int yk_encoder_new(yk_encoder **out, const yoke_tokenizer *tokenizer, size_t bytes)
{
    size_t words = 1;
    while (words < MAX_CACHED_WORDS && words * BYTES_PER_CACHED_WORD < bytes)
        words *= 2;
    yk_encoder *encoder = *out = yk_alloc(1, sizeof **out);
    if (!encoder)
        return YOKE_ENOMEM;
    encoder->tokenizer = tokenizer;
    encoder->match = pcre2_match_data_create(1, NULL);
    encoder->cache = yk_alloc(words, sizeof(yk_cached_word));
    encoder->cache_size = words;
    return encoder->match && encoder->cache ? YOKE_OK : yk_fail(YOKE_ENOMEM, "out of memory");
}

void yk_encoder_free(yk_encoder *encoder)
{
    if (!encoder)
        return;
    for (size_t side = 0; side < 2; side++) {
        yk_rewrite_release(&encoder->normalized[side]);
        free(encoder->sides[side].items);
        for (size_t place = 0; place < YK_MAX_STAGES; place++)
            yk_rewrite_release(&encoder->stage_scratch[place][side]);
    }
    free(encoder->word.ids.items);
    free(encoder->word.ends.items);
    free(encoder->word.scratch.items);
    free(encoder->origins.items);
    free(encoder->cache);
    pcre2_match_data_free(encoder->match);
    free(encoder);
}

static int run_model(yk_encoder *encoder, const yk_stage *model, yk_text word)
{
    if (word.size >= INT32_MAX)
        return yk_fail(YOKE_EINVALID, "a word of a gigabyte or more is too long; break it up");
    encoder->word.ids.count = encoder->word.ends.count = 0;
    return model->kind->encode(model->state, word, &encoder->word);
}

/* `ends` is read only if the word has origins. */
static int put_tokens(yk_encoder *encoder, yk_piece word, const int32_t *ids, const int32_t *ends,
                      size_t count)
{
    if (!encoder->tokens)
        return yk_list_append(encoder->ids, ids, count);
    for (size_t i = 0; i < count; i++) {
        yk_origin at = {0};
        if (word.origins)
            at = yk_piece_origin(word, i ? ends[i - 1] : 0, ends[i]);
        YK_TRY(yk_list_push(
            encoder->tokens,
            (yoke_token){.id = ids[i], .word = encoder->words, .start = at.start, .end = at.end}));
    }
    return YOKE_OK;
}

int yk_encoder_emit_token(yk_encoder *encoder, yk_piece piece, int32_t id)
{
    const int32_t size = (int32_t)piece.text.size;
    YK_TRY(put_tokens(encoder, piece, &id, &size, 1));
    encoder->words++;
    return YOKE_OK;
}

static int encode_part(yk_encoder *encoder, const yk_stage *model, yk_piece piece)
{
    yk_text word = piece.text;
    yk_cached_word *entry = NULL;
    const bool is_first_model = model == encoder->tokenizer->steps[YK_MODEL].items;
    if (word.size <= sizeof entry->text && !piece.origins && is_first_model) {
        entry = &encoder->cache[yk_text_hash(word) & (encoder->cache_size - 1)];
        if (yk_text_equal(word, (yk_text){entry->text, entry->size}))
            return put_tokens(encoder, piece, entry->ids, NULL, entry->count);
    }
    YK_TRY(run_model(encoder, model, word));
    const yk_ids *ids = &encoder->word.ids;
    if (entry && ids->count && ids->count <= YK_COUNT(entry->ids)) {
        entry->size = (uint8_t)word.size;
        entry->count = (uint8_t)ids->count;
        memcpy(entry->text, word.data, word.size);
        memcpy(entry->ids, ids->items, ids->count * sizeof *entry->ids);
    }
    return put_tokens(encoder, piece, ids->items, encoder->word.ends.items, ids->count);
}

static int encode_word(yk_encoder *encoder, yk_piece word)
{
    const yk_stage *model = yk_tokenizer_model(encoder->tokenizer, encoder->is_target);
    for (size_t at = 0, end = word.text.size; at < word.text.size; at = end) {
        if (model->kind->next_cut)
            end = model->kind->next_cut(model->state, word.text, at);
        YK_TRY(encode_part(encoder, model, yk_piece_slice(word, at, end)));
    }
    encoder->words++;
    return YOKE_OK;
}

int yk_encoder_emit(yk_encoder *encoder, size_t place, yk_piece piece)
{
    const yk_stages *stages = &encoder->tokenizer->steps[YK_PRE_TOKENIZER];
    if (!piece.text.size)
        return YOKE_OK;
    if (place == stages->count)
        return encode_word(encoder, piece);
    return stages->items[place].kind->split(stages->items[place].state, encoder, place, piece);
}

int yk_normalize(const yoke_tokenizer *tokenizer, yk_rewrite buffers[2], yk_piece *piece)
{
    const yk_stages *stages = &tokenizer->steps[YK_NORMALIZER];
    for (size_t i = 0; i < stages->count; i++) {
        yk_rewrite *out = &buffers[i % 2];
        yk_rewrite_clear(out);
        YK_TRY(stages->items[i].kind->normalize(stages->items[i].state, *piece, out));
        *piece = yk_rewrite_result(out, *piece);
    }
    return YOKE_OK;
}

/* Runs on the raw text, and again on each part of it once that is normalized. */
static int encode_around_added_tokens(yk_encoder *encoder, yk_piece piece, bool normalized)
{
    const yoke_tokenizer *tokenizer = encoder->tokenizer;
    yk_added_scan scan = {.text = piece.text, .normalized = normalized};
    for (;;) {
        yk_text before;
        int32_t id;
        YK_TRY(yk_added_tokens_next(&tokenizer->added, &scan, encoder->match, &before, &id));
        size_t start = (size_t)(before.data - piece.text.data), end = start + before.size;
        yk_piece part = yk_piece_slice(piece, start, end);
        if (normalized) {
            YK_TRY(yk_encoder_emit(encoder, 0, part));
        } else if (before.size) {
            YK_TRY(yk_normalize(tokenizer, encoder->normalized, &part));
            YK_TRY(encode_around_added_tokens(encoder, part, true));
        }
        if (id < 0)
            return YOKE_OK;
        YK_TRY(yk_encoder_emit_token(encoder, yk_piece_slice(piece, end, scan.consumed), id));
    }
}

static int first_piece(yk_text text, yk_piece *piece)
{
    *piece = (yk_piece){.text = {text.size ? text.data : "", text.size}, .is_first = true};
    return yk_text_validate(piece->text);
}

int yk_encoder_run(yk_encoder *encoder, yk_text text, bool add_special_tokens, yk_ids *ids)
{
    const yk_template *template = &encoder->tokenizer->templates[0];
    yk_piece piece;
    YK_TRY(first_piece(text, &piece));
    encoder->ids = ids;
    encoder->tokens = NULL;
    for (size_t i = 0; i < template->count; i++) {
        if (template->items[i].id < 0)
            YK_TRY(encode_around_added_tokens(encoder, piece, false));
        else if (add_special_tokens)
            YK_TRY(yk_list_push(ids, template->items[i].id));
    }
    return YOKE_OK;
}

static int mark_origins(yk_encoder *encoder, yk_piece *piece)
{
    if (piece->text.size >= INT32_MAX)
        return yk_fail(YOKE_EINVALID, "a text of two gigabytes or more is too long; break it up");
    YK_TRY(yk_list_reserve(&encoder->origins, piece->text.size + 1));
    for (size_t start = 0, end = 0; start < piece->text.size; start = end) {
        yk_text_next(piece->text, &end);
        for (size_t at = start; at < end; at++)
            encoder->origins.items[at] = (yk_origin){(uint32_t)start, (uint32_t)end};
    }
    piece->origins = encoder->origins.items;
    return YOKE_OK;
}

int yk_encoder_run_tokens(yk_encoder *encoder, yk_text text, bool with_offsets, yk_tokens *tokens)
{
    yk_piece piece;
    YK_TRY(first_piece(text, &piece));
    if (with_offsets)
        YK_TRY(mark_origins(encoder, &piece));
    encoder->tokens = tokens;
    encoder->words = 0;
    return encode_around_added_tokens(encoder, piece, false);
}

int yk_word_tokens_push(yk_word_tokens *out, int32_t id, size_t end)
{
    YK_TRY(yk_list_push(&out->ids, id));
    return yk_list_push(&out->ends, (int32_t)end);
}

int yk_word_tokens_push_bytes(yk_word_tokens *out, const yk_vocabulary *vocabulary, yk_text word,
                              size_t start, size_t end, bool *spelled)
{
    size_t before = out->ids.count;
    *spelled = true;
    for (size_t at = start; at < end && *spelled; at++) {
        int32_t id = yk_vocabulary_find_byte(vocabulary, (uint8_t)word.data[at]);
        *spelled = id >= 0;
        YK_TRY(yk_word_tokens_push(out, id, at + 1));
    }
    if (!*spelled)
        out->ids.count = out->ends.count = before;
    return YOKE_OK;
}

/* The stages of Marian's and M2M100's tokenizers. SentencePiece normalizes each stretch between
 * two added tokens as a text of its own, so here that is the pre-tokenizer's work. */
#include "tokenizer/translation.h"

#include "tokenizer/pipeline.h"
#include "tokenizer/segmenter.h"
#include "tokenizer/special_tokens.h"

typedef struct {
    yk_segmenter segmenter;
    yk_vocabulary own_vocabulary; /* only of a target that has one */
    const yk_vocabulary *vocabulary;
    yk_text unknown_text;
    int32_t unknown;
    int32_t *ids; /* each piece's id in the vocabulary */
} model;

static const model *model_of(const yoke_tokenizer *tokenizer, bool for_targets)
{
    return yk_tokenizer_model(tokenizer, for_targets)->state;
}

static int32_t id_of(const model *self, yk_text text)
{
    const int32_t id = yk_vocabulary_find(self->vocabulary, text);
    return id < 0 ? self->unknown : id;
}

/* Gives each byte of an unknown piece a token, and every other piece its id. */
static int spell_unknown_pieces(const model *self, yk_text text, yk_word_tokens *out)
{
    const size_t count = out->ids.count;
    for (size_t i = 0, at = 0; i < count; i++) {
        const size_t end = (size_t)out->ends.items[i];
        const int32_t piece = out->ids.items[i];
        if (piece != self->segmenter.unknown)
            YK_TRY(yk_word_tokens_push(out, self->ids[piece], end));
        for (; piece == self->segmenter.unknown && at < end; at++) {
            const int32_t id = yk_vocabulary_find_byte(self->vocabulary, (uint8_t)text.data[at]);
            YK_TRY(yk_word_tokens_push(out, id < 0 ? self->unknown : id, at + 1));
        }
        at = end;
    }
    out->ids.count = out->ends.count = out->ids.count - count;
    memmove(out->ids.items, out->ids.items + count, out->ids.count * sizeof(int32_t));
    memmove(out->ends.items, out->ends.items + count, out->ends.count * sizeof(int32_t));
    return YOKE_OK;
}

static int encode(const void *state, yk_text text, yk_word_tokens *out)
{
    const model *self = state;
    YK_TRY(yk_segmenter_cut(&self->segmenter, text, out));
    if (self->segmenter.file.byte_fallback)
        return spell_unknown_pieces(self, text, out);
    /* The vocabulary may have what this model lacks, since it serves the other language too. */
    for (size_t i = 0, at = 0; i < out->ids.count; at = (size_t)out->ends.items[i++]) {
        const int32_t piece = out->ids.items[i];
        out->ids.items[i] = piece == self->segmenter.unknown
                                ? id_of(self, yk_text_slice(text, at, (size_t)out->ends.items[i]))
                                : self->ids[piece];
    }
    return YOKE_OK;
}

static size_t next_cut(const void *state, yk_text text, size_t start)
{
    return yk_merges_next_cut(&((const model *)state)->segmenter.merges, text, start);
}

static void release_model(void *state)
{
    model *self = state;
    yk_segmenter_release(&self->segmenter);
    yk_vocabulary_release(&self->own_vocabulary);
    free(self->ids);
}

static const yk_stage_kind model_kind = {
    .state_size = sizeof(model), .release = release_model, .encode = encode, .next_cut = next_cut};

static int blame(const char *file_name, int status)
{
    if (status)
        yk_error_prefix("%s", file_name);
    return status;
}

static int load_vocabulary(yk_vocabulary *vocabulary, json_t *ids, yk_text unknown)
{
    YK_TRY(yk_vocabulary_load(vocabulary, ids));
    return yk_vocabulary_find(vocabulary, unknown) >= 0
               ? YOKE_OK
               : yk_fail(YOKE_EINVALID, "the unk_token \"%.*s\" is missing; add it",
                         YK_QUOTE(unknown));
}

/* `own_ids` is NULL for a model that uses the tokenizer's vocabulary. */
static int add_model(yoke_tokenizer *tokenizer, const char *file_name, yk_text unknown,
                     json_t *own_ids)
{
    void *state;
    YK_TRY(yk_stages_add(tokenizer, YK_MODEL, &model_kind, &state));
    model *self = state;
    const yk_text file = yk_text_of_json(json_object_get(tokenizer->files.originals, file_name));
    YK_TRY(blame(file_name, yk_segmenter_load(&self->segmenter, file)));
    if (own_ids)
        YK_TRY(
            blame("target_vocab.json", load_vocabulary(&self->own_vocabulary, own_ids, unknown)));
    self->vocabulary = own_ids ? &self->own_vocabulary : &tokenizer->vocabulary;
    self->unknown_text = unknown;
    self->unknown = yk_vocabulary_find(self->vocabulary, unknown);

    const yk_sentencepiece *read = &self->segmenter.file;
    if (!(self->ids = yk_alloc(read->pieces.count, sizeof *self->ids)))
        return YOKE_ENOMEM;
    for (size_t i = 0; i < read->pieces.count; i++)
        self->ids[i] = id_of(self, read->pieces.items[i].text);
    return YOKE_OK;
}

static bool is_marian(const yoke_tokenizer *tokenizer)
{
    return tokenizer->class->older_form == YK_MARIAN_FILES;
}

int yk_translation_load_models(yoke_tokenizer *tokenizer)
{
    const json_t *spec = json_object_get(tokenizer->files.spec, "model");
    const yk_text unknown = yk_read_text(spec, "unk_token", "");
    YK_TRY(blame("vocab.json",
                 load_vocabulary(&tokenizer->vocabulary, json_object_get(spec, "vocab"), unknown)));
    if (!is_marian(tokenizer))
        return add_model(tokenizer, "sentencepiece.bpe.model", unknown, NULL);
    YK_TRY(add_model(tokenizer, "source.spm", unknown, NULL));
    return add_model(tokenizer, "target.spm", unknown, json_object_get(spec, "target_vocab"));
}

yk_text yk_translation_token(const yoke_tokenizer *tokenizer, int32_t id, bool is_target)
{
    const model *side = model_of(tokenizer, is_target);
    const yk_text text = yk_vocabulary_text(side->vocabulary, id);
    return text.data || id < 0 ? text : side->unknown_text;
}

/* The size of the code, such as ">>fr<<", that starts a text; or 0. */
static size_t language_code_size(yk_text text)
{
    const bool opens = text.size >= 2 && !memcmp(text.data, ">>", 2);
    const char *close = opens ? memmem(text.data, text.size, "<<", 2) : NULL;
    return close ? (size_t)(close - text.data) + 2 : 0;
}

static int normalize(const void *state, yk_encoder *encoder, size_t place, yk_piece piece)
{
    (void)state;
    const model *self = model_of(encoder->tokenizer, encoder->is_target);
    const size_t code_size = is_marian(encoder->tokenizer) ? language_code_size(piece.text) : 0;
    if (code_size) {
        const yk_piece code = yk_piece_slice(piece, 0, code_size);
        YK_TRY(yk_encoder_emit_token(encoder, code, id_of(self, code.text)));
        piece = yk_piece_slice(piece, code_size, piece.text.size);
    }
    yk_rewrite *normalized = &encoder->stage_scratch[place][0];
    YK_TRY(yk_segmenter_normalize(&self->segmenter, piece, normalized));
    return yk_encoder_emit(encoder, place + 1, yk_rewrite_result(normalized, piece));
}

static const yk_stage_kind normalizer_kind = {.split = normalize};

typedef struct {
    const yk_segmenter *segmenter;
    json_t *special; /* as keys, the tokens that SentencePiece does not see */
    bool is_marian;
} decoder;

/* As Python's strip(), whose white space includes four separators. */
static void strip(yk_bytes *bytes)
{
    const yk_text text = yk_text_of_bytes(bytes);
    size_t start = text.size, end = 0;
    for (size_t at = 0, next = 0; at < text.size; at = next) {
        const int32_t code = yk_text_next(text, &next);
        if (!yk_is_space(code) && (code < 0x1C || code > 0x1F)) {
            start = YK_MIN(start, at);
            end = next;
        }
    }
    bytes->count = end ? end - start : 0;
    if (bytes->count)
        memmove(bytes->items, bytes->items + start, bytes->count);
}

static int decode(const void *state, const yk_token_texts *tokens, yk_token_texts *out)
{
    const decoder *self = state;
    size_t first = 0;
    for (size_t i = 0; i < tokens->ends.count; i++) {
        const yk_text token = yk_token_texts_get(tokens, i);
        if (!json_object_getn(self->special, token.data, token.size))
            continue;
        YK_TRY(yk_segmenter_decode(self->segmenter, tokens, first, i, &out->bytes));
        YK_TRY(yk_list_append(&out->bytes, token.data, token.size));
        if (self->is_marian)
            YK_TRY(yk_list_push(&out->bytes, ' '));
        first = i + 1;
    }
    YK_TRY(yk_segmenter_decode(self->segmenter, tokens, first, tokens->ends.count, &out->bytes));
    if (self->is_marian)
        yk_restore_spaces(&out->bytes, 0);
    strip(&out->bytes);
    return yk_list_push(&out->ends, out->bytes.count);
}

static void release_decoder(void *state)
{
    json_decref(((decoder *)state)->special);
}

static const yk_stage_kind decoder_kind = {
    .state_size = sizeof(decoder), .release = release_decoder, .decode = decode};

/* In these classes a token is special if it has a role or is in the config's list, whatever its
 * flag. So those that were added as special join that list. */
static int gather_special(yk_tokenizer_files *files, const json_t *roles, json_t *special)
{
    size_t i;
    json_t *token;
    json_array_foreach (files->new_tokens, i, token)
        if (json_is_true(json_object_get(token, "special")))
            YK_TRY(yk_add_extra_token(files, json_string_value(yk_token_content(token))));
    const json_t *listed = json_object_get(files->config, YK_ADDITIONAL_TOKENS);
    json_array_foreach (listed, i, token)
        YK_TRY(yk_json_put(special, json_string_value(token), json_true()));
    const char *role;
    json_object_foreach ((json_t *)roles, role, token)
        if (strcmp(role, "src_lang") != 0)
            YK_TRY(yk_json_put(special, yk_token_in_role(files, role, ""), json_true()));
    return YOKE_OK;
}

int yk_translation_finish(yoke_tokenizer *tokenizer)
{
    void *state;
    YK_TRY(yk_stages_add(tokenizer, YK_PRE_TOKENIZER, &normalizer_kind, &state));
    YK_TRY(yk_stages_add(tokenizer, YK_DECODER, &decoder_kind, &state));
    decoder *self = state;
    const bool has_two_vocabularies = model_of(tokenizer, true)->own_vocabulary.count > 0;
    *self = (decoder){.segmenter = &model_of(tokenizer, has_two_vocabularies)->segmenter,
                      .special = json_object(),
                      .is_marian = is_marian(tokenizer)};
    YK_TRY(gather_special(&tokenizer->files, tokenizer->roles, self->special));

    yk_added_tokens *added = &tokenizer->added;
    added->split_others = added->split_special;
    for (size_t i = 0; i < added->tokens.count; i++) {
        const yk_text text = yk_text_of_bytes(&added->tokens.items[i].text);
        added->tokens.items[i].skippable = json_object_getn(self->special, text.data, text.size);
    }
    return YOKE_OK;
}

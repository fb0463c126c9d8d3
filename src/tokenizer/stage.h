/* The stages of tokenizer.json. A new kind is one yk_stage_kind and a line in stage.c's tables. */
#ifndef YK_TOKENIZER_STAGE_H
#define YK_TOKENIZER_STAGE_H

#include "tokenizer/piece.h"
#include "tokenizer/vocabulary.h"

/* U+2581, with which SentencePiece writes a space. */
#define YK_VISIBLE_SPACE "\xE2\x96\x81"

typedef enum {
    YK_NORMALIZER,
    YK_PRE_TOKENIZER,
    YK_MODEL,
    YK_POST_PROCESSOR,
    YK_DECODER,
    YK_STEP_COUNT
} yk_step;

/* The most stages that one step may have. */
enum { YK_MAX_STAGES = 32 };

/* What a model makes of one word. */
typedef struct {
    yk_ids ids, ends; /* each token, and the byte of the word that it ends at */
    yk_bytes scratch;
} yk_word_tokens;

int yk_word_tokens_push(yk_word_tokens *out, int32_t id, size_t end);

/* Spells word[start, end) in tokens such as <0x0A>, if the vocabulary has them all. */
int yk_word_tokens_push_bytes(yk_word_tokens *out, const yk_vocabulary *vocabulary, yk_text word,
                              size_t start, size_t end, bool *spelled);

/* What decoders work on: tokens that lie end to end in `bytes`. */
typedef struct {
    yk_bytes bytes;
    YK_LIST(size_t) ends;
} yk_token_texts;

typedef struct {
    const char *type;

    /* `load` fills a zeroed state of `state_size` bytes, and may borrow from `spec`. A model also
     * fills the tokenizer's vocabulary, and a post-processor only its template. `release` runs
     * after a failed load too. Either may be NULL. */
    size_t state_size;
    int (*load)(void *state, json_t *spec, yoke_tokenizer *tokenizer);
    void (*release)(void *state);

    /* The one that suits the step is set. Each gets valid UTF-8 and appends to its output. */
    union {
        int (*normalize)(const void *state, yk_piece from, yk_rewrite *out);

        /* Hands each piece to yk_encoder_emit() with `place` + 1. */
        int (*split)(const void *state, yk_encoder *encoder, size_t place, yk_piece piece);

        /* The ids must depend on the word alone, since they are cached. */
        int (*encode)(const void *state, yk_text word, yk_word_tokens *out);

        int (*decode)(const void *state, const yk_token_texts *tokens, yk_token_texts *out);
    };

    /* A model may have this too: the first byte after `start` that no token can span, or the word's
     * end. Where a whole line is one word, the parts between such cuts can then be cached. */
    size_t (*next_cut)(const void *state, yk_text word, size_t start);
} yk_stage_kind;

typedef struct {
    const yk_stage_kind *kind;
    void *state;
} yk_stage;

typedef struct {
    yk_stage items[YK_MAX_STAGES];
    size_t count;
} yk_stages;

extern const yk_stage_kind yk_nfc, yk_nfd, yk_nfkc, yk_nfkd, yk_bert_normalizer, yk_precompiled,
    yk_lowercase, yk_replace, yk_prepend, yk_strip;
extern const yk_stage_kind yk_byte_level_pre_tokenizer, yk_bert_pre_tokenizer, yk_metaspace,
    yk_split, yk_digits, yk_punctuation, yk_whitespace, yk_whitespace_split;
extern const yk_stage_kind yk_bpe, yk_wordpiece, yk_unigram;
extern const yk_stage_kind yk_template_processing, yk_byte_level_processing, yk_bert_processing,
    yk_roberta_processing;
extern const yk_stage_kind yk_byte_level_decoder, yk_wordpiece_decoder, yk_metaspace_decoder,
    yk_replace_decoder, yk_byte_fallback, yk_fuse, yk_strip_decoder;

/* Loads one step from the tokenizer's spec, with every "Sequence" flattened. */
int yk_stages_load(yoke_tokenizer *tokenizer, yk_step step);
void yk_stages_release(yk_stages *stages);

/* Appends a stage with a zeroed state and does not load it, for a kind that is a chain of others.
 */
int yk_stages_add(yoke_tokenizer *tokenizer, yk_step step, const yk_stage_kind *kind, void **state);

/* Fills the state of one of the four normal forms, by its name. */
void yk_choose_normal_form(void *state, const char *form);

/* A string, or `fallback` if the key holds none. */
yk_text yk_read_text(const json_t *object, const char *key, const char *fallback);

/* Reads a boolean, and leaves `*value` alone if it is missing or null. */
int yk_read_flag(const json_t *object, const char *key, bool *value);

/* The byte that a token such as <0x0A> stands for, or -1. */
int yk_byte_of_token(yk_text token);

/* Whether a value is there and is not null. */
static inline bool yk_is_set(const json_t *value)
{
    return value && !json_is_null(value);
}

#endif

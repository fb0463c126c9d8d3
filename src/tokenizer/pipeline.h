/* Encoding: added tokens, normalizer, normalized added tokens, pre-tokenizer, model, template.
 * Decoding: each id's text, then the decoder. */
#ifndef YK_TOKENIZER_PIPELINE_H
#define YK_TOKENIZER_PIPELINE_H

#include <stdatomic.h>

#include "tokenizer/added_tokens.h"
#include "tokenizer/files.h"
#include "tokenizer/stage.h"

/* These stand for a text's own ids in a template. */
enum { YK_FIRST_TEXT = -1, YK_SECOND_TEXT = -2 };

typedef struct {
    int32_t id, type;
} yk_template_item;
typedef YK_LIST(yk_template_item) yk_template;

struct yoke_tokenizer {
    yk_tokenizer_files files;
    const yk_tokenizer_class *class;
    yk_vocabulary vocabulary;
    yk_added_tokens added;
    yk_stages steps[YK_STEP_COUNT]; /* Marian has a second model, for targets */
    yk_template templates[2];       /* for one text, and for a pair */
    json_t *roles;                  /* "eos_token" and the like to ids */
    json_t *languages;              /* each code to its token's id; NULL if the class knows none */
    int32_t source_language, target_language; /* the ids of those that the config names, or -1 */
    int32_t size;
    bool clean_up_spaces, trims_offsets, truncates_left, needs_spaces;

    /* A derived tokenizer borrows the vocabulary and the model, which take most of a load's time
     * and memory, from the one that loaded them. That one lasts until all borrowers are freed. */
    yoke_tokenizer *lender;
    atomic_int borrowers;
};

/* Makes the rest from its files. `base` is the tokenizer that those were derived from, or NULL. */
int yk_tokenizer_build(yoke_tokenizer *tokenizer, const yoke_tokenizer *base);

static inline const yk_stage *yk_tokenizer_model(const yoke_tokenizer *tokenizer, bool for_targets)
{
    const yk_stages *models = &tokenizer->steps[YK_MODEL];
    return &models->items[for_targets ? models->count - 1 : 0];
}

/* Gives a tokenizer without a post-processor the templates that add nothing. */
int yk_complete_templates(yoke_tokenizer *tokenizer);

typedef struct yk_cached_word yk_cached_word;

struct yk_encoder {
    const yoke_tokenizer *tokenizer;
    yk_tokens *tokens; /* the output; or NULL, and then `ids` is */
    yk_ids *ids;
    int32_t words; /* in `tokens` so far */
    bool is_target;
    pcre2_match_data *match;
    YK_LIST(yk_origin) origins;
    yk_rewrite normalized[2];
    yk_rewrite stage_scratch[YK_MAX_STAGES][2]; /* for the pre-tokenizer at each place */
    yk_word_tokens word;
    yk_tokens sides[2]; /* of a pair, before they are cut and joined */
    yk_cached_word *cache;
    size_t cache_size;
};

/* Each checks that `text` is UTF-8 and appends to its output; the second adds no special tokens. */
int yk_encoder_run(yk_encoder *encoder, yk_text text, bool add_special_tokens, yk_ids *ids);
int yk_encoder_run_tokens(yk_encoder *encoder, yk_text text, bool with_offsets, yk_tokens *tokens);

/* Passes a piece to the pre-tokenizer at `place`, or to the model after the last one. */
int yk_encoder_emit(yk_encoder *encoder, size_t place, yk_piece piece);

/* Gives out one token for the whole of a piece, past the model. */
int yk_encoder_emit_token(yk_encoder *encoder, yk_piece piece, int32_t id);

/* Replaces `*piece` with its normal form, which may lie in `buffers`. */
int yk_normalize(const yoke_tokenizer *tokenizer, yk_rewrite buffers[2], yk_piece *piece);

/* Takes out the space before punctuation and English contractions, from byte `start` on. */
void yk_clean_up_spaces(yk_bytes *text, size_t start);

static inline yk_text yk_token_texts_get(const yk_token_texts *tokens, size_t i)
{
    return yk_text_slice(yk_text_of_bytes(&tokens->bytes), i ? tokens->ends.items[i - 1] : 0,
                         tokens->ends.items[i]);
}

#endif

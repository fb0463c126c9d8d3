/* How to generate: the model's generation_config.json, overruled by what the caller gives. */
#ifndef YK_GENERATE_SETTINGS_H
#define YK_GENERATE_SETTINGS_H

#include "weights/model.h"
#include "yoke/generate.h"

/* When a search over beams ends, once it has a finished text for each beam. */
typedef enum {
    YK_WHEN_NO_BEAM_LEADS,     /* early_stopping false */
    YK_AT_ONCE,                /* true */
    YK_WHEN_NO_BEAM_COULD_LEAD /* "never" */
} yk_early_stopping;

typedef struct {
    yk_ids ids;
    float bias;
} yk_biased_sequence;

typedef YK_LIST(yk_biased_sequence) yk_biased_sequences;

/* The members have the names and meanings of the file's keys. */
typedef struct {
    int64_t max_new_tokens, max_length; /* one of them is 0 */
    int64_t min_new_tokens, min_length; /* the first is -1 if the second holds */
    int64_t num_beams, no_repeat_ngram_size, encoder_no_repeat_ngram_size, top_k;
    double length_penalty, repetition_penalty, encoder_repetition_penalty;
    double temperature, top_p, min_p, typical_p, epsilon_cutoff, eta_cutoff;
    int64_t decay_start; /* this and the next are exponential_decay_length_penalty */
    double decay_factor;
    bool do_sample, renormalize_logits;
    yk_early_stopping early_stopping;
    int32_t bos_token_id, decoder_start_token_id; /* or -1 */
    yk_ids eos_token_id, forced_bos_token_id, forced_eos_token_id;
    yk_ids suppress_tokens, begin_suppress_tokens;
    yk_biased_sequences sequence_bias, bad_words_ids;

    const char *limit_source; /* what set the longest length, for messages */
    bool is_limit_given;      /* by the caller */
} yk_generation_settings;

/* Refuses settings that contradict each other, and those that yoke lacks. `call` may be NULL.
 * Release the settings even after a failure. */
int yk_generation_settings_read(yk_generation_settings *settings, const yoke_model *model,
                                const yoke_options *options, const yoke_generate_call *call);
void yk_generation_settings_release(yk_generation_settings *settings);

#endif

/* Turns logits into scores, as the logits processors of `transformers` do, in their order. */
#ifndef YK_GENERATE_SCORES_H
#define YK_GENERATE_SCORES_H

#include "generate/choose.h"

typedef struct {
    const int32_t *ids;
    size_t count;
} yk_prompt;

/* What all searches share. */
typedef struct {
    const yk_generation_settings *settings;
    yk_ids stop_ids;
    int32_t vocab_size;
    yk_candidate *candidates; /* room for the vocabulary */
    bool shows_scores;        /* a caller reads them after the choice */
} yk_search_rules;

/* Lengths of a whole text: at the start, before it may end by a stop id, and at which it ends
 * anyway. */
typedef struct {
    size_t given, shortest, longest;
} yk_lengths;

bool yk_is_stop_id(const yk_search_rules *rules, int32_t id);

/* The scores of the token after `text`: its logits, or with beams their log-softmax, after the
 * penalties and bans. `prompt` is the encoder's input, or the start of a decoder's text. */
int yk_score_tokens(const yk_search_rules *rules, yk_prompt prompt, const yk_ids *text,
                    yk_lengths lengths, const float *logits, float *scores);

/* Under sampling, lists the rules' candidates, and returns how many they are. With beams or
 * `shows_scores`, it also brings the scores to what the choice goes by. */
int32_t yk_finish_scores(const yk_search_rules *rules, float *scores);

#endif

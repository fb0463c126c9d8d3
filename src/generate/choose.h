/* Picks the next token from its logits, on the host. */
#ifndef YK_GENERATE_CHOOSE_H
#define YK_GENERATE_CHOOSE_H

#include "generate/settings.h"

typedef struct {
    float score;
    int32_t id;
} yk_candidate;

/* Copies the logits, or their log-softmax, into `candidates`, and applies the penalties for what
 * is in `text` already. False if a logit is not finite. */
bool yk_score_candidates(yk_candidate *candidates, const float *logits, int32_t count,
                         bool as_log_probabilities, const yk_ids *text,
                         const yk_generation_settings *settings);

/* Takes the best or, with do_sample, applies temperature, top-k, top-p and min-p in that order and
 * picks by `chance`, from [0, 1). Reorders the candidates. */
int32_t yk_choose_token(yk_candidate *candidates, int32_t count,
                        const yk_generation_settings *settings, double chance);

#endif

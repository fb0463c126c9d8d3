/* One row's prediction as JSON. docs/tasks.md lists the keys. */
#ifndef YK_PREDICT_DESCRIBE_H
#define YK_PREDICT_DESCRIBE_H

#include "data/dataset.h"

typedef struct {
    const yoke_config *config;
    const yoke_tokenizer *tokenizer; /* may be NULL */
    yk_row row;
    json_t *words;       /* the row's, or NULL */
    const float *logits; /* for each of its targets, `stride` apart; NULL if it has none */
    int64_t stride;
} yk_outcome;

/* Each adds keys to `out`. */
int yk_describe_logits(const yk_outcome *outcome, json_t *out);
int yk_describe_text(const yoke_tokenizer *tokenizer, const int32_t *ids, size_t count,
                     json_t *out);

/* The first of the largest. */
static inline int32_t yk_best_class(const float *logits, int32_t count)
{
    int32_t best = 0;
    for (int32_t i = 1; i < count; i++)
        best = logits[i] > logits[best] ? i : best;
    return best;
}

#endif

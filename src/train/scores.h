/* The metrics of one evaluation, besides its loss. docs/tasks.md defines them. */
#ifndef YK_TRAIN_SCORES_H
#define YK_TRAIN_SCORES_H

#include "data/dataset.h"
#include "metrics/metrics.h"
#include "runtime/executor.h"
#include "yoke/trainer.h"

enum { YK_MOST_METRICS = 4 };

/* Set the first two and zero the rest. */
typedef struct {
    const yoke_config *config;
    int32_t positive_class; /* of two, the one whose F1 is reported */
    int64_t count, right;   /* labels, or rows if each has several */
    yk_tally *by_class, pooled;
    yk_agreement agreement;
    double rouge, generated_tokens;
    YK_LIST(float) logits;
    yk_ids classes;
} yk_scores;

/* Adds the pass that a classifier's executor has just made. */
int yk_scores_add_micro_batch(yk_scores *scores, const yk_executor *executor,
                              const yk_tensor *logits);

/* Adds a generated text. It is compared with the file's target, or else with the row's labels. */
int yk_scores_add_text(yk_scores *scores, const yoke_tokenizer *tokenizer, const int32_t *ids,
                       size_t count, yk_row row);

/* Every rank calls it, and gets the scores of them all. */
int yk_scores_join(yk_scores *scores, yk_rank *rank);

/* Returns how many there are. */
size_t yk_scores_list(const yk_scores *scores, yoke_metric out[YK_MOST_METRICS]);

/* What a classifier's results say by name, as an object; NULL for any other model. */
int yk_scores_by_class(const yk_scores *scores, json_t **results);

void yk_scores_release(yk_scores *scores);

#endif

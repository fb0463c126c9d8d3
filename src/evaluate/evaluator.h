/* Scores a model on validation data: the loss, and the objective's metrics. The replicas share the
 * rows, and run them in the stepper's memory. */
#ifndef YK_EVALUATE_EVALUATOR_H
#define YK_EVALUATE_EVALUATOR_H

#include "objectives/scores.h"
#include "step/stepper.h"

typedef struct yk_evaluator yk_evaluator;

/* The arguments must outlive it. */
int yk_evaluator_new(yk_evaluator **out, const yoke_model *model, const yoke_options *options,
                     yk_collator *collator, yk_stepper *stepper);
void yk_evaluator_free(yk_evaluator *evaluator);

/* The evaluation in progress, or the last one. */
typedef struct {
    int64_t rows, rows_done;
    double loss; /* the mean over all labels */
    double seconds;
    yoke_metric metrics[YK_MOST_METRICS];
    size_t metric_count;
    json_t *by_class; /* further results of a classifier; or NULL */
} yk_evaluation;

const yk_evaluation *yk_evaluator_result(const yk_evaluator *evaluator);

/* Refuses options that would make an evaluation fail later. Without `has_data`, it checks only
 * those that a saved model remembers. `tokenizer` may be NULL. */
int yk_evaluator_check(yk_evaluator *evaluator, const yoke_tokenizer *tokenizer, bool has_data);

typedef struct {
    const yoke_dataset *data;
    yk_workload workload;            /* from yk_survey_dataset() */
    const yoke_tokenizer *tokenizer; /* may be NULL */

    /* Called at the start and after each micro-batch. A failure ends the evaluation. */
    int (*on_progress)(void *user);
    void *user;

    /* Once this is true on any rank, all abandon the evaluation. NULL if it cannot be. */
    const bool *should_stop;
} yk_evaluation_request;

/* An evaluation that `*is_abandoned` leaves the last one's results. */
int yk_evaluate(yk_evaluator *evaluator, const yk_evaluation_request *request, bool *is_abandoned);

/* The evaluator's keys in a checkpoint's record. */
int yk_evaluator_record(const yk_evaluator *evaluator, json_t *record);
int yk_evaluator_restore(yk_evaluator *evaluator, const json_t *record);

#endif

/* The best evaluation of a run: its checkpoint, early stopping, and ending with its weights. */
#ifndef YK_TRAIN_BEST_H
#define YK_TRAIN_BEST_H

#include "evaluate/evaluator.h"

typedef struct yk_best yk_best;

/* `options` must outlive it. */
int yk_best_new(yk_best **out, const yoke_options *options);
void yk_best_free(yk_best *best);

/* Refuses a --metric_for_best_model that the built-in evaluation will not give. */
int yk_check_best_metric(const yoke_config *config, const yoke_options *options);
double yk_best_metric_of(const yoke_options *options, const yk_evaluation *evaluation);

/* Counts an evaluation. Returns whether it is the best so far, in a run that seeks the best. */
bool yk_best_judge(yk_best *best, int64_t step, double metric);
bool yk_best_is_out_of_patience(const yk_best *best);

/* The step of the best evaluation, and of the best that has a checkpoint; or 0. */
int64_t yk_best_step(const yk_best *best);
int64_t yk_best_checkpoint_step(const yk_best *best);

/* Takes over `path`, where NULL is a failed allocation. */
int yk_best_set_checkpoint(yk_best *best, int64_t step, char *path);

/* Under --load_best_model_at_end, gives a model that has made `steps` the best weights. */
int yk_best_load(const yk_best *best, yoke_model *model, int64_t steps, bool *is_loaded);

/* For a resumed run whose earlier evaluations cannot be compared with its next. */
void yk_best_forget(yk_best *best);

int yk_best_record(const yk_best *best, json_t *record);
int yk_best_restore(yk_best *best, const json_t *record);
void yk_best_report(const yk_best *best, yoke_trainer_state *state);

/* --metric_for_best_model or its default, without "eval_". */
const char *yk_best_metric_name(const yoke_options *options);

#endif

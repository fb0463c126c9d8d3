/* What a run's result follows from. A checkpoint records it, so that a resumed run can tell what
 * has changed. Released checkpoints hold these keys, so none may change its name or meaning. */
#ifndef YK_CHECKPOINT_SETTINGS_H
#define YK_CHECKPOINT_SETTINGS_H

#include "data/dataset.h"
#include "optim/optimizer.h"

typedef struct {
    const yoke_model *model;
    const yoke_options *options;
    const yk_optimizer *optimizer;
    const yoke_dataset *train;      /* NULL if rows come a step at a time */
    const yoke_dataset *validation; /* NULL unless it picks the best model */
    int64_t rows_per_step, max_steps;
} yk_run_inputs;

/* Release `*settings` even on failure. */
int yk_settings_of_run(const yk_run_inputs *run, json_t **settings);

/* Gives a checkpoint's settings the defaults of the options that its release lacked. */
int yk_add_later_settings(json_t *recorded);

#endif

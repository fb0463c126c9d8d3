/* What the options say about a run's length, and when it logs, evaluates and saves. */
#ifndef YK_TRAIN_SCHEDULE_H
#define YK_TRAIN_SCHEDULE_H

#include "options/options.h"

typedef struct {
    int64_t rows_per_step, rows_per_epoch, steps_per_epoch, max_steps;
    int64_t logging_steps, eval_steps, save_steps;
} yk_schedule;

/* Refuses options that contradict each other, and warns of those that will have no effect. */
int yk_schedule_check(const yoke_options *options);

/* `ranks` is how many take a per-device batch. */
int64_t yk_rows_per_step(const yoke_options *options, int64_t ranks);

/* An epoch has `steps`, unless that is 0. */
int yk_schedule_for(yk_schedule *schedule, const yoke_options *options, int64_t ranks, size_t rows,
                    int64_t steps);

/* Trainer takes a number of steps below 1 as a share of the run. */
int64_t yk_in_steps(double value, int64_t max_steps);

/* Whether the loop writes checkpoints of its own accord. */
bool yk_saves_checkpoints(const yoke_options *options);

/* Whether it keeps track of the best evaluation. */
bool yk_seeks_best(const yoke_options *options);

#endif

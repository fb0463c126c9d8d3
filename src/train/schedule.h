/* What the options say about a run's length, and when it logs, evaluates and saves. */
#ifndef YK_TRAIN_SCHEDULE_H
#define YK_TRAIN_SCHEDULE_H

#include "data/epoch.h"

typedef struct {
    int64_t rows_per_step, rows_per_epoch, steps_per_epoch, max_steps;
    int64_t logging_steps, eval_steps, save_steps;
} yk_schedule;

/* Refuses options that contradict each other, and warns of those that will have no effect. */
int yk_schedule_check(const yoke_options *options);

/* `batch_ranks` is how many ranks take a per-device batch. An epoch has `steps` steps, or if that
 * is 0 as many as the options make of its rows. */
int yk_schedule_for(yk_schedule *schedule, const yoke_options *options, int64_t batch_ranks,
                    size_t rows, int64_t steps);

yoke_epoch_size yk_schedule_epoch(const yk_schedule *schedule);

/* Whether the loop writes checkpoints of its own accord. */
bool yk_saves_checkpoints(const yoke_options *options);

/* Whether the loop keeps track of the best evaluation. */
bool yk_seeks_best(const yoke_options *options);

#endif

/* Where the built-in loop's learning rate comes from: the caller, a schedule that follows the
 * evaluations, or a schedule that follows the steps. */
#ifndef YK_TRAIN_SCHEDULER_H
#define YK_TRAIN_SCHEDULER_H

#include "comm/rank.h"
#include "optim/learning_rate.h"
#include "step/stepper.h"

typedef struct {
    const yoke_options *options;
    yk_rate_settings settings;
    yoke_plateau *plateau; /* NULL unless the schedule follows a metric */
    bool is_given;         /* by the caller, in place of any schedule */
    yk_step_rate rate;     /* of the next step */
} yk_scheduler;

/* `options` must outlive it. Close it after a failure too. */
int yk_scheduler_open(yk_scheduler *scheduler, const yoke_options *options);
void yk_scheduler_close(yk_scheduler *scheduler);

int yk_scheduler_give_rate(yk_scheduler *scheduler, yk_step_rate rate);

/* Before the first step, and after each. A step that fp16 skipped is not counted. */
void yk_scheduler_follow_steps(yk_scheduler *scheduler, const yk_step_counts *counts,
                               int64_t max_steps);

/* After each evaluation that follows a step. Every rank calls it, and rank 0's metric counts. */
int yk_scheduler_follow_metric(yk_scheduler *scheduler, yk_rank *rank, double metric);

int yk_scheduler_record(const yk_scheduler *scheduler, json_t *record);

/* A record without the schedule's metrics, as of Trainer's checkpoints, leaves them to `log`. */
int yk_scheduler_restore(yk_scheduler *scheduler, const json_t *record, const json_t *log);

#endif

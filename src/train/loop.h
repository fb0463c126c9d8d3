/* One call of the built-in loop. prepare.c gets it ready, loop.c runs it, and dry_run.c describes
 * it without running it. */
#ifndef YK_TRAIN_LOOP_H
#define YK_TRAIN_LOOP_H

#include "checkpoint/resume.h"
#include "data/order.h"
#include "train/trainer.h"

/* Set the first three, and zero the rest. */
struct yk_loop {
    yoke_trainer *trainer;
    const yoke_dataset *train; /* NULL if the trainer has a feed */
    const yoke_dataset *validation;

    yk_workload workload, validation_workload;
    yk_order order;
    yk_resume resume;

    YK_LIST(size_t) rows;    /* this replica's, of the step in progress */
    YK_LIST(int64_t) places; /* of those in the step */

    bool is_interrupted; /* by yoke_trainer_stop() */
    bool is_in_evaluator;
};

/* Everything that can be known to fail does so here, before the first step. */
int yk_loop_prepare(yk_loop *loop);

/* The part of that which touches no file, for a run that starts anew. */
int yk_loop_plan(yk_loop *loop);

void yk_loop_release(yk_loop *loop);

#endif

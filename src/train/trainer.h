/* A trainer is a set of parts, each of which owns its state. The files of this folder that take a
 * yoke_trainer only connect them. */
#ifndef YK_TRAIN_TRAINER_H
#define YK_TRAIN_TRAINER_H

#include "checkpoint/saver.h"
#include "evaluate/evaluator.h"
#include "step/stepper.h"
#include "train/best.h"
#include "train/callbacks.h"
#include "train/history.h"
#include "train/progress.h"
#include "train/run.h"
#include "train/scheduler.h"
#include "train/throughput.h"

typedef struct yk_loop yk_loop;

/* What a caller has set for later calls. */
typedef struct {
    const yoke_tokenizer *tokenizer; /* may be NULL */
    yoke_feed feed;                  /* with no `run` if there is none */
    yoke_evaluator evaluate;         /* or NULL */
    void *evaluate_user;
    bool has_trackers;

    /* Each is for the next call of its kind alone. */
    yoke_forward_settings forward;
    yoke_backward_settings backward;
    yoke_evaluation_settings evaluation;
} yk_caller_settings;

struct yoke_trainer {
    yoke_model *model;
    yoke_options *options;
    yk_caller_settings given;
    yk_callbacks callbacks;
    yoke_trainer_control control;

    yk_collator *collator;
    yk_stepper *stepper;
    yk_evaluator *evaluator;
    yk_saver *saver;
    yk_history *history;
    yk_best *best;
    yk_throughput *throughput;
    yk_scheduler scheduler;
    yk_progress progress;
    yk_run run;

    yk_loop *loop;            /* while yoke_trainer_train() runs */
    bool has_sent_init;       /* YOKE_ON_INIT_END */
    yoke_trainer_state state; /* only yk_trainer_report() writes it */
};

static inline int64_t yk_steps_done(const yoke_trainer *trainer)
{
    return yk_stepper_counts(trainer->stepper)->steps;
}

/* Fills the public state from the parts, and returns `status`. Every public call ends with it. */
int yk_trainer_report(yoke_trainer *trainer, int status);

/* Does that, and calls the callbacks. */
int yk_trainer_notify(yoke_trainer *trainer, yoke_event event);

/* steps.c. yoke_trainer_step(), for a rate that is logged as another. */
int yk_trainer_step(yoke_trainer *trainer, yk_step_rate rate);

/* saving.c. yoke_run.json, from all the parts; NULL if memory ran out. */
json_t *yk_trainer_record(const yoke_trainer *trainer);

/* Restores all the parts but the stepper, which checkpoint/ restores with the tensors. */
int yk_trainer_restore(yoke_trainer *trainer, const json_t *record);

/* evaluation.c. Evaluates data that has been surveyed. The evaluation is abandoned once
 * `*should_stop`, unless that is NULL, and then fails with YOKE_ESTOPPED if it `is_unlogged`. */
int yk_trainer_evaluate(yoke_trainer *trainer, const yoke_dataset *data, yk_workload workload,
                        const bool *should_stop, bool is_unlogged);

#endif

#ifndef YK_TRAIN_TRAINER_H
#define YK_TRAIN_TRAINER_H

#include "data/packing.h"
#include "models/runner.h"
#include "train/optimizer.h"
#include "train/schedule.h"
#include "train/scores.h"
#include "yoke/trainer.h"

/* Sums that stay on the device until the host needs them, which is once in a step. */
typedef struct {
    double step_loss, grad_squares;
    double forward_loss;
} yk_totals;

typedef struct {
    yoke_callback function;
    void *user;
    void (*release)(void *user);
} yk_callback;

/* What some rows ask of a plan. */
typedef struct {
    yk_load load; /* that passes compute; its targets are the labels */
    int64_t unlabelled_rows, cut_rows;
} yk_workload;

/* The step in progress. */
typedef struct {
    int64_t rows, tokens, labels; /* of the backward calls so far */
    int64_t divisor;              /* of its gradient: the first call's labels, which is all that
                                     the first call knows. yoke_trainer_step() corrects it. */
    yoke_dataset *pending;        /* the last forward's rows */
    int64_t pending_labels;
    bool has_pending, is_recorded; /* the tape holds them all */
} yk_step;

struct yoke_trainer {
    yoke_model *model;
    yoke_options *options;
    const yoke_tokenizer *tokenizer; /* may be NULL */
    yoke_metric metrics[YK_MOST_METRICS];
    yoke_trainer_state state;
    YK_LIST(yk_callback) callbacks;
    bool should_stop, in_loop;

    yk_runner runner;
    yk_load planned;
    int32_t *masked;   /* room for one row of mlm and its labels */
    yk_totals *totals; /* on the device */
    yk_optimizer optimizer;
    yk_step step;
    double loss_scale; /* keeps small fp16 gradients from vanishing; otherwise 1 */
    int64_t steps_at_this_scale;

    yk_schedule schedule; /* all zeros unless the built-in loop has started */
    json_t *log_history, *train_results, *eval_results;
};

int yk_trainer_notify(yoke_trainer *trainer, yoke_event event);

/* A row, with masks from `key` if it is one that gets them. Those last until the next call. */
yk_row yk_trainer_row(const yoke_trainer *trainer, const yoke_dataset *data, size_t index,
                      uint64_t key);

/* The message does not say which row it is. */
int yk_check_dataset_row(const yoke_trainer *trainer, const yoke_dataset *data, size_t index);

/* Checks every row against the model. `name` is what an error calls the dataset. */
int yk_survey_rows(const yoke_trainer *trainer, const yoke_dataset *data, const char *name,
                   bool trains, yk_workload *workload);

/* The same, and warns about rows with no label, or fails if all are such. */
int yk_survey_dataset(const yoke_trainer *trainer, const yoke_dataset *data, bool trains,
                      yk_workload *workload);

/* Makes sure that the memory for `work` is there, in passes as large as fit. */
int yk_plan(yoke_trainer *trainer, yk_purpose purpose, yk_load work);

/* Packs the next pass from `*row` on, with at most `most_rows` unless that is 0, and moves `*row`
 * past it. The dataset's first row has the place `first_place`. False if no label was left. */
bool yk_pack_pass(yoke_trainer *trainer, const yoke_dataset *data, size_t *row, int64_t most_rows,
                  int64_t first_place);

/* Clears, and reads, the total that forward passes add to. */
void yk_clear_forward_loss(yoke_trainer *trainer);
int yk_read_forward_loss(yoke_trainer *trainer, int64_t labels, double *mean);

/* Refuses what would make an evaluation fail later. */
int yk_check_evaluation(const yoke_trainer *trainer);

/* yoke_trainer_evaluate() for data that has been surveyed. Unless a caller `is_waiting` for the
 * result, yoke_trainer_stop() abandons it. */
int yk_evaluate(yoke_trainer *trainer, const yoke_dataset *data, yk_workload workload,
                bool is_waiting);

/* Each adds an entry to the log; the last two also keep it as results. */
int yk_log_training(yoke_trainer *trainer);
int yk_log_evaluation(yoke_trainer *trainer, double seconds);
int yk_log_summary(yoke_trainer *trainer, double seconds);

#endif

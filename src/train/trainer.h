#ifndef YK_TRAIN_TRAINER_H
#define YK_TRAIN_TRAINER_H

#include "data/packing.h"
#include "optim/learning_rate.h"
#include "optim/optimizer.h"
#include "runtime/executor.h"
#include "train/schedule.h"
#include "train/scores.h"
#include "train/throughput.h"
#include "yoke/steps.h"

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
    yk_batch_size load;   /* that passes compute; its targets are the labels */
    double usual_targets; /* fewer, if masks are drawn */
    double label_weight;  /* the labels, each counted as much as its class weighs */
    int64_t unlabelled_rows, cut_rows;
} yk_workload;

/* The step in progress. */
typedef struct {
    int64_t rows, tokens;  /* of the backward calls so far, on all ranks */
    double labels;         /* likewise; each counts as much as its class weighs */
    double divisor;        /* of its gradient: the first call's labels, which is all that the first
                              call knows. yoke_trainer_step() corrects it. */
    double flops;          /* of this rank */
    yoke_dataset *pending; /* this rank's rows of the last forward */
    int64_t pending_rows, pending_tokens; /* of all ranks */
    double pending_labels;
    bool has_pending, is_recorded; /* the tape holds them all */
    bool is_own, without_dropout; /* they are from yoke_trainer_run_forward(), which may ask that */

    /* After yoke_trainer_run_backward(), rows, tokens and this loss are the rank's own. */
    bool is_weighted;
    double loss;

    bool is_summed;    /* over the ranks, and the state has its loss and norm */
    double grad_scale; /* from then on, what makes the sum the gradient to apply */
    double norm;       /* of that */
} yk_step;

typedef struct {
    double sum;
    int64_t count;
} yk_mean;

/* How far the built-in loop has come. */
typedef struct {
    int64_t epoch, place; /* the next row in that epoch's order */
    yk_mean all_steps, since_log;
    int64_t logged_step, judged_step; /* the last that it logged, and evaluated */
    int64_t best_checkpoint_step, evaluations_without_gain;
    double seconds;
} yk_progress;

struct yoke_trainer {
    yoke_model *model;
    yoke_options *options;
    const yoke_tokenizer *tokenizer; /* may be NULL */
    yoke_metric metrics[YK_MOST_METRICS];
    float *class_weights;   /* in the loss; NULL if all are 1 */
    int32_t positive_class; /* of two, the one whose F1 is reported */
    json_t *class_results;  /* what the last evaluation adds to its results by class; or NULL */
    YK_LIST(yoke_metric) logs;
    yoke_trainer_state state;
    yoke_trainer_control control;
    YK_LIST(yk_callback) callbacks;
    bool should_stop, in_loop, has_started, has_trackers;
    const yoke_feed *feed; /* while the loop has one */
    yoke_evaluator evaluator;
    void *evaluator_user;

    yk_executor executor;
    yk_batch_size planned;
    double flops;      /* of all steps */
    int32_t *masked;   /* room for one row of mlm and its labels */
    yk_totals *totals; /* on the device */
    yk_optimizer optimizer;
    yk_step step;
    yk_output_port port;
    yk_ids places;     /* of the pending rows, among all of their step's */
    double loss_scale; /* keeps small fp16 gradients from vanishing; otherwise 1 */
    int64_t steps_at_this_scale;

    yk_rate_settings rate_settings;

    /* All zeros unless the built-in loop has started. */
    yk_schedule schedule;
    int64_t batch_ranks; /* that the per-device batch is multiplied by */
    yk_progress progress;
    yk_throughput throughput;
    char run_id[48];
    char *checkpoint, *best_checkpoint;
    json_t *settings; /* what the result follows from */

    json_t *log_history, *train_results, *eval_results;
    json_t *own_names; /* of the caller's figures, as keys; trackers keep pointers to them */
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
int yk_survey_dataset(yoke_trainer *trainer, const yoke_dataset *data, bool trains,
                      yk_workload *workload);

/* What a row may ask of a step, whatever masks it gets. */
yk_batch_size yk_training_size(const yoke_trainer *trainer, const yoke_dataset *data, size_t index);

/* Makes sure that the memory for `work` is there, in passes as large as fit. */
int yk_plan(yoke_trainer *trainer, yk_purpose purpose, yk_batch_size work);

/* Plans for training anew. Only the request's `work`, `target_share` and `earlier` are read. */
int yk_plan_training(yoke_trainer *trainer, yk_micro_batch_request request);

/* Lends the memory of the passes to `borrow`, and then makes the same passes again. */
int yk_lend_memory(yoke_trainer *trainer, int (*borrow)(void *), void *user);

/* Says where the step's values stopped being finite, and fails. The gradient must still be there.
 */
int yk_diagnose(yoke_trainer *trainer);

/* Packs the next pass from the start of `*rows`, with at most `most_rows` unless that is 0, and
 * takes it off them. `places` has one for each row of the dataset, or is NULL. False if no label
 * was left. */
bool yk_pack_micro_batch(yoke_trainer *trainer, const yoke_dataset *data, yk_range *rows,
                         int64_t most_rows, const int32_t *places);

/* yoke_trainer_forward(), with no loss, for a step's rows of which this replica takes some.
 * `replicas` says whose each is. */
int yk_take_rows(yoke_trainer *trainer, const yoke_dataset *data, const size_t *rows,
                 const int32_t *replicas, size_t count);

/* The parts of a forward and a backward. A row `wants_all` as in yk_row. */
void yk_clear_pending(yoke_trainer *trainer);
int yk_add_pending(yoke_trainer *trainer, const yoke_dataset *from, size_t row, int64_t place,
                   bool wants_all);
int yk_forward_pending(yoke_trainer *trainer, bool may_record);
int yk_backward_pending(yoke_trainer *trainer, double weight, bool ends_step);
int yk_check_backward(const yoke_trainer *trainer, bool is_weighted);

/* Clears, and reads, the total that all ranks' forward passes add to. */
void yk_clear_forward_loss(yoke_trainer *trainer);
int yk_read_forward_loss(yoke_trainer *trainer, double labels, double *mean);

/* Those that an evaluation will have besides the loss, without their values. Returns the count. */
size_t yk_expected_metrics(const yoke_trainer *trainer, yoke_metric out[YK_MOST_METRICS]);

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

/* Borrowed. NULL unless there has been an evaluation since the last step. */
json_t *yk_current_evaluation(const yoke_trainer *trainer);

/* The contents of trainer_state.json, which later entries of the log leave as they are. */
json_t *yk_state_as_json(const yoke_trainer *trainer, size_t first_entry);

/* The same for yoke_run.json, and its way back. */
json_t *yk_record_as_json(const yoke_trainer *trainer);
int yk_record_restore(yoke_trainer *trainer, const json_t *record);

/* Sets `settings`. Either dataset may be NULL. */
int yk_record_settings(yoke_trainer *trainer, const yoke_dataset *train,
                       const yoke_dataset *validation);

/* False unless the record's passes were made for this device and these options. */
bool yk_record_micro_batching(const yoke_trainer *trainer, const json_t *record,
                              yk_micro_batching *passes);

#endif

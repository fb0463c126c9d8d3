/* Training and evaluation: with the built-in loop, or a step at a time. See docs/library.md. */
#ifndef YOKE_TRAINER_H
#define YOKE_TRAINER_H

#include "yoke/dataset.h"

typedef struct yoke_trainer yoke_trainer;

/**
 * Create a trainer for `model`. Gradients and optimizer state get their memory when training
 * starts, so a trainer that only evaluates has none.
 *
 * @param[out] out The trainer, or NULL on failure. Release it with yoke_trainer_free().
 * @param model Borrowed; it must outlive the trainer.
 * @param options Copied. NULL means the defaults.
 * @return YOKE_EINVALID for options that contradict each other.
 */
YOKE_API int yoke_trainer_new(yoke_trainer **out, yoke_model *model, const yoke_options *options);

YOKE_API void yoke_trainer_free(yoke_trainer *trainer);

/** Lend the tokenizer that `predict_with_generate` needs. It must outlive the trainer. */
YOKE_API void yoke_trainer_set_tokenizer(yoke_trainer *trainer, const yoke_tokenizer *tokenizer);

typedef struct {
    const char *name; /**< its key in the results, such as "eval_accuracy" */
    double value;
} yoke_metric;

/** Owned by the trainer, and kept current. Later releases may add fields at the end. */
typedef struct {
    int64_t step;          /**< steps finished */
    int64_t skipped_steps; /**< those that changed nothing because fp16 overflowed */
    int64_t rows, tokens;  /**< trained on so far, repeats included */
    double loss;           /**< the last step's mean over its labels; NaN if it had none */
    double grad_norm;      /**< the last step's, before clipping */
    double learning_rate;  /**< that the last step used */

    /* Set by yoke_trainer_train(). */
    int64_t max_steps, rows_per_step, train_rows;
    double epoch;
    double logged_loss;  /**< the mean of the steps that the last log entry covers */
    double train_loss;   /**< the mean of all steps */
    double step_seconds; /**< spent in steps, so not in evaluation */

    /* Of the evaluation in progress, or the last one. */
    int64_t eval_rows, eval_rows_done;
    double eval_loss;  /**< the mean over all labels */
    int64_t eval_step; /**< the step that `eval_loss` belongs to, or -1 */

    /* The memory plan. */
    int64_t pass_tokens;
    size_t device_memory; /**< bytes: weights, gradients, optimizer state and activations */

    /* The last evaluation's results besides the loss. */
    const yoke_metric *metrics;
    size_t metric_count;

    /* Of the training data, set by yoke_trainer_train(). */
    const char *task;
    int64_t cut_rows, unlabelled_rows;
} yoke_trainer_state;

YOKE_API const yoke_trainer_state *yoke_trainer_get_state(const yoke_trainer *trainer);

/** Owned by the trainer. */
YOKE_API const yoke_options *yoke_trainer_get_options(const yoke_trainer *trainer);

/**
 * Train for the epochs or steps that the options give. Nothing is saved. A trainer that has made a
 * step cannot start the loop.
 *
 * @param validation Scored as `eval_strategy` and `eval_on_start` ask. May be NULL otherwise.
 * @return YOKE_ENOMEM, before any step, if the run does not fit; YOKE_ENUMERIC if a step's loss or
 *         gradient is not finite, which leaves the weights as the step before made them.
 */
YOKE_API int yoke_trainer_train(yoke_trainer *trainer, const yoke_dataset *train,
                                const yoke_dataset *validation);

/**
 * Score `data` without dropout, and add the result to the log.
 *
 * @param[out] loss The mean over all labels. May be NULL.
 */
YOKE_API int yoke_trainer_evaluate(yoke_trainer *trainer, const yoke_dataset *data, double *loss);

/**
 * Start a part of a step on some rows, with dropout on. The rows are copied, and cut into as many
 * passes as memory requires. A forward with no backward leaves no trace.
 *
 * @param rows `count` row numbers in `data`, or NULL for its first `count` rows.
 * @param[out] loss Their mean loss, or NaN if they have no label. NULL is faster: it leaves the
 *        work to yoke_trainer_backward(), and the step's loss is in the state afterwards.
 */
YOKE_API int yoke_trainer_forward(yoke_trainer *trainer, const yoke_dataset *data,
                                  const size_t *rows, size_t count, double *loss);

/** Add the gradient of the last forward's rows to the step's. Repeat the pair to accumulate. */
YOKE_API int yoke_trainer_backward(yoke_trainer *trainer);

/**
 * Finish a step: average the gradient over all its labels, clip it, apply AdamW and clear it.
 *
 * @return YOKE_ENUMERIC if the loss or gradient is not finite. The step is then dropped.
 */
YOKE_API int yoke_trainer_step(yoke_trainer *trainer, double learning_rate);

/** What the options' schedule gives for the next step, in a run of `max_steps`. */
YOKE_API double yoke_trainer_learning_rate(const yoke_trainer *trainer, int64_t max_steps);

/** Later releases may add events, so pass over any that you do not know. */
typedef enum {
    YOKE_ON_TRAIN_BEGIN,
    YOKE_ON_STEP_END,
    YOKE_ON_LOG,
    YOKE_ON_PREDICTION_STEP, /**< as an evaluation starts, and after each of its passes */
    YOKE_ON_EVALUATE,
    YOKE_ON_TRAIN_END, /**< unless training failed */
} yoke_event;

/** Return YOKE_OK, or a negative code that ends the running call and becomes its result. */
typedef int (*yoke_callback)(yoke_trainer *trainer, yoke_event event, void *user);

/**
 * Callbacks run in the order they were added, on the thread that called the trainer.
 *
 * @param release Called with `user` when the trainer is freed, or if this call fails. May be NULL.
 */
YOKE_API int yoke_trainer_add_callback(yoke_trainer *trainer, yoke_callback callback, void *user,
                                       void (*release)(void *user));

/** From a callback: have the loop end, without an error, before its next step or pass of
 * evaluation. */
YOKE_API void yoke_trainer_stop(yoke_trainer *trainer);

/** Add the callback that shows the plan, a progress bar and the log, as the command does. */
YOKE_API int yoke_trainer_show_progress(yoke_trainer *trainer);

/**
 * Create `output_dir` and check that it can be written, so that a run cannot fail at its end.
 *
 * @param for_model Also refuse a folder that holds a model, unless `overwrite_output_dir` is set.
 */
YOKE_API int yoke_output_dir_prepare(const yoke_options *options, bool for_model);

/** The same for yoke_model_save_merged(), whose result is a whole model even if it read an adapter.
 */
YOKE_API int yoke_output_dir_prepare_merged(const yoke_options *options);

/**
 * Write trainer_state.json and train_results.json if there has been training, and eval_results.json
 * if there has been an evaluation since the last step. The folder is created if needed.
 */
YOKE_API int yoke_trainer_save_results(const yoke_trainer *trainer, const char *folder);

/**
 * The contents of those two results files as one JSON object.
 *
 * @param[out] json Release with yoke_free().
 */
YOKE_API int yoke_trainer_get_results(const yoke_trainer *trainer, char **json);

#endif

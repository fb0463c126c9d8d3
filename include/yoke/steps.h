/* Finer control of a trainer, for a caller with its own loss, order of rows or evaluation. */
#ifndef YOKE_STEPS_H
#define YOKE_STEPS_H

#include "yoke/trainer.h"

typedef struct {
    bool dropout;
    bool for_backward;   /**< if not, it takes no memory for gradients */
    int64_t first_place; /**< of its first row among a step's, which keys dropout and masks */

    /**
     * Make a target of every token, or for seq2seq of every label, and find no loss. A classifier
     * of whole rows always has one target for each.
     */
    bool all_tokens;

    /** NULL, or room for each target's logits: one for each token of the vocabulary, or label. */
    float *logits;

    /* Results. Of a split model, only the last rank gets these and the logits; the others get 0. */
    double loss; /**< the sum over the targets */
    int64_t targets;
} yoke_forward;

/** Run all the rows of `data`. Below ZeRO stage 3, other copies of the model take no part. */
YOKE_API int yoke_trainer_run_forward(yoke_trainer *trainer, const yoke_dataset *data,
                                      yoke_forward *forward);

typedef struct {
    double weight;            /**< multiplies the gradient */
    const float *logit_grads; /**< laid out as the logits are; NULL for those of the summed loss */
    double loss;              /**< this copy's part of the step's loss, for the log */
} yoke_backward;

/**
 * Add the gradient of the last yoke_trainer_run_forward() to the step's. The step is then the plain
 * sum over these calls and over the copies of the model, each of which must make one, if only on no
 * rows. From ZeRO stage 2 on they must make equally many.
 */
YOKE_API int yoke_trainer_run_backward(yoke_trainer *trainer, const yoke_backward *backward);

/**
 * Sum the step's gradient over the ranks, and scale it down to `max_norm` if it is larger. No
 * further backward can join the step.
 *
 * @param[out] norm From before. It is not finite if the step will be dropped.
 */
YOKE_API int yoke_trainer_clip(yoke_trainer *trainer, double max_norm, double *norm);

/** Forget the gradient of the step in progress. */
YOKE_API int yoke_trainer_discard(yoke_trainer *trainer);

/** What the options' schedule gives after `step` steps of `max_steps`. */
YOKE_API int yoke_learning_rate(const yoke_options *options, int64_t step, int64_t max_steps,
                                double *rate);

typedef struct {
    const char *tensor;
    double learning_rate_factor, weight_decay;
} yoke_rate;

/** Give tensors rates of their own, in place of any given before. Others follow the options. */
YOKE_API int yoke_trainer_set_rates(yoke_trainer *trainer, const yoke_rate *rates, size_t count);

/**
 * For a loop of your own: write the weights, the optimizer and the counts of steps as a checkpoint,
 * which takes in whatever else `folder` holds; and read one back.
 */
YOKE_API int yoke_trainer_save_state(yoke_trainer *trainer, const char *folder);
YOKE_API int yoke_trainer_load_state(yoke_trainer *trainer, const char *folder);

typedef struct {
    int64_t rows;            /**< in an epoch */
    int64_t steps_per_epoch; /**< or 0 for what the options make of the rows */

    /**
     * Make a step's gradient: by one yoke_trainer_forward() and yoke_trainer_backward(), or by any
     * number of the pair above. Both numbers count from 0, and `step` within the epoch.
     */
    int (*run)(yoke_trainer *trainer, int64_t epoch, int64_t step, void *user);
    void *user;
} yoke_feed;

/** yoke_trainer_train() on rows that come a step at a time. Memory is planned as they come. */
YOKE_API int yoke_trainer_train_fed(yoke_trainer *trainer, const yoke_feed *feed,
                                    const yoke_dataset *validation);

/** Set `*judged` to the figure that picks the best model; or return YOKE_ESTOPPED once stopped. */
typedef int (*yoke_evaluator)(yoke_trainer *trainer, double *judged, void *user);

/** Have the built-in loop call `evaluate` in place of its own evaluation. */
YOKE_API void yoke_trainer_set_evaluator(yoke_trainer *trainer, yoke_evaluator evaluate,
                                         void *user);

/**
 * yoke_trainer_evaluate() without the log's entry or YOKE_ON_EVALUATE. The state has the results.
 *
 * @return YOKE_ESTOPPED, on every rank, if yoke_trainer_stop() cut it short.
 */
YOKE_API int yoke_trainer_score(yoke_trainer *trainer, const yoke_dataset *data);

/** Add an entry to the log, and send YOKE_ON_OWN_LOG. */
YOKE_API int yoke_trainer_log(yoke_trainer *trainer, const yoke_metric *figures, size_t count);

#endif

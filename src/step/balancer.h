/* The load-balancing loss of a mixture of experts, over rows that any number of micro-batches and
 * ranks may share. With n pairs of a token and a router, it is
 *
 *     experts * the sum over the experts of (its choices / n) * (its summed probability / n)
 *
 * The choices have no gradient. So once a forward pass has counted them, the loss is linear in each
 * token's probabilities, and every micro-batch can go backward by itself. */
#ifndef YK_STEP_BALANCER_H
#define YK_STEP_BALANCER_H

#include "autograd/balancing.h"
#include "runtime/executor.h"

/* All zeros is one that is off, whose forward is the executor's plain one. */
typedef struct {
    const yoke_model *model;
    int64_t experts;
    double weight; /* in the model's loss */
    double loss;   /* of the last rows, without that weight */
    yk_balancing device;
    float *staged;
    double *own, *gathered; /* the device's sums and then the labels: this rank's, and each one's */
} yk_balancer;

/* Refuses --router_aux_loss_coef for a model that has no such loss. */
int yk_check_balancing(const yoke_config *config, const yoke_options *options);

/* It stays off unless the config or the options ask for the loss. Close it even after a failure. */
int yk_balancer_open(yk_balancer *balancer, const yoke_model *model, const yoke_options *options);
void yk_balancer_close(yk_balancer *balancer);

static inline bool yk_balancer_is_on(const yk_balancer *balancer)
{
    return balancer->experts > 0;
}

/* Forgets the rows so far. */
void yk_balancer_begin(yk_balancer *balancer);

/* yk_executor_forward(), which also counts the micro-batch's routing. */
int yk_balancer_forward(yk_balancer *balancer, yk_executor *executor, yk_tape_mode mode,
                        const yk_tensor **logits);

/* Finds the loss of the rows that a group's ranks have counted. `labels` are this rank's. The
 * slopes are those of weight * loss for each of the group's labels, so that the mean over the
 * labels has it once. */
int yk_balancer_finish(yk_balancer *balancer, yk_group group, double labels);

#endif

/* A mixture of experts. No token is dropped, and each has `top_k` slots wherever it goes, so the
 * memory does not depend on the routing. backend/expert_kernels.h explains pairs and slots. */
#ifndef YK_AUTOGRAD_EXPERTS_H
#define YK_AUTOGRAD_EXPERTS_H

#include "autograd/ops.h"

typedef struct {
    int32_t experts, top_k;
    bool normalizes; /* the weights of a token's choices add up to 1 */
} yk_mixture;

/* Where the tokens go. Only the weights, [tokens, top_k], get a gradient. */
typedef struct {
    yk_tensor *weights, *choices, *slots, *slot_tokens, *starts;
} yk_routing;

/* Each token takes the top k of softmax(router(x)). The logits are fp32 in every precision.
 * `balanced` is x's batch, or NULL for a router that has no part in a load-balancing loss. */
yk_routing yk_route(yk_tape *t, yk_tensor *x, const yk_param *router, yk_mixture mixture,
                    const yk_batch *balanced);

/* Multiplies each weight by its expert's element of `scales`. */
yk_routing yk_scale_routing(yk_tape *t, yk_routing routing, const yk_param *scales);

/* Gated MLPs. Each weight stacks those of all the experts. */
typedef struct {
    const yk_param *gate_up, *down;
    yk_activation activation;
    bool has_outliers; /* as in yk_mlp */
} yk_experts;

/* The weighted sum of what each token's experts make of x, which has the model's dtype. In fp16 the
 * result stays in fp32. */
yk_branch yk_mix_experts(yk_tape *t, yk_tensor *x, yk_routing routing, yk_experts experts);

#endif

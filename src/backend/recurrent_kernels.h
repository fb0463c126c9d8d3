/* The kernels that carry a state from token to token: a causal convolution, and the gated delta
 * rule. The rules at the top of backend/kernels.h hold here too. */
#ifndef YK_BACKEND_RECURRENT_KERNELS_H
#define YK_BACKEND_RECURRENT_KERNELS_H

#include "backend/kernels.h"

typedef struct {
    int32_t start, count; /* among the tokens; the count is at least 1 */
    int32_t slot;         /* its row of `states`, which no other row shares */
    int32_t continues;    /* if not 0, it has one token, and starts from the state in its slot */
} yk_recurrent_row;

/* Rows that lie end to end, from token 0 on. Each starts from a state of zeros unless it continues.
 * If there are `states`, each row leaves its last state there; a backward pass has none. */
typedef struct {
    const yk_recurrent_row *rows;
    int32_t row_count, tokens, max_count;
    yk_matrix states; /* fp32 */
} yk_recurrence;

enum { YK_MAX_TAPS = 8 };

/* A depthwise convolution over each row's last `taps` tokens. For token t and column c:
 *     input[t] = x[t] * in_gate[t]
 *     sum[t] = bias[c] + the sum over j of weight[c, j] * input[t - (taps - 1) + j]
 *     out[t] = f(sum[t]) * out_gate[t]
 * f is SiLU, or else changes nothing. The two gates are both present or both absent, and the bias
 * may be NULL. A state is the last taps - 1 inputs, the oldest first. Nothing is in place. */
typedef struct {
    yk_matrix out, x, in_gate, out_gate;
    const float *weight, *bias;
    yk_recurrence over;
    int64_t cols;
    int32_t taps;
    bool silu;
} yk_causal_conv_args;

/* forward.out is unused. Writes x_grad, and the gradients of the gates if there are any. Adds to
 * weight_grad and to bias_grad, each unless it is NULL; those sums are not deferred. */
typedef struct {
    yk_causal_conv_args forward;
    yk_matrix out_grad, x_grad, in_gate_grad, out_gate_grad;
    float *weight_grad, *bias_grad;
} yk_causal_conv_backward_args;

enum { YK_MAX_DELTA_KEY_DIM = 128 };

#define YK_L2_NORM_EPS 1e-6f

/* The gated delta rule. Head h has a state S, [key_dim, value_dim], and takes the queries and keys
 * of key head h / (heads / key_heads). For each token:
 *     k /= sqrt(|k|^2 + YK_L2_NORM_EPS), and q likewise; q /= sqrt(key_dim)
 *     beta = sigmoid(gates[h])
 *     S *= exp(-exp(log_rates[h]) * softplus(gates[heads + h] + step_biases[h]))
 *     S += beta * k (v - S^T k)^T
 *     out = S^T q
 * A row of `states` has each head's S in turn. S is fp32, but if q is bf16 the operands of products
 * may be rounded to that. Nothing is in place. */
typedef struct {
    yk_matrix out, q, k, v, gates;
    const float *log_rates, *step_biases;
    yk_recurrence over;
    int32_t heads, key_heads, key_dim, value_dim;
    void *scratch; /* delta_rule_scratch_size() bytes */
} yk_delta_rule_args;

/* forward.out is unused, since the states are computed again. `log_rate_grads`, [tokens, heads],
 * may be absent. Its column sums are the gradient of log_rates, as those of the second half of
 * gates_grad are the gradient of step_biases. */
typedef struct {
    yk_delta_rule_args forward;
    yk_matrix out_grad, q_grad, k_grad, v_grad, gates_grad, log_rate_grads;
} yk_delta_rule_backward_args;

#endif

/* The ops of layers that carry a state from token to token. backend/recurrent_kernels.h has their
 * math. Each row starts afresh, and in generation its state stays in the cache. They take a row's
 * padding for tokens, so `transformers` zeroes a layer's input there, as yk_zero_padding() does. */
#ifndef YK_AUTOGRAD_RECURRENT_H
#define YK_AUTOGRAD_RECURRENT_H

#include "autograd/ops.h"

/* function(convolution(x)). The weight is [width, taps]. In fp16 the result is fp32, since a norm
 * that follows gives small values large gradients. */
yk_tensor *yk_causal_conv(yk_tape *t, yk_tensor *x, yk_affine filter, yk_activation function,
                          const yk_sequences *tokens);

/* C * convolution(B * x), for a tensor that holds B, C and x side by side. */
yk_tensor *yk_gated_causal_conv(yk_tape *t, yk_tensor *x, yk_affine filter,
                                const yk_sequences *tokens);

typedef struct {
    int32_t heads, key_heads, key_dim, value_dim;
} yk_delta_shape;

/* One number for each head. */
typedef struct {
    const yk_param *log_rates, *step_biases;
} yk_delta_decay;

/* The gated delta rule. `qkv` holds a token's queries, keys and values side by side, and the result
 * has its dtype. `gates` has two numbers for each head: all those for beta, then the steps. */
yk_tensor *yk_delta_rule(yk_tape *t, yk_tensor *qkv, yk_tensor *gates, yk_delta_decay decay,
                         const yk_sequences *tokens, yk_delta_shape shape);

#endif

#include "autograd/sequence.h"

static void clear_padding(yk_tape *t, const yk_sequences *tokens, yk_matrix matrix, int64_t cols)
{
    if (tokens->has_padding)
        YK_RUN(t, zero_padding,
               &(yk_zero_padding_args){.tokens = matrix,
                                       .rows = tokens->whole_rows,
                                       .row_count = tokens->row_count.count,
                                       .cols = cols});
}

typedef struct {
    yk_tensor *x;
    const yk_sequences *tokens;
} padding_memo;

static void zero_padding_backward(yk_tape *t, yk_tensor *out, const void *memo)
{
    const padding_memo *op = memo;
    clear_padding(t, op->tokens, out->grad, out->cols);
    yk_tape_move_grad(t, op->x, &out->grad);
}

yk_tensor *yk_zero_padding(yk_tape *t, yk_tensor *x, const yk_sequences *tokens)
{
    yk_tensor *out = yk_tape_in_place(t, x);
    const padding_memo op = {.x = x, .tokens = tokens};
    clear_padding(t, tokens, out->value, out->cols);
    yk_tape_record(out, x->needs_grad, zero_padding_backward, op);
    return out;
}

typedef struct {
    yk_tensor *x;
    const yk_sequences *tokens;
    yk_mean_pool_args args;
} pool_memo;

static void mean_pool_backward(yk_tape *t, yk_tensor *out, const void *memo)
{
    const pool_memo *op = memo;
    yk_matrix grad = yk_tape_alloc(t, op->x->rows, op->x->cols, op->x->grad_dtype);
    yk_mean_pool_args args = op->args;
    args.means = out->grad;
    args.tokens = grad;
    args.backward = true;
    clear_padding(t, op->tokens, grad, op->x->cols);
    YK_RUN(t, mean_pool, &args);
    yk_tape_move_grad(t, op->x, &grad);
}

yk_tensor *yk_mean_pool(yk_tape *t, yk_tensor *x, const yk_batch *batch)
{
    yk_tensor *out = yk_tape_tensor(t, batch->targets.tokens.size, x->cols, x->value.dtype);
    const pool_memo op = {.x = x,
                          .tokens = &batch->input,
                          .args = {.means = out->value,
                                   .tokens = x->value,
                                   .rows = batch->input.rows,
                                   .row_count = out->rows.count,
                                   .cols = x->cols}};
    YK_RUN(t, mean_pool, &op.args);
    yk_tape_record(out, x->needs_grad, mean_pool_backward, op);
    return out;
}

typedef struct {
    yk_tensor *x;
    const yk_sequences *tokens;
    yk_unfold_args args;
} unfold_memo;

static void unfold_backward(yk_tape *t, yk_tensor *out, const void *memo)
{
    const unfold_memo *op = memo;
    yk_matrix grad = yk_tape_alloc(t, op->x->rows, op->x->cols, op->x->grad_dtype);
    yk_unfold_args args = op->args;
    args.windows = out->grad;
    args.tokens = grad;
    args.backward = true;
    clear_padding(t, op->tokens, grad, op->x->cols);
    YK_RUN(t, unfold, &args);
    yk_tape_move_grad(t, op->x, &grad);
}

yk_tensor *yk_unfold(yk_tape *t, yk_tensor *x, const yk_sequences *tokens, int32_t taps)
{
    yk_tensor *out = yk_tape_tensor(t, x->rows, x->cols * taps, t->params->dtype);
    const unfold_memo op = {.x = x,
                            .tokens = tokens,
                            .args = {.windows = out->value,
                                     .tokens = x->value,
                                     .rows = tokens->rows,
                                     .row_count = tokens->row_count.count,
                                     .cols = x->cols,
                                     .taps = taps}};
    clear_padding(t, tokens, out->value, out->cols);
    YK_RUN(t, unfold, &op.args);
    yk_tape_record(out, x->needs_grad, unfold_backward, op);
    return out;
}

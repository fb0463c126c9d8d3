/* The gates stay where they are, since a dense matrix can be seen with a row for each head. */
#include "autograd/query_gates.h"

typedef struct {
    yk_tensor *gated_queries, *other;
    int32_t heads;
} gated_heads;

static int64_t head_dim_of(const gated_heads *op)
{
    return op->gated_queries->cols / op->heads / 2;
}

static yk_matrix by_head(yk_matrix matrix, const gated_heads *op)
{
    matrix.stride /= op->heads;
    return matrix;
}

static void copy_block(yk_tape *t, yk_matrix to, yk_matrix from, int64_t rows, int64_t cols)
{
    YK_RUN(t, copy, &(yk_copy_args){.out = to, .x = from, .rows = rows, .cols = cols});
}

/* The gates' own backward function has made the gradient that this one completes. */
static void join_backward(yk_tape *t, yk_tensor *out, const void *memo)
{
    const gated_heads *op = memo;
    const int64_t tokens = out->rows.count, width = op->gated_queries->cols / 2;
    if (op->gated_queries->needs_grad) {
        const yk_matrix dense = yk_tape_alloc(t, out->rows, width, out->grad.dtype);
        copy_block(t, dense, out->grad, tokens, width);
        copy_block(t, by_head(op->gated_queries->grad, op), by_head(dense, op), tokens * op->heads,
                   head_dim_of(op));
        yk_tape_release(t, dense);
    }
    if (op->other->needs_grad) {
        yk_matrix kv_grad = yk_tape_alloc(t, out->rows, op->other->cols, out->grad.dtype);
        copy_block(t, kv_grad, yk_matrix_from(out->grad, 0, width), tokens, op->other->cols);
        yk_tape_move_grad(t, op->other, &kv_grad);
    }
}

yk_tensor *yk_join_gated_queries(yk_tape *t, yk_tensor *gated_queries, yk_tensor *kv, int32_t heads)
{
    const gated_heads op = {.gated_queries = gated_queries, .other = kv, .heads = heads};
    const int64_t tokens = kv->rows.count, width = gated_queries->cols / 2;
    yk_tensor *out = yk_tape_tensor(t, kv->rows, width + kv->cols, kv->value.dtype);
    const yk_matrix dense = yk_tape_alloc(t, kv->rows, width, kv->value.dtype);
    copy_block(t, by_head(dense, &op), by_head(gated_queries->value, &op), tokens * heads,
               head_dim_of(&op));
    copy_block(t, out->value, dense, tokens, width);
    copy_block(t, yk_matrix_from(out->value, 0, width), kv->value, tokens, kv->cols);
    yk_tape_release(t, dense);
    yk_tape_record(out, gated_queries->needs_grad || kv->needs_grad, join_backward, op);
    return out;
}

static yk_activation_args gating(const gated_heads *op)
{
    return (yk_activation_args){
        .x = yk_matrix_from(by_head(op->gated_queries->value, op), 0, head_dim_of(op)),
        .gated = by_head(op->other->value, op),
        .rows = op->other->rows.count * op->heads,
        .cols = head_dim_of(op),
        .function = YK_SIGMOID,
        .factor = 1};
}

/* The gates become their own gradient, and the result's gradient becomes attention's. */
static void gates_backward(yk_tape *t, yk_tensor *out, const void *memo)
{
    const gated_heads *op = memo;
    yk_activation_args args = gating(op);
    args.out = args.x;
    args.out_grad = args.gated_grad = by_head(out->grad, op);
    YK_RUN(t, activation, &args);
    yk_tape_move_grad(t, op->gated_queries, &op->gated_queries->value);
    yk_tape_move_grad(t, op->other, &out->grad);
}

yk_tensor *yk_apply_query_gates(yk_tape *t, yk_tensor *attended, yk_tensor *gated_queries,
                                int32_t heads)
{
    const gated_heads op = {.gated_queries = gated_queries, .other = attended, .heads = heads};
    yk_tensor *out = yk_tape_tensor(t, attended->rows, attended->cols, attended->value.dtype);
    yk_activation_args args = gating(&op);
    args.out = by_head(out->value, &op);
    YK_RUN(t, activation, &args);
    yk_tape_record(out, attended->needs_grad, gates_backward, op);
    yk_tape_save(out, gated_queries);
    yk_tape_save(out, attended);
    return out;
}

/* Ops that pick and reorder columns. */
#include "autograd/ops.h"

typedef struct {
    yk_tensor *x;
    int64_t first;
} columns_memo;

static void columns_backward(yk_tape *t, yk_tensor *out, const void *memo)
{
    const columns_memo *op = memo;
    const yk_matrix grad = yk_tape_zeroed_grad_of(t, op->x);
    YK_RUN(t, dropout_add,
           &(yk_dropout_add_args){.out = yk_matrix_from(grad, 0, op->first),
                                  .x = out->grad,
                                  .residual = yk_matrix_from(grad, 0, op->first),
                                  .rows = out->rows.count,
                                  .cols = out->cols,
                                  .factor = 1});
}

yk_tensor *yk_select_columns(yk_tape *t, yk_tensor *x, int64_t first, int64_t count)
{
    yk_tensor *out = yk_tape_tensor(t, x->rows, count, x->value.dtype);
    const columns_memo op = {.x = x, .first = first};
    YK_RUN(t, copy,
           &(yk_copy_args){.out = out->value,
                           .x = yk_matrix_from(x->value, 0, first),
                           .rows = x->rows.count,
                           .cols = count});
    yk_tape_record(out, x->needs_grad, columns_backward, op);
    return out;
}

typedef struct {
    yk_tensor *x;
    int32_t heads, parts;
} interleaving;

static void copy_either_way(yk_tape *t, yk_copy_args args, bool reversed)
{
    if (reversed) {
        const yk_matrix out = args.out;
        args.out = args.x;
        args.x = out;
    }
    YK_RUN(t, copy, &args);
}

/* Copies from `by_head` to `by_part`, or back. Each part goes through a dense matrix, which can be
 * seen with a row for each head or for each token. So the launches do not grow with the heads. */
static void reorder(yk_tape *t, const interleaving *op, yk_matrix by_head, yk_matrix by_part,
                    bool backward)
{
    const int64_t tokens = op->x->rows.count, width = op->x->cols / op->parts;
    const int64_t head_dim = width / op->heads;
    const yk_matrix dense = yk_tape_alloc(t, op->x->rows, width, by_head.dtype);
    yk_matrix dense_heads = dense;
    dense_heads.stride = head_dim;
    by_head.stride = head_dim * op->parts;
    for (int32_t part = 0; part < op->parts && yk_tape_is_live(t); part++) {
        const yk_copy_args steps[] = {
            {.out = dense_heads,
             .x = yk_matrix_from(by_head, 0, part * head_dim),
             .rows = tokens * op->heads,
             .cols = head_dim},
            {.out = yk_matrix_from(by_part, 0, part * width),
             .x = dense,
             .rows = tokens,
             .cols = width},
        };
        copy_either_way(t, steps[backward], backward);
        copy_either_way(t, steps[!backward], backward);
    }
    yk_tape_release(t, dense);
}

static void deinterleave_backward(yk_tape *t, yk_tensor *out, const void *memo)
{
    const interleaving *op = memo;
    yk_matrix grad = yk_tape_alloc(t, out->rows, out->cols, out->grad.dtype);
    reorder(t, op, grad, out->grad, true);
    yk_tape_move_grad(t, op->x, &grad);
}

yk_tensor *yk_deinterleave(yk_tape *t, yk_tensor *x, int32_t heads, int32_t parts)
{
    yk_tensor *out = yk_tape_tensor(t, x->rows, x->cols, x->value.dtype);
    const interleaving op = {.x = x, .heads = heads, .parts = parts};
    reorder(t, &op, x->value, out->value, false);
    yk_tape_record(out, x->needs_grad, deinterleave_backward, op);
    return out;
}

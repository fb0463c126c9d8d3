#include "autograd/ops.h"

/* A norm of each of `parts` runs of x's columns, from `first_col` on. */
typedef struct {
    yk_tensor *x, *stats;
    yk_affine weights;
    int64_t first_col;
    int32_t parts;
    bool rms;
    const yk_residual_sum *sum; /* that made x, if this is x's first use; or NULL */
} norm;

static norm norm_of(yk_tape *t, yk_tensor *x, yk_affine weights, int32_t parts, bool rms)
{
    norm op = {x, .weights = weights, .parts = parts, .rms = rms};
    if (t->waiting && t->waiting->sum == x && parts == 1) {
        op.sum = t->waiting;
        t->waiting = NULL;
    }
    op.stats = yk_tape_tensor(t, x->rows, 2 * (int64_t)parts, YK_F32);
    x->saved = op.stats->saved = true;
    return op;
}

static void run_forward(yk_tape *t, const norm *op, const yk_tensor *out, float eps)
{
    if (!yk_tape_is_live(t))
        return;
    const yk_norm_args args = {.out = yk_matrix_from(out->value, 0, op->first_col),
                               .x = yk_matrix_from(op->x->value, 0, op->first_col),
                               .weight = yk_master(t, op->weights.weight).data,
                               .bias =
                                   op->weights.bias ? yk_master(t, op->weights.bias).data : NULL,
                               .stats = op->stats->value.data,
                               .rows = out->rows.count * op->parts,
                               .cols = op->weights.weight->cols,
                               .parts = op->parts,
                               .rms = op->rms,
                               .eps = eps};
    if (op->sum && !op->sum->is_added)
        YK_RUN_FUSED(t, add_norm, &(yk_add_norm_args){op->sum->args, args});
    else
        YK_RUN(t, norm, &args);
}

/* As the first use of a sum is the last to add to its gradient, it can make the branch's too. */
static void run_backward(yk_tape *t, const norm *op, const yk_tensor *out, yk_matrix x_grad,
                         bool accumulate)
{
    yk_add_norm_backward_args args = {0};
    if (op->sum) {
        args.branch = yk_tape_branch_grad(t, op->sum);
        args.branch_sums = yk_take_bias_grad(t, op->sum->branch);
    }
    if (!yk_tape_is_live(t))
        return;
    args.norm = (yk_norm_backward_args){.x_grad = yk_matrix_from(x_grad, 0, op->first_col),
                                        .out_grad = yk_matrix_from(out->grad, 0, op->first_col),
                                        .x = yk_matrix_from(op->x->value, 0, op->first_col),
                                        .weight = yk_master(t, op->weights.weight).data,
                                        .stats = op->stats->value.data,
                                        .weight_grad = yk_grad_or_null(t, op->weights.weight),
                                        .bias_grad = yk_grad_or_null(t, op->weights.bias),
                                        .rows = out->rows.count * op->parts,
                                        .cols = op->weights.weight->cols,
                                        .parts = op->parts,
                                        .rms = op->rms,
                                        .accumulate = accumulate};
    if (op->rms && out->saved && out->value.dtype != op->x->value.dtype)
        args.norm.out = out->value;
    if (op->sum)
        YK_RUN_FUSED(t, add_norm_backward, &args);
    else
        YK_RUN(t, norm_backward, &args.norm);
}

static void norm_backward(yk_tape *t, yk_tensor *out, const void *memo)
{
    const norm *op = memo;
    bool accumulate;
    yk_matrix x_grad = yk_tape_grad_of(t, op->x, &accumulate);
    run_backward(t, op, out, x_grad, accumulate);
}

static yk_tensor *whole_rows(yk_tape *t, norm op, float eps, yk_dtype dtype)
{
    yk_tensor *out = yk_tape_tensor(t, op.x->rows, op.x->cols, dtype);
    run_forward(t, &op, out, eps);
    yk_tape_record(out, norm_backward, op);
    return out;
}

yk_tensor *yk_layernorm(yk_tape *t, yk_tensor *x, yk_affine weights, float eps)
{
    return whole_rows(t, norm_of(t, x, weights, 1, false), eps, t->params->dtype);
}

yk_tensor *yk_layernorm_fp32(yk_tape *t, yk_tensor *x, yk_affine weights, float eps)
{
    return whole_rows(t, norm_of(t, x, weights, 1, false), eps, YK_F32);
}

yk_tensor *yk_rmsnorm(yk_tape *t, yk_tensor *x, const yk_param *gain, float eps)
{
    return whole_rows(t, norm_of(t, x, (yk_affine){gain, NULL}, 1, true), eps, t->params->dtype);
}

typedef struct {
    norm queries, keys;
} head_norms;

/* The values pass through as they are. */
static void copy_values(yk_tape *t, const norm *keys, yk_matrix to, yk_matrix from)
{
    int64_t width = keys->parts * keys->weights.weight->cols, first = keys->first_col + width;
    YK_RUN(t, copy,
           &(yk_copy_args){yk_matrix_from(to, 0, first), yk_matrix_from(from, 0, first),
                           keys->x->rows.count, width, NULL});
}

static void norm_heads_backward(yk_tape *t, yk_tensor *out, const void *memo)
{
    const head_norms *op = memo;
    yk_matrix grad = yk_tape_take(t, out->rows, out->cols, out->grad.dtype);
    run_backward(t, &op->queries, out, grad, false);
    run_backward(t, &op->keys, out, grad, false);
    copy_values(t, &op->keys, grad, out->grad);
    yk_tape_hand_grad(t, op->keys.x, &grad);
}

yk_tensor *yk_norm_heads(yk_tape *t, yk_tensor *qkv, const yk_param *query_gain,
                         const yk_param *key_gain, float eps, yk_attention_shape heads)
{
    head_norms op = {.queries = norm_of(t, qkv, (yk_affine){query_gain, NULL}, heads.heads, true)};
    op.keys = norm_of(t, qkv, (yk_affine){key_gain, NULL}, heads.kv_heads, true);
    op.keys.first_col = (int64_t)heads.heads * heads.head_dim;
    yk_tensor *out = yk_tape_tensor(t, qkv->rows, qkv->cols, qkv->value.dtype);
    run_forward(t, &op.queries, out, eps);
    run_forward(t, &op.keys, out, eps);
    copy_values(t, &op.keys, out->value, qkv->value);
    yk_tape_record(out, norm_heads_backward, op);
    return out;
}

/* LayerNorm and RMSNorm, fused with the residual sum before them where there is one. */
#include "autograd/norm.h"

/* A norm of each of `parts` runs of x's columns, from `first_col` on. Its result lies from
 * `first_out_col` on. */
typedef struct {
    yk_tensor *x, *stats;
    yk_affine weights;
    int32_t first_col, first_out_col, parts;
    bool rms;
    const yk_residual_sum *sum; /* that made x, if this is x's first use; or NULL */
} norm;

static norm norm_of(yk_tape *t, yk_tensor *x, yk_affine weights, int32_t parts, bool rms)
{
    norm op = {.x = x, .weights = weights, .parts = parts, .rms = rms};
    if (t->deferred_sum && t->deferred_sum->sum == x && parts == 1) {
        op.sum = t->deferred_sum;
        t->deferred_sum = NULL;
    }
    op.stats = yk_tape_tensor(t, x->rows, 2 * (int64_t)parts, YK_F32);
    return op;
}

static bool needs_grad(const norm *op)
{
    return op->x->needs_grad || yk_is_trained(op->weights.weight) ||
           yk_is_trained(op->weights.bias);
}

static void save_inputs(const norm *op, const yk_tensor *out)
{
    yk_tape_save(out, op->x);
    yk_tape_save(out, op->stats);
}

static void run_forward(yk_tape *t, const norm *op, const yk_tensor *out, float eps)
{
    /* Before the test below, so that a trace sees who reads them. */
    const float *weight = yk_master(t, op->weights.weight).data;
    const float *bias = op->weights.bias ? yk_master(t, op->weights.bias).data : NULL;
    if (!yk_tape_is_live(t))
        return;
    const yk_norm_args args = {.out = yk_matrix_from(out->value, 0, op->first_out_col),
                               .x = yk_matrix_from(op->x->value, 0, op->first_col),
                               .weight = weight,
                               .bias = bias,
                               .stats = op->stats->value.data,
                               .rows = out->rows.count * op->parts,
                               .cols = op->weights.weight->cols,
                               .parts = op->parts,
                               .rms = op->rms,
                               .eps = eps,
                               .weight_offset = op->weights.weight->gain_offset};
    if (op->sum && !op->sum->is_added)
        YK_RUN_FUSED(t, add_norm, &(yk_add_norm_args){.add = op->sum->args, .norm = args});
    else
        YK_RUN(t, norm, &args);
}

/* `x_grad` may be absent. A sum's first consumer is the last to add to its gradient, so the same
 * kernel can go on to the gradient of the sum's branch. */
static void run_backward(yk_tape *t, const norm *op, const yk_tensor *out, yk_matrix x_grad,
                         bool accumulate)
{
    yk_add_norm_backward_args args = {0};
    bool with_branch = op->sum && op->sum->branch->needs_grad;
    if (with_branch) {
        args.branch = yk_tape_branch_grad(t, op->sum);
        args.branch_sums = yk_claim_bias_grad(t, op->sum->branch);
    }
    if (!yk_tape_is_live(t))
        return;
    if (x_grad.data)
        x_grad = yk_matrix_from(x_grad, 0, op->first_col);
    args.norm = (yk_norm_backward_args){.x_grad = x_grad,
                                        .out_grad = yk_matrix_from(out->grad, 0, op->first_out_col),
                                        .x = yk_matrix_from(op->x->value, 0, op->first_col),
                                        .weight = yk_master(t, op->weights.weight).data,
                                        .stats = op->stats->value.data,
                                        .weight_grad = yk_grad_or_null(t, op->weights.weight),
                                        .bias_grad = yk_grad_or_null(t, op->weights.bias),
                                        .rows = out->rows.count * op->parts,
                                        .cols = op->weights.weight->cols,
                                        .parts = op->parts,
                                        .rms = op->rms,
                                        .accumulate = accumulate,
                                        .weight_offset = op->weights.weight->gain_offset};
    if (op->rms && out->saved && out->value.dtype != YK_F32 && op->x->value.dtype == YK_F32)
        args.norm.out = out->value;
    if (with_branch)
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
    yk_tape_record(out, needs_grad(&op), norm_backward, op);
    save_inputs(&op, out);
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

yk_tensor *yk_rmsnorm_as(yk_tape *t, yk_tensor *x, const yk_param *gain, float eps, yk_dtype dtype)
{
    return whole_rows(t, norm_of(t, x, (yk_affine){.weight = gain}, 1, true), eps, dtype);
}

yk_tensor *yk_rmsnorm(yk_tape *t, yk_tensor *x, const yk_param *gain, float eps)
{
    return yk_rmsnorm_as(t, x, gain, eps, t->params->dtype);
}

/* Of the queries, the keys and the values, as far as they have one. */
typedef struct {
    norm norms[3];
    int count;
} head_norms;

/* The columns after the last norm's pass through as they are. */
static void copy_rest(yk_tape *t, const head_norms *op, yk_matrix to, yk_matrix from)
{
    const norm *last = &op->norms[op->count - 1];
    const int64_t first = last->first_col + last->parts * last->weights.weight->cols;
    if (first < last->x->cols)
        YK_RUN(t, copy,
               &(yk_copy_args){.out = yk_matrix_from(to, 0, first),
                               .x = yk_matrix_from(from, 0, first),
                               .rows = last->x->rows.count,
                               .cols = last->x->cols - first});
}

static void norm_heads_backward(yk_tape *t, yk_tensor *out, const void *memo)
{
    const head_norms *op = memo;
    yk_tensor *qkv = op->norms[0].x;
    yk_matrix grad = {0};
    if (qkv->needs_grad)
        grad = yk_tape_alloc(t, out->rows, qkv->cols, qkv->grad_dtype);
    for (int i = 0; i < op->count; i++) {
        const norm *part = &op->norms[i];
        const bool rereads_keys = part->first_col != part->first_out_col;
        if (needs_grad(part))
            run_backward(t, part, out, grad, rereads_keys && grad.data);
    }
    if (qkv->needs_grad) {
        copy_rest(t, op, grad, out->grad);
        yk_tape_move_grad(t, qkv, &grad);
    }
}

yk_tensor *yk_norm_heads(yk_tape *t, yk_tensor *qkv, yk_head_gains gains, float eps,
                         yk_attention_shape heads)
{
    const yk_param *in_order[] = {gains.query, gains.key, gains.value};
    const int32_t kv_width = heads.kv_heads * heads.head_dim;
    const int32_t width = heads.heads * heads.head_dim + 2 * kv_width;
    head_norms op = {.count = !heads.kv_heads ? 1 : gains.value ? 3 : 2};
    bool is_needed = false;
    yk_tape_flush(t);
    for (int32_t i = 0, first = 0; i < op.count; i++) {
        norm *part = &op.norms[i];
        *part = norm_of(t, qkv, (yk_affine){.weight = in_order[i]},
                        i == 0 ? heads.heads : heads.kv_heads, true);
        part->first_out_col = first;
        part->first_col = first < qkv->cols ? first : first - kv_width;
        first += part->parts * heads.head_dim;
        is_needed |= needs_grad(part);
    }
    yk_tensor *out = yk_tape_tensor(t, qkv->rows, width, qkv->value.dtype);
    yk_tape_record(out, is_needed, norm_heads_backward, op);
    for (int i = 0; i < op.count; i++) {
        run_forward(t, &op.norms[i], out, eps);
        save_inputs(&op.norms[i], out);
    }
    copy_rest(t, &op, out->value, qkv->value);
    return out;
}

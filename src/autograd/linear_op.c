#include "autograd/linear_op.h"

static const yk_matrix absent;

static bool is_transposed(const yk_param *weight)
{
    return weight->kind == YK_LINEAR_TRANSPOSED;
}

static int64_t inputs_of(const yk_param *weight)
{
    return is_transposed(weight) ? weight->rows : weight->cols;
}

static int64_t outputs_of(const yk_param *weight)
{
    return is_transposed(weight) ? weight->cols : weight->padded_rows;
}

/* `residual` may be absent. */
static void run_product(yk_tape *t, const yk_matmul_args *args, yk_matrix residual)
{
    t->flops += 2 * (double)args->m * (double)args->n * (double)args->k;
    if (residual.data)
        YK_RUN(t, matmul_add, &(yk_matmul_add_args){*args, residual});
    else
        YK_RUN(t, matmul, args);
}

/* out = layer(x) + residual, which may be absent or `out` itself. */
static void multiply(yk_tape *t, yk_matrix out, yk_matrix x, int64_t rows, yk_affine layer,
                     yk_matrix residual)
{
    const void *bias = NULL;
    if (layer.bias)
        bias = (out.dtype == YK_F32 ? yk_master : yk_working)(t, layer.bias).data;
    bool accumulate = residual.data == out.data;
    run_product(t,
                &(yk_matmul_args){.out = out,
                                  .a = x,
                                  .b = yk_working(t, layer.weight),
                                  .bias = bias,
                                  .m = rows,
                                  .n = outputs_of(layer.weight),
                                  .k = inputs_of(layer.weight),
                                  .b_transposed = !is_transposed(layer.weight),
                                  .accumulate = accumulate},
                accumulate ? absent : residual);
}

static void add_weight_grad(yk_tape *t, const yk_param *weight, yk_matrix out_grad, yk_matrix x,
                            int64_t rows)
{
    bool accumulate;
    yk_matrix grad = yk_whole_grad(t, weight, &accumulate);
    run_product(t,
                &(yk_matmul_args){.out = grad,
                                  .a = is_transposed(weight) ? x : out_grad,
                                  .b = is_transposed(weight) ? out_grad : x,
                                  .m = weight->padded_rows,
                                  .n = weight->cols,
                                  .k = rows,
                                  .a_transposed = true,
                                  .accumulate = accumulate},
                absent);
}

static void find_input_grad(yk_tape *t, const yk_param *weight, yk_matrix out_grad,
                            yk_matrix x_grad, int64_t rows, bool accumulate)
{
    run_product(t,
                &(yk_matmul_args){.out = x_grad,
                                  .a = out_grad,
                                  .b = yk_working(t, weight),
                                  .m = rows,
                                  .n = inputs_of(weight),
                                  .k = outputs_of(weight),
                                  .b_transposed = is_transposed(weight),
                                  .accumulate = accumulate},
                absent);
}

/* One adapter at work. Its inner values are cheap, so the backward pass makes them again. */
typedef struct {
    const yk_adapter *adapter;
    yk_dropout_add_args dropping;
    yk_matrix input;   /* x, or `dropped` */
    yk_matrix dropped; /* absent if the adapter has no dropout */
    yk_matrix low;     /* scale * down(input) */
} adapting;

static void scale_low(yk_tape *t, const adapting *a, int64_t rows)
{
    YK_RUN(t, dropout_add,
           &(yk_dropout_add_args){.out = a->low,
                                  .x = a->low,
                                  .rows = rows,
                                  .cols = a->adapter->down->rows,
                                  .factor = a->adapter->scale});
}

static adapting go_down(yk_tape *t, const yk_linear_op *product, int index, int64_t first,
                        yk_extent rows)
{
    const yk_tensor *x = product->x;
    adapting a = {.adapter = &product->layer.weight->adapters[index],
                  .input = yk_matrix_from(x->value, first, 0)};
    if (a.adapter->dropout > 0) {
        a.dropped = yk_tape_take(t, rows, x->cols, t->params->dtype);
        a.dropping = (yk_dropout_add_args){
            .out = a.dropped,
            .x = a.input,
            .rows = rows.count,
            .cols = x->cols,
            .factor = 1,
            .dropout = product->dropouts[index],
            .places = first ? x->rows.places + first : x->rows.places,
            .positions = first ? x->rows.positions + first : x->rows.positions};
        YK_RUN(t, dropout_add, &a.dropping);
        a.input = a.dropped;
    }
    a.low = yk_tape_take(t, rows, a.adapter->down->rows, t->params->dtype);
    multiply(t, a.low, a.input, rows.count, (yk_affine){a.adapter->down, NULL}, absent);
    scale_low(t, &a, rows.count);
    return a;
}

static void finish(yk_tape *t, const adapting *a)
{
    yk_tape_give_back(t, a->low);
    yk_tape_give_back(t, a->dropped);
}

/* `low` and `dropped` turn into their own gradients. */
static void adapter_backward(yk_tape *t, const adapting *a, yk_matrix out_grad, yk_matrix x_grad,
                             int64_t rows)
{
    out_grad = yk_matrix_from(out_grad, 0, a->adapter->first_output);
    add_weight_grad(t, a->adapter->up, out_grad, a->low, rows);
    find_input_grad(t, a->adapter->up, out_grad, a->low, rows, false);
    scale_low(t, a, rows);
    add_weight_grad(t, a->adapter->down, a->low, a->input, rows);
    if (!a->dropped.data) {
        find_input_grad(t, a->adapter->down, a->low, x_grad, rows, true);
        return;
    }
    find_input_grad(t, a->adapter->down, a->low, a->dropped, rows, false);
    yk_dropout_add_args add = a->dropping;
    add.x = a->dropped;
    add.out = add.residual = x_grad;
    YK_RUN(t, dropout_add, &add);
}

yk_linear_op yk_linear_op_of(yk_tape *t, yk_tensor *x, yk_affine layer)
{
    yk_linear_op product = {
        .layer = layer, .source = x, .x = yk_apply_dropout(t, x, YK_NO_DROPOUT)};
    product.x->saved |= !layer.weight->frozen || layer.weight->adapter_count > 0;
    for (int i = 0; i < layer.weight->adapter_count; i++)
        product.dropouts[i] = yk_tape_fixed_dropout(t, layer.weight->adapters[i].dropout);
    return product;
}

int64_t yk_linear_op_width(const yk_linear_op *product)
{
    return outputs_of(product->layer.weight);
}

void yk_linear_op_forward(yk_tape *t, const yk_linear_op *product, int64_t first, yk_extent rows,
                          yk_matrix out, yk_matrix residual)
{
    multiply(t, out, yk_matrix_from(product->x->value, first, 0), rows.count, product->layer,
             residual);
    for (int i = 0; i < product->layer.weight->adapter_count; i++) {
        adapting a = go_down(t, product, i, first, rows);
        yk_matrix adapted = yk_matrix_from(out, 0, a.adapter->first_output);
        multiply(t, adapted, a.low, rows.count, (yk_affine){a.adapter->up, NULL}, adapted);
        finish(t, &a);
    }
}

void yk_linear_op_backward(yk_tape *t, const yk_linear_op *product, int64_t first, yk_extent rows,
                           yk_matrix out_grad, yk_matrix x_grad, bool accumulate)
{
    yk_affine layer = product->layer;
    x_grad = yk_matrix_from(x_grad, first, 0);
    if (yk_grad_or_null(t, layer.bias))
        YK_RUN(t, deferred_column_sum,
               &(yk_column_sum_args){yk_grad_or_null(t, layer.bias), out_grad, rows.count,
                                     outputs_of(layer.weight)});
    if (!layer.weight->frozen)
        add_weight_grad(t, layer.weight, out_grad, yk_matrix_from(product->x->value, first, 0),
                        rows.count);
    find_input_grad(t, layer.weight, out_grad, x_grad, rows.count, accumulate);
    for (int i = 0; i < layer.weight->adapter_count; i++) {
        adapting a = go_down(t, product, i, first, rows);
        adapter_backward(t, &a, out_grad, x_grad, rows.count);
        finish(t, &a);
    }
}

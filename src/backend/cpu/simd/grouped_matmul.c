/* The matmuls of a mixture of experts: one for each group, all shared out among one team. */
#include "backend/cpu/simd/matmul.h"

static int64_t rows_in_group(yk_groups groups, int64_t group)
{
    return groups.starts[group + 1] - groups.starts[group];
}

/* A CPU with matmul instructions for 16 bits has them only in the device's own matmul. */
static void solve_groups(yk_device *device, const matmul_series *series, yk_dtype dtype,
                         bool is_plain)
{
    if (dtype == YK_F32 || !device->can_multiply[dtype] || !is_plain) {
        SIMD(solve_series)((yk_cpu *)device, series);
        return;
    }
    for (int64_t group = 0; group < series->count; group++) {
        const yk_matmul_args args = series->problem_at(series->context, group).args;
        if (args.k > 0)
            device->backend->matmul(device, &args);
    }
}

typedef struct {
    const yk_grouped_matmul_args *args;
    yk_quantized_matrix stack;
    bool is_plain; /* b is an ordinary matrix in a's dtype */
} grouped_product;

static matmul_problem product_of_group(const void *context, int64_t group)
{
    const grouped_product *product = context;
    const yk_grouped_matmul_args *args = product->args;
    const int64_t first = args->groups.starts[group];
    const int64_t first_b_row = group * (args->b_transposed ? args->n : args->k);
    matmul_problem problem = {.args = {.out = row_of(args->out, first),
                                       .a = row_of(args->a, first),
                                       .m = rows_in_group(args->groups, group),
                                       .n = args->n,
                                       .k = args->k,
                                       .b_transposed = args->b_transposed,
                                       .accumulate = args->accumulate}};
    if (product->is_plain) {
        const yk_matrix stack = {args->b.values, args->b.shape.dtype, args->b.shape.cols};
        problem.args.b = row_of(stack, first_b_row);
    } else {
        problem.quantized = &product->stack;
        problem.first_b_row = first_b_row;
    }
    return problem;
}

void SIMD(grouped_matmul)(yk_device *device, const yk_grouped_matmul_args *args)
{
    if (args->groups.rows == 0)
        return;
    const yk_quantized_shape shape = args->b.shape;
    const grouped_product product = {
        .args = args,
        .stack = {.parts = {args->b}, .part_count = 1, .is_packed = args->is_packed},
        .is_plain = shape.quantization == YK_UNQUANTIZED && shape.dtype == args->a.dtype &&
                    !args->is_packed};
    const matmul_series series = {
        .problem_at = product_of_group, .context = &product, .count = args->groups.count};
    solve_groups(device, &series, args->a.dtype, product.is_plain);
}

static matmul_problem weight_grad_of_group(const void *context, int64_t group)
{
    const yk_grouped_gradient_args *args = context;
    const int64_t first = args->groups.starts[group];
    return (matmul_problem){.args = {.out = row_of(args->out, group * args->m),
                                     .a = row_of(args->a, first),
                                     .b = row_of(args->b, first),
                                     .m = args->m,
                                     .n = args->n,
                                     .k = rows_in_group(args->groups, group),
                                     .a_transposed = true,
                                     .accumulate = args->accumulate}};
}

static void clear_empty_groups(yk_device *device, const yk_grouped_gradient_args *args)
{
#pragma omp parallel for schedule(dynamic) num_threads(threads_for(device, args->m * args->n))
    for (int64_t group = 0; group < args->groups.count; group++)
        for (int64_t row = 0; row < args->m && rows_in_group(args->groups, group) == 0; row++)
            memset(row_of(args->out, group * args->m + row).data, 0, args->n * sizeof(float));
}

void SIMD(grouped_gradient)(yk_device *device, const yk_grouped_gradient_args *args)
{
    if (args->groups.rows == 0)
        return;
    if (!args->accumulate)
        clear_empty_groups(device, args);
    const matmul_series series = {
        .problem_at = weight_grad_of_group, .context = args, .count = args->groups.count};
    solve_groups(device, &series, args->a.dtype, true);
}

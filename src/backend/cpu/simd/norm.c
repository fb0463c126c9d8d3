#include "backend/cpu/simd/kernels.h"

#define PART(matrix, row) yk_matrix_part(args->matrix, row, args->parts, args->cols)

/* The mean of x - center, or of its squares. In pieces, since a long fp32 sum of like values rounds
 * the same way each time. */
INLINE float mean_about(yk_matrix x, int64_t cols, float center, bool squares)
{
    const int64_t piece = (int64_t)16 * LANES;
    vec total = splat(0);
    for (int64_t first = 0; first < cols; first += piece) {
        vec sums = splat(0);
        FOR_VECTORS (offset, left, YK_MIN(piece, cols - first)) {
            vec centered = first_lanes(load(x, first + offset, left) - center, left, 0);
            sums += squares ? centered * centered : centered;
        }
        total += sums;
    }
    return sum_of_lanes(total) / (float)cols;
}

static void norm_row(const yk_norm_args *args, int64_t row)
{
    yk_matrix out = PART(out, row), x = PART(x, row);
    yk_matrix weight = floats(args->weight), bias = floats(args->bias);
    const float offset = args->weight_offset;
    float mean = args->rms ? 0 : mean_about(x, args->cols, 0, false);
    float rstd = 1 / sqrtf(mean_about(x, args->cols, mean, true) + args->eps);
    FOR_VECTORS (col, left, args->cols) {
        vec normal = (load(x, col, left) - mean) * rstd;
        vec shift = bias.data ? load(bias, col, left) : splat(0);
        store(out, col, left, normal * (load(weight, col, left) + offset) + shift);
    }
    args->stats[2 * row] = mean;
    args->stats[2 * row + 1] = rstd;
}

void SIMD(norm)(yk_device *device, const yk_norm_args *args)
{
#pragma omp parallel for num_threads(threads_for(device, args->rows * args->cols))
    for (int64_t row = 0; row < args->rows; row++)
        norm_row(args, row);
}

/* The norm finds the row's sum in the cache. */
void SIMD(add_norm)(yk_device *device, const yk_add_norm_args *args)
{
#pragma omp parallel for num_threads(threads_for(device, args->add.rows * args->add.cols))
    for (int64_t row = 0; row < args->add.rows; row++) {
        SIMD(dropout_add_row)(&args->add, row);
        norm_row(&args->norm, row);
    }
}

static void input_grad_row(const yk_norm_backward_args *args, int64_t row)
{
    yk_matrix x_grad = PART(x_grad, row), out_grad = PART(out_grad, row);
    yk_matrix x = PART(x, row), weight = floats(args->weight);
    float mean = args->stats[2 * row], rstd = args->stats[2 * row + 1];
    const float offset = args->weight_offset;
    vec sums = splat(0), projections = splat(0);
    FOR_VECTORS (col, left, args->cols) {
        vec grad = load(out_grad, col, left) * (load(weight, col, left) + offset);
        sums += grad;
        projections += grad * ((load(x, col, left) - mean) * rstd);
    }
    float mean_grad = args->rms ? 0 : sum_of_lanes(sums) / (float)args->cols;
    float mean_projection = sum_of_lanes(projections) / (float)args->cols;
    FOR_VECTORS (col, left, args->cols) {
        vec grad = load(out_grad, col, left) * (load(weight, col, left) + offset);
        vec normal = (load(x, col, left) - mean) * rstd;
        vec result = (grad - mean_grad - normal * mean_projection) * rstd;
        store(x_grad, col, left, args->accumulate ? result + load(x_grad, col, left) : result);
    }
}

static void add_sums(float *totals, const vec *sums, int64_t cols)
{
    FOR_VECTORS (col, left, cols)
        store(floats(totals), col, left, load(floats(totals), col, left) + sums[col / LANES]);
}

static void weight_grad_strip(const yk_norm_backward_args *args, int64_t first, int64_t cols)
{
    vec weight_sums[STRIP_COLS / LANES] = {0}, bias_sums[STRIP_COLS / LANES] = {0};
    for (int64_t row = 0; row < args->rows; row++) {
        yk_matrix out_grad = yk_matrix_from(PART(out_grad, row), 0, first);
        yk_matrix x = yk_matrix_from(PART(x, row), 0, first);
        float mean = args->stats[2 * row], rstd = args->stats[2 * row + 1];
        FOR_VECTORS (col, left, cols) {
            vec grad = load(out_grad, col, left);
            weight_sums[col / LANES] += grad * ((load(x, col, left) - mean) * rstd);
            bias_sums[col / LANES] += grad;
        }
    }
    if (args->weight_grad)
        add_sums(args->weight_grad + first, weight_sums, cols);
    if (args->bias_grad)
        add_sums(args->bias_grad + first, bias_sums, cols);
}

/* `branch` may be NULL. */
static void run_backward(yk_device *device, const yk_norm_backward_args *args,
                         const yk_dropout_add_args *branch)
{
    int64_t trained_cols = args->weight_grad || args->bias_grad ? args->cols : 0;
    int64_t grad_rows = args->x_grad.data ? args->rows : 0;
#pragma omp parallel num_threads(threads_for(device, args->rows * args->cols))
    {
#pragma omp for
        for (int64_t first = 0; first < trained_cols; first += STRIP_COLS)
            weight_grad_strip(args, first, YK_MIN(STRIP_COLS, args->cols - first));
#pragma omp for nowait
        for (int64_t row = 0; row < grad_rows; row++) {
            input_grad_row(args, row);
            if (branch)
                SIMD(dropout_add_row)(branch, row);
        }
    }
}

void SIMD(norm_backward)(yk_device *device, const yk_norm_backward_args *args)
{
    run_backward(device, args, NULL);
}

void SIMD(add_norm_backward)(yk_device *device, const yk_add_norm_backward_args *args)
{
    const yk_dropout_add_args *branch = &args->branch;
    const yk_column_sum_args sum = {
        .sums = args->branch_sums, .x = branch->out, .rows = branch->rows, .cols = branch->cols};
    run_backward(device, &args->norm, branch);
    if (sum.sums)
        SIMD(column_sum)(device, &sum);
}

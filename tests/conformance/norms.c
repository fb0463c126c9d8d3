#include "harness.h"

typedef struct {
    array *x, *weight, *stats;
    int64_t rows, cols; /* as the kernel counts them */
    int32_t parts;
    bool rms;
    float weight_offset;
    bool of_a_sum; /* x is a residual sum, and the kernels are the fused ones */
    dropout_case branch_dropout;
} norm_inputs;

/* Parts lie side by side, so by the kernel's rows and columns the values are in order too. */
#define PART(a, row, col) ((a)->values[(row) * in->cols + (col)])
#define PART_SLACK(a, row, col) ((a)->slack[(row) * in->cols + (col)])

static double weight_at(const norm_inputs *in, int64_t col)
{
    return (float)AT(in->weight, 0, col) + in->weight_offset;
}

static double normalized(const norm_inputs *in, int64_t row, int64_t col)
{
    return (PART(in->x, row, col) - AT(in->stats, row, 0)) * AT(in->stats, row, 1);
}

/* What x holds becomes the residual, and the kernel writes x. */
static void run_add_norm(const norm_inputs *in, yk_norm_args args)
{
    array *x = in->x, *branch = any_array(x->rows, x->cols, 0.5),
          *residual = any_array(x->rows, x->cols, NAN);
    FOR_ELEMENTS (row, col, x) {
        AT(residual, row, col) = AT(x, row, col);
        AT(x, row, col) = NAN;
    }
    upload(residual);
    upload(x);
    RUN_FUSED(add_norm,
              {x->matrix, branch->matrix, residual->matrix, x->rows, x->cols,
               DROPOUT_ARGS(in->branch_dropout)},
              args);
    FOR_ELEMENTS (row, col, x) {
        AT(x, row, col) = AT(residual, row, col) +
                          AT(branch, row, col) * dropout_case_factor(&in->branch_dropout, row, col);
        SLACK(x, row, col) = 4 * ROUNDING;
    }
    expect(x);
}

static void check_forward(const norm_inputs *in, double center)
{
    const array *x = in->x;
    array *stats = in->stats, *bias = maybe() ? float_array(1, in->cols, 1) : NULL;
    array *out = any_array(x->rows, x->cols, NAN);
    const float eps = 1e-3f;
    const yk_norm_args args = {out->matrix,
                               x->matrix,
                               in->weight->matrix.data,
                               matrix_of(bias).data,
                               stats->matrix.data,
                               in->rows,
                               in->cols,
                               in->parts,
                               in->rms,
                               eps,
                               in->weight_offset};
    if (in->of_a_sum)
        run_add_norm(in, args);
    else
        device->backend->norm(device, &args);

    double mean_slack = 8 * ROUNDING * (1 + center) * log2(2 + (double)in->cols);
    for (int64_t row = 0; row < in->rows; row++) {
        double mean = 0, variance = 0;
        for (int64_t col = 0; col < in->cols && !in->rms; col++)
            mean += PART(x, row, col) / (double)in->cols;
        for (int64_t col = 0; col < in->cols; col++)
            variance += pow(PART(x, row, col) - mean, 2) / (double)in->cols;
        AT(stats, row, 0) = mean;
        AT(stats, row, 1) = 1 / sqrt(variance + eps);
        SLACK(stats, row, 0) = mean_slack;
        SLACK(stats, row, 1) = 32 * ROUNDING * AT(stats, row, 1);
    }
    expect(stats);
    for (int64_t row = 0; row < in->rows; row++) {
        for (int64_t col = 0; col < in->cols; col++) {
            PART(out, row, col) =
                normalized(in, row, col) * weight_at(in, col) + (bias ? AT(bias, 0, col) : 0);
            PART_SLACK(out, row, col) = 16 * ROUNDING;
        }
    }
    expect(out);
}

static void expect_branch_grad(const norm_inputs *in, const array *x_grad, array *branch_grad,
                               array *sums)
{
    FOR_ELEMENTS (row, col, x_grad) {
        AT(branch_grad, row, col) =
            AT(x_grad, row, col) * dropout_case_factor(&in->branch_dropout, row, col);
        SLACK(branch_grad, row, col) = 2 * ROUNDING * fabs(AT(branch_grad, row, col));
    }
    expect(branch_grad);
    if (sums)
        expect_column_sums(sums, branch_grad);
}

/* The norm's result in 16 bits, or NULL. x moves by its rounding, so that either gives one
 * gradient. Some weights are too small to divide by. */
static array *some_matching_out(const norm_inputs *in)
{
    const yk_dtype dtype = some_dtype();
    if (!in->rms || in->parts > 1 || in->x->matrix.dtype != YK_F32 || dtype == YK_F32)
        return NULL;
    AT(in->weight, 0, below(in->cols)) = -in->weight_offset;
    AT(in->weight, 0, below(in->cols)) = 1e-9 - in->weight_offset;
    upload(in->weight);
    array *out = make_array(in->rows, in->cols, dtype, 1, ANY_LAYOUT);
    FOR_ELEMENTS (row, col, out)
        AT(out, row, col) = normalized(in, row, col) * weight_at(in, col);
    upload(out);
    FOR_ELEMENTS (row, col, out)
        if (fabs(weight_at(in, col)) > 1e-4)
            AT(in->x, row, col) = AT(out, row, col) / weight_at(in, col) / AT(in->stats, row, 1);
    upload(in->x);
    return out;
}

static void check_backward(const norm_inputs *in)
{
    int64_t rows = in->rows, cols = in->cols;
    bool has_x_grad = in->of_a_sum || below(4);
    bool accumulate = has_x_grad && maybe(), trained = below(3), has_bias = maybe();
    array *out_grad = any_array(in->x->rows, in->x->cols, 1),
          *x_grad = make_array(in->x->rows, in->x->cols, in->of_a_sum ? YK_F32 : some_dtype(),
                               accumulate ? 1 : NAN, ANY_LAYOUT);
    array *weight_grad = float_array(1, cols, 1), *bias_grad = float_array(1, cols, 1);
    array *branch_grad = in->of_a_sum ? any_array(rows, cols, NAN) : NULL;
    array *branch_sums = in->of_a_sum && below(4) ? float_array(1, cols, 1) : NULL;
    const yk_norm_backward_args args = {matrix_of(has_x_grad ? x_grad : NULL),
                                        out_grad->matrix,
                                        in->x->matrix,
                                        in->weight->matrix.data,
                                        in->stats->matrix.data,
                                        trained ? weight_grad->matrix.data : NULL,
                                        has_bias ? bias_grad->matrix.data : NULL,
                                        rows,
                                        cols,
                                        in->parts,
                                        in->rms,
                                        accumulate,
                                        matrix_of(some_matching_out(in)),
                                        in->weight_offset};
    if (branch_grad)
        RUN_FUSED(add_norm_backward, args,
                  {branch_grad->matrix,
                   x_grad->matrix,
                   {0},
                   rows,
                   cols,
                   DROPOUT_ARGS(in->branch_dropout)},
                  matrix_of(branch_sums).data);
    else
        device->backend->norm_backward(device, &args);
    device->backend->finish_sums(device);

    for (int64_t row = 0; row < rows; row++) {
        double rstd = AT(in->stats, row, 1), mean = 0, projection = 0;
        for (int64_t col = 0; col < cols; col++) {
            double grad = PART(out_grad, row, col) * weight_at(in, col);
            mean += in->rms ? 0 : grad / (double)cols;
            projection += grad * normalized(in, row, col) / (double)cols;
        }
        for (int64_t col = 0; col < cols; col++) {
            double grad = PART(out_grad, row, col), normal = normalized(in, row, col);
            PART(x_grad, row, col) =
                (accumulate ? PART(x_grad, row, col) : 0) +
                rstd * (grad * weight_at(in, col) - mean - normal * projection);
            PART_SLACK(x_grad, row, col) = 16 * ROUNDING * (1 + rstd);
            AT(weight_grad, 0, col) += trained ? grad * normal : 0;
            AT(bias_grad, 0, col) += has_bias ? grad : 0;
            SLACK(weight_grad, 0, col) = SLACK(bias_grad, 0, col) += 8 * ROUNDING;
        }
    }
    if (has_x_grad)
        expect(x_grad);
    expect(weight_grad);
    expect(bias_grad);
    if (branch_grad)
        expect_branch_grad(in, x_grad, branch_grad, branch_sums);
}

CHECK(norms_both_ways, 70)
{
    bool is_wide = below(8) == 0;
    int64_t rows = is_wide ? 3 : some_size(80, 3000) - 1;
    int64_t cols = is_wide ? 4090 + some_size(4200, 9000) : some_size(420, 1700);
    bool of_a_sum = maybe();
    int32_t parts = is_wide || of_a_sum || maybe() ? 1 : 3;
    norm_inputs in = {.x = make_array(rows / parts, cols * parts, of_a_sum ? YK_F32 : some_dtype(),
                                      1, maybe() ? ALIGNED : ANY_LAYOUT),
                      .rows = rows / parts * parts,
                      .cols = cols,
                      .parts = parts,
                      .rms = maybe(),
                      .weight_offset = maybe() ? 1.0f : 0.0f,
                      .of_a_sum = of_a_sum,
                      .branch_dropout = some_dropout_case(rows)};
    in.weight = float_array(1, cols, 1);
    in.stats = float_array(in.rows, 2, NAN);
    /* Far from zero, a variance taken from the sum of squares would lose its digits. */
    double center = maybe() ? 0 : 50;
    FOR_ELEMENTS (row, col, in.x)
        AT(in.x, row, col) += center;
    upload(in.x);
    check_forward(&in, center);
    check_backward(&in);
}

int check_norms(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(norms_both_ways)};
    return cmocka_run_group_tests_name("norms", tests, NULL, NULL);
}

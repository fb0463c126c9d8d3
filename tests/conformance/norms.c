#include "harness.h"

typedef struct {
    array *x, *weight, *stats;
    int64_t rows, cols; /* as the kernel counts them */
    int32_t parts;
    bool rms;
} norm_inputs;

/* Parts lie side by side, so by the kernel's rows and columns the values are in order too. */
#define PART(a, row, col) ((a)->values[(row) * in->cols + (col)])
#define PART_SLACK(a, row, col) ((a)->slack[(row) * in->cols + (col)])

static double normalized(const norm_inputs *in, int64_t row, int64_t col)
{
    return (PART(in->x, row, col) - AT(in->stats, row, 0)) * AT(in->stats, row, 1);
}

static void check_forward(const norm_inputs *in, double center)
{
    const array *x = in->x;
    array *stats = in->stats, *bias = maybe() ? float_array(1, in->cols, 1) : NULL;
    array *out = any_array(x->rows, x->cols, NAN);
    const float eps = 1e-3f;
    RUN(norm, out->matrix, x->matrix, in->weight->matrix.data, matrix_of(bias).data,
        stats->matrix.data, in->rows, in->cols, in->parts, in->rms, eps);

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
                normalized(in, row, col) * AT(in->weight, 0, col) + (bias ? AT(bias, 0, col) : 0);
            PART_SLACK(out, row, col) = 16 * ROUNDING;
        }
    }
    expect(out);
}

static void check_backward(const norm_inputs *in)
{
    int64_t rows = in->rows, cols = in->cols;
    bool accumulate = maybe(), trained = below(4), has_bias = trained && maybe();
    array *out_grad = any_array(in->x->rows, in->x->cols, 1),
          *x_grad = any_array(in->x->rows, in->x->cols, accumulate ? 1 : NAN);
    array *weight_grad = float_array(1, cols, 1), *bias_grad = float_array(1, cols, 1);
    RUN(norm_backward, x_grad->matrix, out_grad->matrix, in->x->matrix, in->weight->matrix.data,
        in->stats->matrix.data, trained ? weight_grad->matrix.data : NULL,
        has_bias ? bias_grad->matrix.data : NULL, rows, cols, in->parts, in->rms, accumulate);

    for (int64_t row = 0; row < rows; row++) {
        double rstd = AT(in->stats, row, 1), mean = 0, projection = 0;
        for (int64_t col = 0; col < cols; col++) {
            double grad = PART(out_grad, row, col) * AT(in->weight, 0, col);
            mean += in->rms ? 0 : grad / (double)cols;
            projection += grad * normalized(in, row, col) / (double)cols;
        }
        for (int64_t col = 0; col < cols; col++) {
            double grad = PART(out_grad, row, col), normal = normalized(in, row, col);
            PART(x_grad, row, col) =
                (accumulate ? PART(x_grad, row, col) : 0) +
                rstd * (grad * AT(in->weight, 0, col) - mean - normal * projection);
            PART_SLACK(x_grad, row, col) = 16 * ROUNDING * (1 + rstd);
            AT(weight_grad, 0, col) += trained ? grad * normal : 0;
            AT(bias_grad, 0, col) += has_bias ? grad : 0;
            SLACK(weight_grad, 0, col) = SLACK(bias_grad, 0, col) += 8 * ROUNDING;
        }
    }
    expect(x_grad);
    expect(weight_grad);
    expect(bias_grad);
}

CHECK(norms_both_ways, 50)
{
    bool is_wide = below(8) == 0;
    int64_t rows = is_wide ? 3 : some_size(80, 3000) - 1;
    int64_t cols = is_wide ? 4090 + some_size(4200, 9000) : some_size(420, 1700);
    int32_t parts = is_wide || maybe() ? 1 : 3;
    norm_inputs in = {.x = any_array(rows / parts, cols * parts, 1),
                      .rows = rows / parts * parts,
                      .cols = cols,
                      .parts = parts,
                      .rms = maybe()};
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

/* Rows count through the whole stack. totals[0] gets the squares of the update, and the others each
 * matrix's sum of row_means. */
#include "backend/cpu/simd/kernels.h"

static void move_mean(const yk_adafactor_args *args, float *mean, double squares, int64_t count)
{
    float target = (float)(squares / (double)count) + args->eps;
    *mean = (1 - args->one_minus_beta) * *mean + args->one_minus_beta * target;
}

INLINE vec scaled_grads(const yk_adafactor_args *args, int64_t row, int64_t col, int64_t left)
{
    return load(floats(args->grads), row * args->cols + col, left) * args->grad_scale;
}

static void update_row_mean(const yk_adafactor_args *args, int64_t row)
{
    vec squares = splat(0);
    FOR_VECTORS (col, left, args->cols) {
        vec grad = scaled_grads(args, row, col, left);
        squares += grad * grad;
    }
    move_mean(args, args->row_means + row, sum_of_lanes(squares), args->cols);
}

static void update_col_means(const yk_adafactor_args *args, int64_t matrix, int64_t first,
                             int64_t count)
{
    const int64_t piece = 256; /* rows: few enough to sum in fp32 */
    double totals[STRIP_COLS] = {0};
    for (int64_t start = 0; start < args->rows; start += piece) {
        vec squares[STRIP_COLS / LANES] = {0};
        for (int64_t row = start; row < YK_MIN(start + piece, args->rows); row++) {
            FOR_VECTORS (col, left, count) {
                vec grad = scaled_grads(args, matrix * args->rows + row, first + col, left);
                squares[col / LANES] += grad * grad;
            }
        }
        for (int64_t col = 0; col < count; col++)
            totals[col] += squares[col / LANES][col % LANES];
    }
    for (int64_t col = 0; col < count; col++)
        move_mean(args, args->col_means + matrix * args->cols + first + col, totals[col],
                  args->rows);
}

static float row_factor(const yk_adafactor_args *args, int64_t row)
{
    return (float)sqrt(args->totals[1 + row / args->rows] / (double)args->rows /
                       args->row_means[row]);
}

/* Turns the row's gradient into its update, before clipping. */
static void find_update(const yk_adafactor_args *args, int64_t row)
{
    float factor = row_factor(args, row);
    const float *col_means = args->col_means + row / args->rows * args->cols;
    vec squares = splat(0);
    FOR_VECTORS (col, left, args->cols) {
        vec spread = square_root(first_lanes(load(floats(col_means), col, left), left, 1));
        vec update = scaled_grads(args, row, col, left) * factor / spread;
        store(floats(args->grads), row * args->cols + col, left, update);
        squares += update * update;
    }
    args->row_sums[row] = sum_of_lanes(squares);
}

void SIMD(adafactor)(yk_device *device, const yk_adafactor_args *args)
{
    const int64_t rows = args->matrices * args->rows, count = rows * args->cols;
    const int64_t strips = yk_ceil_div(args->cols, STRIP_COLS);
    memset(args->totals, 0, (size_t)(1 + args->matrices) * sizeof *args->totals);
#pragma omp parallel num_threads(threads_for(device, count))
    {
#pragma omp for nowait
        for (int64_t row = 0; row < rows; row++)
            update_row_mean(args, row);
#pragma omp for
        for (int64_t strip = 0; strip < args->matrices * strips; strip++) {
            const int64_t first = strip % strips * STRIP_COLS;
            update_col_means(args, strip / strips, first, YK_MIN(STRIP_COLS, args->cols - first));
        }
    }
    for (int64_t matrix = 0; matrix < args->matrices; matrix++)
        device->backend->sum(device, &(yk_sum_args){.total = args->totals + 1 + matrix,
                                                    .x = args->row_means + matrix * args->rows,
                                                    .count = args->rows,
                                                    .squares = false});
#pragma omp parallel for num_threads(threads_for(device, count))
    for (int64_t row = 0; row < rows; row++)
        find_update(args, row);
    device->backend->sum(
        device, &(yk_sum_args){
                    .total = args->totals, .x = args->row_sums, .count = rows, .squares = false});

    float step = args->learning_rate / (float)fmax(1, sqrt(args->totals[0] / (double)count));
    device->backend->sgd(device, &(yk_sgd_args){.weights = args->weights,
                                                .grads = args->grads,
                                                .velocities = NULL,
                                                .working = args->working,
                                                .count = count,
                                                .grad_scale = step,
                                                .weight_decay = 1 - args->decay,
                                                .grad_share = 1,
                                                .learning_rate = 1});
}

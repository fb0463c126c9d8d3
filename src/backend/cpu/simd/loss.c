#include "backend/cpu/simd/kernels.h"
#include "backend/cpu/simd/softmax.h"

static float mean_below(const float *logits, int64_t classes, float level)
{
    const int64_t piece = 1024;
    double sum = 0;
    for (int64_t first = 0; first < classes; first += piece) {
        vec sums = splat(0);
        FOR_VECTORS (col, left, YK_MIN(piece, classes - first))
            sums += first_lanes(level - load(floats(logits + first), col, left), left, 0);
        sum += sum_of_lanes(sums);
    }
    return (float)(sum / (double)classes);
}

static void cross_entropy_row(const yk_cross_entropy_args *args, int64_t row)
{
    float *logits = row_of(args->logits, row).data;
    int32_t label = args->labels[row];
    float label_logit = logits[label], smoothing = args->smoothing;
    float spread = smoothing > 0 ? smoothing * mean_below(logits, args->classes, label_logit) : 0;
    softmax_parts softmax = exponentiate(logits, args->classes, args->classes, 1);
    args->losses[row] = logf(softmax.sum) + (softmax.largest - label_logit) + spread;
    if (!args->logits_grad.data)
        return;

    yk_matrix grad = row_of(args->logits_grad, row);
    float factor = args->grad_scale / softmax.sum;
    float share = args->grad_scale * smoothing / (float)args->classes;
    logits[label] -= (1 - smoothing) * softmax.sum;
    FOR_VECTORS (col, left, args->cols) {
        vec powers = load(floats(logits), col, args->classes - col);
        store(grad, col, left, first_lanes(powers * factor - share, args->classes - col, 0));
    }
}

static void value_loss_row(const yk_value_loss_args *args, int64_t row)
{
    float *logits = row_of(args->logits, row).data;
    double sum = 0;
    for (int64_t i = 0; i < args->classes; i++) {
        double x = logits[i], target = args->targets[row * args->classes + i];
        sum += args->logistic ? fmax(x, 0) - x * target + log1p(exp(-fabs(x)))
                              : (x - target) * (x - target);
        double slope = args->logistic ? 1 / (1 + exp(-x)) - target : 2 * (x - target);
        logits[i] = (float)(slope * args->grad_scale / (double)args->classes);
    }
    args->losses[row] = (float)(sum / (double)args->classes);
    FOR_VECTORS (col, left, args->logits_grad.data ? args->cols : 0)
        store(row_of(args->logits_grad, row), col, left,
              load(floats(logits), col, args->classes - col));
}

void SIMD(value_loss)(yk_device *device, const yk_value_loss_args *args)
{
#pragma omp parallel for num_threads(threads_for(device, args->rows * args->cols))
    for (int64_t row = 0; row < args->rows; row++)
        value_loss_row(args, row);
}

void SIMD(cross_entropy)(yk_device *device, const yk_cross_entropy_args *args)
{
#pragma omp parallel for num_threads(threads_for(device, args->rows * args->cols))
    for (int64_t row = 0; row < args->rows; row++)
        cross_entropy_row(args, row);
}

#include "backend/cpu/simd/kernels.h"

static void rotate_row(const yk_rotate_args *args, int64_t row)
{
    float sines[YK_MAX_HEAD_DIM / 2] = {0}, cosines[YK_MAX_HEAD_DIM / 2] = {0};
    int64_t half = args->head_dim / 2;
    for (int64_t i = 0; i < half; i++)
        sincosf((float)args->positions[row] * args->frequencies[i], &sines[i], &cosines[i]);
    for (int64_t head = 0; head < args->heads; head++) {
        yk_matrix low = yk_matrix_from(args->x, row, 2 * head * half);
        yk_matrix high = yk_matrix_from(low, 0, half);
        FOR_VECTORS (col, left, half) {
            vec sine = load_floats(sines + col) * (args->backward ? -args->scale : args->scale);
            vec cosine = load_floats(cosines + col) * args->scale;
            vec first = load(low, col, left), second = load(high, col, left);
            store(low, col, left, first * cosine - second * sine);
            store(high, col, left, second * cosine + first * sine);
        }
    }
}

void SIMD(rotate)(yk_device *device, const yk_rotate_args *args)
{
#pragma omp parallel for num_threads(threads_for(device, args->rows * args->heads * args->head_dim))
    for (int64_t row = 0; row < args->rows; row++)
        rotate_row(args, row);
}

#include "backend/cpu/simd/kernels.h"

static void rotate_row(const yk_rotate_args *args, int64_t row)
{
    float sines[YK_MAX_HEAD_DIM / 2], cosines[YK_MAX_HEAD_DIM / 2];
    const int32_t pairs = args->pairs, position = args->positions[row];
    const bool is_long = args->lengths && args->lengths[row] > args->short_length;
    const float *frequencies = args->frequencies + (is_long ? pairs : 0);
    for (int32_t i = 0; i < pairs; i++)
        sincosf((float)position * frequencies[i], &sines[i], &cosines[i]);
    float grown = args->scale;
    if (args->growing_heads) {
        const int32_t periods = position / args->growth_period;
        grown *= 1 + args->growth * logf(1 + (float)periods);
    }
    for (int64_t head = 0; head < args->heads; head++) {
        const float scale = head < args->growing_heads ? grown : args->scale;
        yk_matrix low = yk_matrix_from(args->x, row, head * args->head_dim);
        yk_matrix high = yk_matrix_from(low, 0, pairs);
        FOR_VECTORS (col, left, pairs) {
            vec sine = load(floats(sines), col, left) * (args->backward ? -scale : scale);
            vec cosine = load(floats(cosines), col, left) * scale;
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

#include "backend/cpu/simd/kernels.h"

void SIMD(dequantize)(yk_device *device, const yk_dequantize_args *args)
{
    const int64_t cols = args->tensor.shape.cols;
#pragma omp parallel for num_threads(threads_for(device, args->rows *cols))
    for (int64_t row = 0; row < args->rows; row++) {
        FOR_VECTORS (col, left, cols) {
            float values[LANES] = {0};
            yk_dequantize(&args->tensor, (args->first_row + row) * cols + col, YK_MIN(left, LANES),
                          values);
            store(row_of(args->out, row), col, left, load_floats(values));
        }
    }
}

/* The matmul of last resort, for layouts that cuBLASLt has no algorithm for. A thread computes one
 * chunk of the output. */
#include "backend/cuda/chunk.cuh"

static YK_DEVICE float load_element(const yk_matrix &matrix, int64_t row, int64_t col,
                                    bool transposed)
{
    const int64_t line = transposed ? col : row, offset = transposed ? row : col;
    return load_chunk(matrix, chunk_place{line, offset, offset + 1})[0];
}

static __global__ void plain_matmul_kernel(yk_matmul_add_args fused)
{
    const yk_matmul_args &args = fused.matmul;
    const chunk_place at = own_chunk(args.n);
    if (at.row >= args.m)
        return;
    chunk sum = {};
    for (int64_t k = 0; k < args.k; k++) {
        const float a = load_element(args.a, at.row, k, args.a_transposed);
        YK_UNROLLED(i, chunk_size)
            if (at.col + i < args.n)
                sum[i] += a * load_element(args.b, k, at.col + i, args.b_transposed);
    }
    if (args.bias)
        sum += load_chunk({const_cast<void *>(args.bias), args.out.dtype, 0}, at);
    if (fused.residual.data)
        sum += load_chunk(fused.residual, at);
    store_chunk(args.out, at, sum);
}

void yk_cuda_plain_matmul(yk_device *device, const yk_matmul_add_args *args)
{
    launch(device, "matmul", plain_matmul_kernel, thread_per_chunk(args->matmul.m, args->matmul.n),
           *args);
}

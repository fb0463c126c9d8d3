/* Expands quantized weights for a matmul. */
#include "backend/cuda/quantized_chunk.cuh"

static __global__ void dequantize_kernel(yk_dequantize_args args)
{
    const chunk_place at = own_chunk(args.tensor.shape.cols);
    if (at.row >= args.rows)
        return;
    store_chunk(args.out, at,
                dequantize_chunk(args.tensor, {args.first_row + at.row, at.col, at.cols}));
}

void yk_cuda_dequantize(yk_device *device, const yk_dequantize_args *args)
{
    launch(device, "dequantize", dequantize_kernel,
           thread_per_chunk(args->rows, args->tensor.shape.cols), *args);
}

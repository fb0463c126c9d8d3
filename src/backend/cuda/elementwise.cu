/* Copies, casts, residual sums and noise. */
#include "backend/cuda/dropout.cuh"
#include "backend/cuda/split_chunk.cuh"

static __global__ void copy_kernel(yk_copy_args args)
{
    const split_place at = own_split_chunk(args.cols);
    if (at.row >= args.rows)
        return;
    const int64_t row = args.out_rows ? load_global(args.out_rows + at.row) : at.row;
    chunk x = load_chunk(args.x, at);
    if (args.factor) {
        const float factor = load_global(args.factor);
        YK_UNROLLED(i, chunk_size)
            x[i] *= factor;
    }
    store_chunk(args.out, at.in_row(row), x);
}

void yk_cuda_copy(yk_device *device, const yk_copy_args *args)
{
    launch(device, "copy", copy_kernel, thread_per_chunk(args->rows, split_width(args->cols)),
           *args);
}

cudaError_t yk_cuda_probe_kernels(int *architecture)
{
    cudaFuncAttributes attributes = {};
    cudaError_t status = cudaFuncGetAttributes(&attributes, copy_kernel);
    *architecture = attributes.ptxVersion;
    return status;
}

static __global__ void dropout_add_kernel(yk_dropout_add_args args)
{
    const split_place at = own_split_chunk(args.cols);
    if (at.row < args.rows)
        store_chunk(args.out, at, residual_sum(args, at));
}

void yk_cuda_dropout_add(yk_device *device, const yk_dropout_add_args *args)
{
    launch(device, "dropout_add", dropout_add_kernel,
           thread_per_chunk(args->rows, split_width(args->cols)), *args);
}

static __global__ void add_noise_kernel(yk_add_noise_args args)
{
    const split_place at = own_split_chunk(args.cols);
    if (at.row >= args.rows)
        return;
    const uint32_t line = yk_random_line(args.key, load_global(args.places + at.row),
                                         load_global(args.positions + at.row), 0);
    chunk x = load_chunk(args.x, at);
    YK_UNROLLED(i, chunk_size)
        x[i] += args.bound * yk_random_signed(yk_random_bits(line, uint32_t(at.column(i))));
    store_chunk(args.x, at, x);
}

void yk_cuda_add_noise(yk_device *device, const yk_add_noise_args *args)
{
    launch(device, "add_noise", add_noise_kernel,
           thread_per_chunk(args->rows, split_width(args->cols)), *args);
}

/* LayerNorm and RMSNorm going forward. A block works on one row. */
#include "backend/cuda/norm.cuh"

#include "backend/cuda/dropout.cuh"
#include "backend/cuda/reduce.cuh"

static launch_shape shape_for(const yk_norm_args &args)
{
    return {args.rows, norm_threads(args.cols), block_reduction_size, norm_slices(args.cols)};
}

static YK_DEVICE split_place place_in(unsigned slice, int64_t cols)
{
    return split_place(blockIdx.x, int64_t(slice) * blockDim.x + thread_index(), cols);
}

/* `x` is this thread's chunk of the input. */
static YK_DEVICE void normalize(const yk_norm_args &args, const row_place &part_of, chunk x)
{
    const split_place own = place_in(blockIdx.y, args.cols);
    const yk_matrix input = part_of.in(args.x);
    float sum = 0;
#pragma unroll 1
    for (unsigned slice = 0; slice < gridDim.y && !args.rms; slice++)
        sum += (slice == blockIdx.y ? x : load_chunk(input, place_in(slice, args.cols))).sum();
    const float mean = args.rms ? 0 : block_sum(sum) / float(args.cols);

    float squares = 0;
#pragma unroll 1
    for (unsigned slice = 0; slice < gridDim.y; slice++) {
        const split_place at = place_in(slice, args.cols);
        const chunk part = slice == blockIdx.y ? x : load_chunk(input, at);
        YK_UNROLLED(i, chunk_size)
            if (at.has(i))
                squares += (part[i] - mean) * (part[i] - mean);
    }
    const float rstd = 1 / sqrtf(block_sum(squares) / float(args.cols) + args.eps);

    const chunk weight = load_weights(args, own);
    const chunk bias = args.bias ? load_chunk(as_matrix(args.bias), own) : chunk{};
    YK_UNROLLED(i, chunk_size)
        x[i] = (x[i] - mean) * rstd * weight[i] + bias[i];
    store_chunk(part_of.in(args.out), own, x);
    if (own.col == 0) {
        store_global(args.stats + 2 * own.row, mean);
        store_global(args.stats + 2 * own.row + 1, rstd);
    }
}

static __global__ void __launch_bounds__(max_norm_threads) norm_kernel(yk_norm_args args)
{
    const row_place part_of(blockIdx.x, args.parts, args.cols);
    normalize(args, part_of, load_chunk(part_of.in(args.x), place_in(blockIdx.y, args.cols)));
}

void yk_cuda_norm(yk_device *device, const yk_norm_args *args)
{
    if (args->cols > 0)
        launch(device, "norm", norm_kernel, shape_for(*args), *args);
}

static __global__ void __launch_bounds__(max_norm_threads) add_norm_kernel(yk_add_norm_args args)
{
    const split_place own = place_in(0, args.norm.cols);
    const chunk sum = residual_sum(args.add, own);
    store_chunk(args.add.out, own, sum);
    normalize(args.norm, row_place(blockIdx.x, 1, args.norm.cols), sum);
}

void yk_cuda_add_norm(yk_device *device, const yk_add_norm_args *args)
{
    if (args->norm.cols == 0)
        return;
    if (norm_slices(args->norm.cols) == 1)
        return launch(device, "add_norm", add_norm_kernel, shape_for(args->norm), *args);
    /* A slice needs the sums of the others. */
    yk_cuda_dropout_add(device, &args->add);
    yk_cuda_norm(device, &args->norm);
}

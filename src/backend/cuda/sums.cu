/* The sum of many elements. Blocks leave partial sums in the workspace and a second launch
 * adds them in order, so nothing is atomic. */
#include "backend/cuda/chunk.cuh"
#include "backend/cuda/reduce.cuh"

constexpr int sum_threads = 256, blocks_per_multiprocessor = 4;

static __global__ void __launch_bounds__(sum_threads)
    partial_sum_kernel(yk_sum_args args, double *partials)
{
    const int64_t step = int64_t(gridDim.x) * sum_threads * chunk_size;
    double sum = 0;
    for (int64_t col = (int64_t(blockIdx.x) * sum_threads + thread_index()) * chunk_size;
         col < args.count; col += step) {
        chunk x = load_chunk(as_matrix(args.x), chunk_place{0, col, args.count});
        if (args.squares) {
            YK_UNROLLED(i, chunk_size)
                x[i] *= x[i];
        }
        sum += x.sum(); /* one fp64 addition a chunk, since most GPUs are slow at them */
    }
    sum = block_sum(sum);
    if (thread_index() == 0)
        store_global(partials + blockIdx.x, sum);
}

static __global__ void __launch_bounds__(sum_threads)
    total_kernel(double *total, double *partials, int64_t count)
{
    double sum = 0;
    for (int64_t i = thread_index(); i < count; i += sum_threads)
        sum += load_global(partials + i);
    sum = block_sum(sum);
    if (thread_index() == 0)
        store_global(total, load_global(total) + sum);
}

void yk_cuda_sum(yk_device *device, const yk_sum_args *args)
{
    const yk_cuda_device *gpu = yk_cuda(device);
    if (args->count == 0)
        return;
    auto *partials = static_cast<double *>(gpu->workspace);
    int64_t blocks = smaller(divide_up(divide_up(args->count, chunk_size), sum_threads),
                             int64_t(gpu->multiprocessors) * blocks_per_multiprocessor);
    launch(device, "sum", partial_sum_kernel, {blocks, sum_threads, block_reduction_size}, *args,
           partials);
    launch(device, "sum", total_kernel, {1, sum_threads, block_reduction_size}, args->total,
           partials, blocks);
}

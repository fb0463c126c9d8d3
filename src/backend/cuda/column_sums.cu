/* Sums down the columns, in two stages so that nothing is atomic. Kernels leave partial sums, and
 * one launch later adds up those of many sums, each in a fixed order. */
#include "backend/cuda/strip.cuh"

constexpr int loads_in_flight = 4;

static YK_DEVICE void sum_strip(float *sums, const yk_matrix &x, int64_t strip, int64_t rows,
                                int64_t cols)
{
    const int64_t step = strip_row_step();
    chunk sum = {};
    for (chunk_place at = first_in_strip(strip, cols); at.row < rows;
         at.row += loads_in_flight * step) {
        packed_chunk packed[loads_in_flight] = {};
        YK_UNROLLED(i, loads_in_flight)
            if (at.row + i * step < rows)
                packed[i] = fetch(x, chunk_place{at.row + i * step, at.col, cols});
        YK_UNROLLED(i, loads_in_flight)
            sum += unpack(packed[i], x.dtype);
    }
    store_strip(sums, strip, cols, sum);
}

static __global__ void __launch_bounds__(strip_threads) column_sum_kernel(yk_column_sum_args args)
{
    sum_strip(args.sums, args.x, blockIdx.x, args.rows, args.cols);
}

static __global__ void __launch_bounds__(strip_threads)
    finish_sums_kernel(const yk_cuda_deferred_sums waiting)
{
    const int block = int(blockIdx.x);
    int index = 0;
    for (int end = waiting.count; end - index > 1;) {
        const int middle = (index + end) / 2;
        if (waiting.items[middle].first_block <= block)
            index = middle;
        else
            end = middle;
    }
    const yk_cuda_deferred_sum own = waiting.items[index];
    sum_strip(own.sums, as_matrix(own.partials, own.cols), block - own.first_block, own.rows,
              own.cols);
}

void yk_cuda_finish_sums(yk_device *device)
{
    yk_cuda_partial_sums &partial = yk_cuda(device)->partial_sums;
    launch(device, "finish_sums", finish_sums_kernel,
           {partial.waiting.blocks, strip_threads, sizeof(strip_sums)}, partial.waiting);
    partial.waiting.count = partial.waiting.blocks = 0;
    partial.used = 0;
}

/* Two sums for one place cannot share a launch. */
static bool is_awaited(const yk_cuda_deferred_sums &waiting, const float *sums, int64_t cols)
{
    for (int i = 0; i < waiting.count; i++) {
        const yk_cuda_deferred_sum &other = waiting.items[i];
        if (sums < other.sums + other.cols && other.sums < sums + cols)
            return true;
    }
    return false;
}

int64_t yk_cuda_defer_sums(yk_device *device, float **sums, int count, int64_t rows, int64_t cols)
{
    yk_cuda_partial_sums &partial = yk_cuda(device)->partial_sums;
    yk_cuda_deferred_sums &waiting = partial.waiting;
    int wanted = 0;
    bool collides = false;
    for (int i = 0; i < count; i++) {
        wanted += sums[i] != nullptr;
        collides |= sums[i] && is_awaited(waiting, sums[i], cols);
    }
    if (wanted == 0)
        return rows;
    rows = smaller(rows, partial.size / wanted / (cols + chunk_size));
    if (rows == 0) {
        yk_cuda_fail(device, "a sum over %lld columns is too wide for GPU %d",
                     static_cast<long long>(cols), device->index);
        return 0;
    }
    const int64_t size =
        divide_up(rows * cols, chunk_size) * chunk_size; /* keeps the next aligned */
    if (collides || partial.used + wanted * size > partial.size ||
        waiting.count + wanted > YK_CUDA_MOST_DEFERRED_SUMS)
        yk_cuda_finish_sums(device);
    for (int i = 0; i < count; i++) {
        if (!sums[i])
            continue;
        float *room = partial.memory + partial.used;
        waiting.items[waiting.count++] = {sums[i], room, int32_t(rows), int32_t(cols),
                                          waiting.blocks};
        waiting.blocks += int32_t(divide_up(cols, strip_cols));
        partial.used += size;
        sums[i] = room;
    }
    return rows;
}

void yk_cuda_deferred_column_sum(yk_device *device, const yk_column_sum_args *args)
{
    if (args->rows == 0 || args->cols == 0)
        return;
    launch_shape shape = strips_for(device, args->rows, args->cols, loads_in_flight);
    yk_column_sum_args first_stage = *args;
    first_stage.sums = place_strip_sums(device, args->sums, args->cols, shape);
    launch(device, "column_sum", column_sum_kernel, shape, first_stage);
}

void yk_cuda_column_sum(yk_device *device, const yk_column_sum_args *args)
{
    yk_cuda_deferred_column_sum(device, args);
    if (is_awaited(yk_cuda(device)->partial_sums.waiting, args->sums, args->cols))
        yk_cuda_finish_sums(device);
}

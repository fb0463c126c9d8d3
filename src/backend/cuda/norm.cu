/* LayerNorm and RMSNorm. A block works on one row at a time, and each thread keeps one chunk in
 * registers, so the row is read once. A row too wide for that is cut into slices: each slice's
 * block reads the whole row for the statistics and writes only its own part. */
#include "backend/cuda/chunk.cuh"
#include "backend/cuda/reduce.cuh"

constexpr int max_norm_threads = 512;

static launch_shape shape_for(int64_t blocks, int64_t cols)
{
    int threads = threads_for_row(cols, max_norm_threads);
    return {blocks, threads, block_reduction_size, divide_up(divide_up(cols, chunk_size), threads)};
}

/* Where a row lies in matrices that have several side by side. */
struct row_place {
    int64_t row, first_col;

    YK_DEVICE row_place(int64_t index, int parts, int64_t cols)
        : row(parts == 1 ? index : index / parts), first_col((index - row * parts) * cols)
    {
    }
    YK_DEVICE yk_matrix in(const yk_matrix &matrix) const
    {
        return {address_of(matrix, row, first_col), matrix.dtype, 0};
    }
};

static YK_DEVICE chunk_place place_in(unsigned slice, int64_t row, int64_t cols)
{
    return {row, (int64_t(slice) * blockDim.x + thread_index()) * chunk_size, cols};
}

static __global__ void __launch_bounds__(max_norm_threads) norm_kernel(yk_norm_args args)
{
    const chunk_place own = place_in(blockIdx.y, blockIdx.x, args.cols);
    const row_place part_of(own.row, args.parts, args.cols);
    const yk_matrix input = part_of.in(args.x);
    chunk x = load_chunk(input, own);

    float sum = 0;
#pragma unroll 1
    for (unsigned slice = 0; slice < gridDim.y && !args.rms; slice++) {
        const chunk_place at = place_in(slice, own.row, args.cols);
        sum += (slice == blockIdx.y ? x : load_chunk(input, at)).sum();
    }
    const float mean = args.rms ? 0 : block_sum(sum) / float(args.cols);

    float squares = 0;
#pragma unroll 1
    for (unsigned slice = 0; slice < gridDim.y; slice++) {
        const chunk_place at = place_in(slice, own.row, args.cols);
        const chunk part = slice == blockIdx.y ? x : load_chunk(input, at);
        YK_UNROLLED(i, chunk_size)
            if (i < elements_at(at))
                squares += (part[i] - mean) * (part[i] - mean);
    }
    const float rstd = 1 / sqrtf(block_sum(squares) / float(args.cols) + args.eps);

    const chunk weight = load_chunk(as_matrix(args.weight), own);
    const chunk bias = args.bias ? load_chunk(as_matrix(args.bias), own) : chunk{};
    YK_UNROLLED(i, chunk_size)
        x[i] = (x[i] - mean) * rstd * weight[i] + bias[i];
    store_chunk(part_of.in(args.out), own, x);
    if (own.col == 0) {
        store_global(args.stats + 2 * own.row, mean);
        store_global(args.stats + 2 * own.row + 1, rstd);
    }
}

void yk_cuda_norm(yk_device *device, const yk_norm_args *args)
{
    if (args->cols > 0)
        launch(device, "norm", norm_kernel, shape_for(args->rows, args->cols), *args);
}

struct backward_inputs {
    chunk normalized, out_grad;
};

static YK_DEVICE backward_inputs load_inputs(const yk_norm_backward_args &args,
                                             const row_place &part_of, const chunk_place &at,
                                             float mean, float rstd)
{
    const packed_chunk out_grad = fetch(part_of.in(args.out_grad), at);
    chunk x = load_chunk(part_of.in(args.x), at);
    YK_UNROLLED(i, chunk_size)
        x[i] = (x[i] - mean) * rstd;
    return {x, unpack(out_grad, args.out_grad.dtype)};
}

/* Adds to the row's sums of g and of g * normalized, where g is the gradient of `normalized`. */
static YK_DEVICE void add_moments(float2 &moments, const backward_inputs &in, const chunk &weight)
{
    YK_UNROLLED(i, chunk_size) {
        moments.x += in.out_grad[i] * weight[i];
        moments.y += in.out_grad[i] * weight[i] * in.normalized[i];
    }
}

/* Block i takes every gridDim.x-th row, and writes row i of args.weight_grad and args.bias_grad. */
static __global__ void __launch_bounds__(max_norm_threads)
    norm_backward_kernel(yk_norm_backward_args args)
{
    const chunk weight = load_chunk(as_matrix(args.weight), place_in(blockIdx.y, 0, args.cols));
    chunk weight_grad = {}, bias_grad = {};
    for (int64_t row = blockIdx.x; row < args.rows; row += gridDim.x) {
        const chunk_place own = place_in(blockIdx.y, row, args.cols);
        const row_place part_of(row, args.parts, args.cols);
        const float mean = load_global(args.stats + 2 * row);
        const float rstd = load_global(args.stats + 2 * row + 1);
        float2 moments = {0, 0};
#pragma unroll 1
        for (unsigned slice = 0; slice < gridDim.y; slice++) {
            const chunk_place at = place_in(slice, row, args.cols);
            if (slice != blockIdx.y)
                add_moments(moments, load_inputs(args, part_of, at, mean, rstd),
                            load_chunk(as_matrix(args.weight), at));
        }
        const packed_chunk old_grad =
            args.accumulate ? fetch(part_of.in(args.x_grad), own) : packed_chunk{};
        const backward_inputs in = load_inputs(args, part_of, own, mean, rstd);
        add_moments(moments, in, weight);
        moments = block_sums(moments.x, moments.y);

        const float shift = args.rms ? 0 : moments.x / float(args.cols);
        const float tilt = moments.y / float(args.cols);
        chunk x_grad = unpack(old_grad, args.x_grad.dtype);
        YK_UNROLLED(i, chunk_size) {
            x_grad[i] += rstd * (in.out_grad[i] * weight[i] - shift - in.normalized[i] * tilt);
            weight_grad[i] += in.out_grad[i] * in.normalized[i];
        }
        bias_grad += in.out_grad;
        store_chunk(part_of.in(args.x_grad), own, x_grad);
    }
    if (args.weight_grad) {
        const chunk_place partial = place_in(blockIdx.y, blockIdx.x, args.cols);
        store_chunk(as_matrix(args.weight_grad, args.cols), partial, weight_grad);
        store_chunk(as_matrix(args.bias_grad, args.cols), partial, bias_grad);
    }
}

void yk_cuda_norm_backward(yk_device *device, const yk_norm_backward_args *args)
{
    /* About as many as fit in a multiprocessor's registers, so that the grid is one wave. */
    constexpr int resident_threads = 640;
    const yk_cuda_device *gpu = yk_cuda(device);
    if (args->rows == 0 || args->cols == 0)
        return;
    launch_shape shape = shape_for(args->rows, args->cols);
    if (!args->weight_grad)
        return launch(device, "norm_backward", norm_backward_kernel, shape, *args);

    int64_t room = int64_t(gpu->workspace_size / (2 * sizeof(float))) / args->cols;
    if (room == 0) {
        yk_cuda_fail(device, "a norm over %lld columns is too wide for GPU %d",
                     static_cast<long long>(args->cols), device->index);
        return;
    }
    int64_t resident = int64_t(gpu->multiprocessors) * (resident_threads / shape.threads);
    shape.blocks = smaller(shape.blocks, smaller(resident, room));
    yk_norm_backward_args partial = *args;
    partial.weight_grad = static_cast<float *>(gpu->workspace);
    partial.bias_grad = partial.weight_grad + shape.blocks * args->cols;
    launch(device, "norm_backward", norm_backward_kernel, shape, partial);

    const yk_column_sum_args totals[] = {
        {args->weight_grad, as_matrix(partial.weight_grad, args->cols), shape.blocks, args->cols},
        {args->bias_grad, as_matrix(partial.bias_grad, args->cols), shape.blocks, args->cols},
    };
    for (const yk_column_sum_args &total : totals)
        if (total.sums)
            yk_cuda_add_partial_sums(device, &total);
}

/* The optimizers' updates. */
#include "backend/cuda/reduce.cuh"
#include "backend/cuda/split_chunk.cuh"

/* This thread's chunk of a vector. The last block's spare threads get one past its end. */
static YK_DEVICE split_place own_elements(int64_t count)
{
    return split_place(0, int64_t(blockIdx.x) * chunk_threads + thread_index(), count);
}

static __global__ void clamp_kernel(yk_clamp_args args)
{
    const split_place at = own_elements(args.count);
    if (!at.has(0))
        return;
    chunk x = load_chunk(as_matrix(args.x), at);
    YK_UNROLLED(i, chunk_size) {
        const float value = x[i] * args.scale;
        x[i] = value > args.limit ? args.limit : value < -args.limit ? -args.limit : value;
    }
    store_chunk(as_matrix(args.x), at, x);
}

void yk_cuda_clamp(yk_device *device, const yk_clamp_args *args)
{
    launch(device, "clamp", clamp_kernel, thread_per_chunk(1, split_width(args->count)), *args);
}

/* Updates a chunk of weights, and their moments. */
static YK_DEVICE void update_chunk(const yk_adamw_args &args, const split_place &at, chunk &means,
                                   chunk &variances)
{
    chunk weights = load_chunk(as_matrix(args.weights), at);
    const chunk grads = load_chunk(as_matrix(args.grads), at);
    YK_UNROLLED(i, chunk_size) {
        float grad = grads[i] * args.grad_scale + args.l2 * weights[i];
        means[i] += args.one_minus_beta1 * (grad - means[i]);
        variances[i] += args.one_minus_beta2 * (grad * grad - variances[i]);
        float spread = sqrtf(variances[i]) * args.variance_scale + args.eps;
        weights[i] = weights[i] * args.decay - args.step_size * means[i] / spread;
    }
    store_chunk(as_matrix(args.weights), at, weights);
    if (!args.keeps_grads)
        store_chunk(as_matrix(args.grads), at, chunk{});
    if (args.working.data)
        store_chunk(args.working, at, weights);
}

static __global__ void adamw_kernel(yk_adamw_args args)
{
    const split_place at = own_elements(args.count);
    if (!at.has(0))
        return;
    chunk means = load_chunk(as_matrix(args.means), at);
    chunk variances = load_chunk(as_matrix(args.variances), at);
    update_chunk(args, at, means, variances);
    store_chunk(as_matrix(args.means), at, means);
    store_chunk(as_matrix(args.variances), at, variances);
}

void yk_cuda_adamw(yk_device *device, const yk_adamw_args *args)
{
    launch(device, "adamw", adamw_kernel, thread_per_chunk(1, split_width(args->count)), *args);
}

/* Half a warp shares a block of 8-bit moments. */
constexpr int block_lanes = YK_UPDATE_BLOCK / chunk_size;

/* The four codes of half a chunk. */
static YK_DEVICE two_words *codes_of(yk_moment_block *block, const split_place &at, int half)
{
    return reinterpret_cast<two_words *>(block->codes +
                                         at.column(half * half_size) % YK_UPDATE_BLOCK);
}

static YK_DEVICE void decode_chunk(yk_moment_block *block, const split_place &at, chunk &means,
                                   chunk &variances)
{
    const float root_scale = load_global(&block->root_scale);
    const float ratio_scale = load_global(&block->ratio_scale);
    const two_words low = load_global(codes_of(block, at, 0));
    const two_words high = load_global(codes_of(block, at, 1));
    const uint32_t words[] = {low.first, low.second, high.first, high.second};
    YK_UNROLLED(i, chunk_size) {
        const uint32_t code = words[i / 2] >> i % 2 * 16 & 0xFFFF;
        const float root = yk_root_of(code, root_scale);
        means[i] = yk_ratio_of(code, ratio_scale) * root;
        variances[i] = root * root;
    }
}

static YK_DEVICE float largest_in_block(const chunk &x)
{
    float largest = 0;
    YK_UNROLLED(i, chunk_size)
        largest = fmaxf(largest, fabsf(x[i]));
    return lanes_max<block_lanes>(largest);
}

/* Threads past the end go along with zeros, since the whole warp must take part in a shuffle. */
static __global__ void adamw_8bit_kernel(yk_adamw_8bit_args args)
{
    const split_place at = own_elements(args.adamw.count);
    yk_moment_block *block = args.blocks + (at.has(0) ? at.col / YK_UPDATE_BLOCK : 0);
    chunk means = {}, variances = {}, roots, ratios;
    if (at.has(0)) {
        decode_chunk(block, at, means, variances);
        update_chunk(args.adamw, at, means, variances);
    }
    YK_UNROLLED(i, chunk_size)
        roots[i] = sqrtf(variances[i]);
    const float root_scale = yk_root_scale_for(largest_in_block(roots));
    const float per_root = yk_inverse_scale(root_scale);
    YK_UNROLLED(i, chunk_size) {
        roots[i] = fmaxf(roots[i] * per_root, YK_LEAST_ROOT);
        ratios[i] = means[i] * per_root / roots[i];
    }
    const float ratio_scale = yk_ratio_scale_for(largest_in_block(ratios));
    const float per_ratio = yk_inverse_scale(ratio_scale);
    if (!at.has(0))
        return;

    uint32_t words[chunk_size / 2] = {};
    YK_UNROLLED(i, chunk_size) {
        const uint32_t dither = YK_DITHER(args.phase, uint32_t(at.column(i)) % YK_UPDATE_BLOCK);
        words[i / 2] |= yk_moment_code(roots[i], ratios[i] * per_ratio, dither) << i % 2 * 16;
    }
    store_global(codes_of(block, at, 0), two_words{words[0], words[1]});
    store_global(codes_of(block, at, 1), two_words{words[2], words[3]});
    if (lane_index() % block_lanes == 0) {
        store_global(&block->root_scale, root_scale);
        store_global(&block->ratio_scale, ratio_scale);
    }
}

void yk_cuda_adamw_8bit(yk_device *device, const yk_adamw_8bit_args *args)
{
    launch(device, "adamw_8bit", adamw_8bit_kernel, thread_per_chunk(1, args->adamw.count), *args);
}

static __global__ void schedule_free_kernel(yk_schedule_free_args args)
{
    const split_place at = own_elements(args.count);
    if (!at.has(0))
        return;
    chunk weights = load_chunk(as_matrix(args.weights), at);
    chunk offsets = load_chunk(as_matrix(args.offsets), at);
    chunk variances = load_chunk(as_matrix(args.variances), at);
    const chunk grads = load_chunk(as_matrix(args.grads), at);
    YK_UNROLLED(i, chunk_size) {
        float grad = grads[i] * args.grad_scale;
        variances[i] += args.one_minus_beta2 * (grad * grad - variances[i]);
        float spread = sqrtf(variances[i]) * args.variance_scale + args.eps;
        float step = args.learning_rate * (grad / spread + args.weight_decay * weights[i]);
        float offset = offsets[i] - args.beta1 * step;
        weights[i] += args.averaging * offset - (1 - args.beta1) * step;
        offsets[i] = (1 - args.averaging) * offset;
    }
    store_chunk(as_matrix(args.weights), at, weights);
    store_chunk(as_matrix(args.offsets), at, offsets);
    store_chunk(as_matrix(args.variances), at, variances);
    if (!args.keeps_grads)
        store_chunk(as_matrix(args.grads), at, chunk{});
    if (args.working.data)
        store_chunk(args.working, at, weights);
}

void yk_cuda_schedule_free(yk_device *device, const yk_schedule_free_args *args)
{
    launch(device, "schedule_free", schedule_free_kernel,
           thread_per_chunk(1, split_width(args->count)), *args);
}

static __global__ void sgd_kernel(yk_sgd_args args)
{
    const split_place at = own_elements(args.count);
    if (!at.has(0))
        return;
    chunk weights = load_chunk(as_matrix(args.weights), at);
    chunk velocities = args.velocities ? load_chunk(as_matrix(args.velocities), at) : chunk{};
    const chunk grads = load_chunk(as_matrix(args.grads), at);
    YK_UNROLLED(i, chunk_size) {
        float grad = grads[i] * args.grad_scale + args.weight_decay * weights[i];
        velocities[i] = args.momentum * velocities[i] + args.one_minus_beta * grad;
        weights[i] -=
            args.learning_rate * (args.grad_share * grad + args.velocity_share * velocities[i]);
    }
    store_chunk(as_matrix(args.weights), at, weights);
    if (!args.keeps_grads)
        store_chunk(as_matrix(args.grads), at, chunk{});
    if (args.velocities)
        store_chunk(as_matrix(args.velocities), at, velocities);
    if (args.working.data)
        store_chunk(args.working, at, weights);
}

void yk_cuda_sgd(yk_device *device, const yk_sgd_args *args)
{
    launch(device, "sgd", sgd_kernel, thread_per_chunk(1, split_width(args->count)), *args);
}

YK_DEVICE void move_mean(const yk_adafactor_args &args, float *mean, float squares, int64_t count)
{
    float target = squares / float(count) + args.eps;
    store_global(mean,
                 (1 - args.one_minus_beta) * load_global(mean) + args.one_minus_beta * target);
}

YK_DEVICE chunk scaled_grads(const yk_adafactor_args &args, const split_place &at)
{
    chunk grads = load_chunk(as_matrix(args.grads, args.cols), at);
    YK_UNROLLED(i, chunk_size)
        grads[i] *= args.grad_scale;
    return grads;
}

/* Before clipping. Rows count through the whole stack. totals[0] gets the squares of the update,
 * and the others each matrix's sum of row_means. */
YK_DEVICE chunk updates(const yk_adafactor_args &args, const split_place &at)
{
    const int64_t matrix = args.matrices == 1 ? 0 : at.row / args.rows;
    float mean = float(load_global(args.totals + 1 + matrix) / double(args.rows));
    float factor = sqrtf(mean) / sqrtf(load_global(args.row_means + at.row));
    const chunk col_means = load_chunk(as_matrix(args.col_means + matrix * args.cols), at);
    chunk x = scaled_grads(args, at);
    YK_UNROLLED(i, chunk_size)
        x[i] = at.has(i) ? x[i] * factor / sqrtf(col_means[i]) : 0;
    return x;
}

/* A block for each row. It sums the squares of the gradient, or of the update. */
static __global__ void row_squares_kernel(yk_adafactor_args args, bool of_updates)
{
    const int64_t row = blockIdx.x, chunks = split_width(args.cols) / chunk_size;
    float squares = 0;
    for (int64_t index = thread_index(); index < chunks; index += blockDim.x) {
        const split_place at(row, index, args.cols);
        const chunk x = of_updates ? updates(args, at) : scaled_grads(args, at);
        YK_UNROLLED(i, chunk_size)
            squares += x[i] * x[i];
    }
    squares = block_sum(squares);
    if (thread_index() == 0 && of_updates)
        store_global(args.row_sums + row, squares);
    else if (thread_index() == 0)
        move_mean(args, args.row_means + row, squares, args.cols);
}

YK_DEVICE int64_t own_column()
{
    return int64_t(blockIdx.x) * chunk_threads + thread_index();
}

/* A thread for each column of each matrix, and each slice of the rows. One slice needs no
 * `partials`. */
static __global__ void col_squares_kernel(yk_adafactor_args args, float *partials)
{
    const int64_t col = own_column(), cols = args.matrices * args.cols;
    if (col >= cols)
        return;
    const float *first = args.grads + col / args.cols * args.rows * args.cols + col % args.cols;
    float squares = 0;
    for (int64_t row = blockIdx.y; row < args.rows; row += gridDim.y) {
        float grad = load_global(first + row * args.cols) * args.grad_scale;
        squares += grad * grad;
    }
    if (gridDim.y == 1)
        move_mean(args, args.col_means + col, squares, args.rows);
    else
        store_global(partials + blockIdx.y * cols + col, squares);
}

static __global__ void col_means_kernel(yk_adafactor_args args, float *partials, int64_t slices)
{
    const int64_t col = own_column(), cols = args.matrices * args.cols;
    if (col >= cols)
        return;
    float squares = 0;
    for (int64_t slice = 0; slice < slices; slice++)
        squares += load_global(partials + slice * cols + col);
    move_mean(args, args.col_means + col, squares, args.rows);
}

/* A block for each matrix of a stack. */
static __global__ void row_mean_totals_kernel(yk_adafactor_args args)
{
    double total = 0;
    for (int64_t row = thread_index(); row < args.rows; row += blockDim.x)
        total += load_global(args.row_means + blockIdx.x * args.rows + row);
    total = block_sum(total);
    if (thread_index() == 0)
        store_global(args.totals + 1 + blockIdx.x, total);
}

static __global__ void adafactor_kernel(yk_adafactor_args args)
{
    const split_place at = own_split_chunk(args.cols);
    const int64_t rows = args.matrices * args.rows;
    if (at.row >= rows)
        return;
    float mean_square = float(load_global(args.totals) / double(rows * args.cols));
    float step = args.learning_rate / fmaxf(1, sqrtf(mean_square));
    const chunk update = updates(args, at);
    chunk weights = load_chunk(as_matrix(args.weights, args.cols), at);
    YK_UNROLLED(i, chunk_size)
        weights[i] = weights[i] * args.decay - step * update[i];
    store_chunk(as_matrix(args.weights, args.cols), at, weights);
    store_chunk(as_matrix(args.grads, args.cols), at, chunk{});
    if (args.working.data)
        store_chunk({args.working.data, args.working.dtype, args.cols}, at, weights);
}

static void update_col_means(yk_device *device, const yk_adafactor_args &args)
{
    constexpr int64_t least_rows = 16, most_slices = 256;
    const yk_cuda_device *gpu = yk_cuda(device);
    auto *partials = static_cast<float *>(gpu->workspace);
    const int64_t cols = args.matrices * args.cols, blocks = divide_up(cols, chunk_threads);
    int64_t slices = smaller(args.rows / least_rows, most_slices);
    slices =
        larger<int64_t>(smaller(slices, int64_t(gpu->workspace_size / sizeof(float)) / cols), 1);
    launch(device, "adafactor", col_squares_kernel, {blocks, chunk_threads, 0, slices}, args,
           partials);
    if (slices > 1)
        launch(device, "adafactor", col_means_kernel, {blocks, chunk_threads}, args, partials,
               slices);
}

void yk_cuda_adafactor(yk_device *device, const yk_adafactor_args *args)
{
    const int64_t rows = args->matrices * args->rows;
    const launch_shape by_row = {rows, threads_for_row(args->cols, chunk_threads),
                                 block_reduction_size};
    const yk_sum_args of_means = {args->totals + 1, args->row_means, args->rows, false, nullptr};
    const yk_sum_args of_updates = {args->totals, args->row_sums, rows, false, nullptr};
    yk_cuda_zero(device, args->totals, 2 * sizeof(double));
    launch(device, "adafactor", row_squares_kernel, by_row, *args, false);
    update_col_means(device, *args);
    if (args->matrices == 1)
        yk_cuda_sum(device, &of_means);
    else
        launch(device, "adafactor", row_mean_totals_kernel,
               {args->matrices, threads_for_row(args->rows, chunk_threads), block_reduction_size},
               *args);
    launch(device, "adafactor", row_squares_kernel, by_row, *args, true);
    yk_cuda_sum(device, &of_updates);
    launch(device, "adafactor", adafactor_kernel, thread_per_chunk(rows, split_width(args->cols)),
           *args);
}

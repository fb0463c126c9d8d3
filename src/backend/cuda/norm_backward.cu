/* The gradients of LayerNorm and RMSNorm, and of a residual branch that was added to their input.
 * A team of whole warps works on one row at a time, and keeps its columns' sums in registers. A
 * block of several teams leaves one row of partial sums. */
#include "backend/cuda/dropout.cuh"
#include "backend/cuda/norm.cuh"
#include "backend/cuda/reduce.cuh"

enum { weight_sums, bias_sums, branch_sums, sum_kinds };

struct block_memory_layout {
    /* Each warp's share of its row's moments. Turns alternate, so that each needs one barrier. */
    float2 moments[2][max_norm_threads / warp_size];
    float sums[chunk_size][max_norm_threads];
};

struct team {
    int threads, number, member, count;

    YK_DEVICE explicit team(int size)
        : threads(size), number(thread_index() / size), member(thread_index() % size),
          count(int(blockDim.x) / size)
    {
    }
    YK_DEVICE split_place place_in(unsigned slice, int64_t row, int64_t cols) const
    {
        return split_place(row, int64_t(slice) * threads + member, cols);
    }
};

/* The sum over the team. Every thread of the block takes part. */
static YK_DEVICE float2 team_sum(const team &own, float2 x, int turn)
{
    float2 *shares = shared_memory<block_memory_layout>().moments[turn % 2];
    x = {lanes_sum<warp_size>(x.x), lanes_sum<warp_size>(x.y)};
    if (lane_index() == 0)
        shares[warp_index()] = x;
    __syncthreads();
    const int warps = own.threads / warp_size;
    float2 total = {0, 0};
    for (int warp = own.number * warps; warp < (own.number + 1) * warps; warp++)
        total = {total.x + shares[warp].x, total.y + shares[warp].y};
    return total;
}

/* Writes the block's row of `partials`, the total of its teams' sums. */
static YK_DEVICE void store_partial_sums(const team &own, float *partials, int64_t cols, chunk sum)
{
    if (!partials)
        return;
    auto &shared = shared_memory<block_memory_layout>().sums;
    YK_UNROLLED(i, chunk_size)
        shared[i][thread_index()] = sum[i];
    __syncthreads();
    if (own.number == 0) {
        for (int other = 1; other < own.count; other++) {
            YK_UNROLLED(i, chunk_size)
                sum[i] += shared[i][other * own.threads + own.member];
        }
        store_chunk(as_matrix(partials, cols), own.place_in(blockIdx.y, blockIdx.x, cols), sum);
    }
    __syncthreads();
}

struct backward_inputs {
    chunk normalized, out_grad;
};

/* Times a smaller weight, fp16 would have lost digits to underflow. */
static YK_DEVICE bool can_divide_by(const chunk &weight)
{
    float least = 1;
    YK_UNROLLED(i, chunk_size)
        least = fminf(least, fabsf(weight[i]));
    return least >= 0x1p-10f;
}

static YK_DEVICE backward_inputs load_inputs(const yk_norm_backward_args &args,
                                             const row_place &part_of, const split_place &at,
                                             const chunk &weight, float mean, float rstd)
{
    const packed_chunk out_grad = fetch(part_of.in(args.out_grad), at);
    const bool from_out = args.out.data && can_divide_by(weight);
    chunk x = load_chunk(from_out ? part_of.in(args.out) : part_of.in(args.x), at);
    YK_UNROLLED(i, chunk_size)
        x[i] = from_out ? __fdividef(x[i], weight[i]) : (x[i] - mean) * rstd;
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

/* The three pointers to sums are to partial ones. The branch may be absent. */
static __global__ void __launch_bounds__(max_norm_threads)
    norm_backward_kernel(yk_add_norm_backward_args fused, int team_threads)
{
    const yk_norm_backward_args &args = fused.norm;
    const team own(team_threads);
    const chunk weight = load_weights(args, own.place_in(blockIdx.y, 0, args.cols));
    chunk sums[sum_kinds] = {};
    int turn = 0;
    for (int64_t first = int64_t(blockIdx.x) * own.count; first < args.rows;
         first += int64_t(gridDim.x) * own.count, turn++) {
        /* A team past the last row still meets the barrier, with a row of no columns. */
        const int64_t row = smaller(first + own.number, args.rows - 1);
        const int64_t cols = first + own.number < args.rows ? args.cols : 0;
        const split_place at = own.place_in(blockIdx.y, row, cols);
        const row_place part_of(row, args.parts, args.cols);
        const float mean = load_global(args.stats + 2 * row);
        const float rstd = load_global(args.stats + 2 * row + 1);
        float2 moments = {0, 0};
#pragma unroll 1
        for (unsigned slice = 0; slice < gridDim.y; slice++) {
            if (slice == blockIdx.y)
                continue;
            const split_place other = own.place_in(slice, row, cols);
            const chunk weights = load_weights(args, other);
            add_moments(moments, load_inputs(args, part_of, other, weights, mean, rstd), weights);
        }
        const packed_chunk old_grad =
            args.accumulate ? fetch(part_of.in(args.x_grad), at) : packed_chunk{};
        const backward_inputs in = load_inputs(args, part_of, at, weight, mean, rstd);
        add_moments(moments, in, weight);
        moments = team_sum(own, moments, turn);

        const float shift = args.rms ? 0 : moments.x / float(args.cols);
        const float tilt = moments.y / float(args.cols);
        chunk x_grad = unpack(old_grad, args.x_grad.dtype);
        YK_UNROLLED(i, chunk_size) {
            x_grad[i] += rstd * (in.out_grad[i] * weight[i] - shift - in.normalized[i] * tilt);
            sums[weight_sums][i] += in.out_grad[i] * in.normalized[i];
        }
        sums[bias_sums] += in.out_grad;
        if (args.x_grad.data)
            store_chunk(part_of.in(args.x_grad), at, x_grad);
        if (fused.branch.out.data) {
            const chunk branch_grad = apply_dropout(x_grad, fused.branch, at);
            store_chunk(fused.branch.out, at, branch_grad);
            sums[branch_sums] += rounded(branch_grad, fused.branch.out.dtype);
        }
    }
    store_partial_sums(own, args.weight_grad, args.cols, sums[weight_sums]);
    store_partial_sums(own, args.bias_grad, args.cols, sums[bias_sums]);
    store_partial_sums(own, fused.branch_sums, args.cols, sums[branch_sums]);
}

void yk_cuda_add_norm_backward(yk_device *device, const yk_add_norm_backward_args *args)
{
    /* As many as fit in a multiprocessor's registers, so that the grid is one wave. They make two
     * blocks if they can, of which one loads while the other waits at its barrier. */
    constexpr int resident_threads = max_norm_threads;
    const int64_t rows = args->norm.rows, cols = args->norm.cols;
    if (rows == 0 || cols == 0)
        return;
    const int team_threads = norm_threads(cols);
    const int teams = larger(resident_threads / 2 / team_threads, 1),
              threads = teams * team_threads;
    const int64_t resident =
        int64_t(yk_cuda(device)->multiprocessors) * (resident_threads / threads);

    float *sums[sum_kinds] = {args->norm.weight_grad, args->norm.bias_grad, args->branch_sums};
    const int64_t blocks = yk_cuda_defer_sums(device, sums, sum_kinds,
                                              smaller(divide_up(rows, teams), resident), cols);
    yk_add_norm_backward_args first_stage = *args;
    first_stage.norm.weight_grad = sums[weight_sums];
    first_stage.norm.bias_grad = sums[bias_sums];
    first_stage.branch_sums = sums[branch_sums];
    launch(device, "norm_backward", norm_backward_kernel,
           {blocks, threads, sizeof(block_memory_layout), norm_slices(cols)}, first_stage,
           team_threads);
}

void yk_cuda_norm_backward(yk_device *device, const yk_norm_backward_args *args)
{
    yk_add_norm_backward_args without_branch = {};
    without_branch.norm = *args;
    yk_cuda_add_norm_backward(device, &without_branch);
}

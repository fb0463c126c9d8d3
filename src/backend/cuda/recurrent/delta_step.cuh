/* The gated delta rule for rows of one token, as generation has them: the state is read and written
 * once. A block has one head of one row, and each slice a column for each lane of a warp. The warps
 * share out the state's rows. */
#ifndef YK_BACKEND_CUDA_RECURRENT_DELTA_STEP_CUH
#define YK_BACKEND_CUDA_RECURRENT_DELTA_STEP_CUH

#include "backend/cuda/recurrent/delta_plan.cuh"

constexpr int step_warps = square_threads / warp_size,
              step_rows = YK_MAX_DELTA_KEY_DIM / step_warps;

struct step_memory {
    float q[YK_MAX_DELTA_KEY_DIM], k[YK_MAX_DELTA_KEY_DIM], overlap;
    float2 reads[step_warps][warp_size]; /* each warp's part of S^T q and S^T k */
};

/* By one warp, whose second half repeats the first. */
YK_DEVICE void normalize_token(step_memory &shared, const yk_delta_rule_args &args, int head,
                               int token)
{
    const int col = lane_index() % key_lanes * chunk_size;
    const int64_t first_col = first_key_col(args, head);
    const chunk_place place = {token, first_col + col, first_col + args.key_dim};
    chunk q = load_chunk(args.q, place), k = load_chunk(args.k, place);
    q = scaled(q, inverse_length(q) * query_length(args));
    k = scaled(k, inverse_length(k));
    const float overlap = key_dot(q, k);
    if (lane_index() == 0)
        shared.overlap = overlap;
    if (lane_index() < key_lanes) {
        YK_UNROLLED(i, chunk_size) {
            shared.q[col + i] = q[i];
            shared.k[col + i] = k[i];
        }
    }
}

static __global__ void __launch_bounds__(square_threads)
    delta_step_kernel(const yk_delta_rule_args args)
{
    auto &shared = shared_memory<step_memory>();
    const yk_recurrent_row row = load_global(args.over.rows + int(blockIdx.x) / args.heads);
    if (!is_one_step(args.over, row))
        return;
    const int head = int(blockIdx.x) % args.heads, first_row = warp_index() * step_rows;
    const int col = int(blockIdx.y) * warp_size + lane_index();
    const int own_rows = col < args.value_dim ? args.key_dim - first_row : 0;
    const int64_t value_col = int64_t(head) * args.value_dim + col;
    auto *column = reinterpret_cast<float *>(
        address_of(args.over.states, row.slot,
                   (int64_t(head) * args.key_dim + first_row) * args.value_dim + col));
    float state[step_rows];
    YK_UNROLLED(i, step_rows)
        state[i] =
            row.continues && i < own_rows ? load_global(column + int64_t(i) * args.value_dim) : 0;
    const float value = col < args.value_dim ? load_element(args.v, row.start, value_col) : 0;
    const token_gates gates = read_gates(args, head, row.start);
    const float decay = expf(gates.log_decay);
    if (warp_index() == 0)
        normalize_token(shared, args, head, row.start);
    __syncthreads();

    float2 read = {};
    YK_UNROLLED(i, step_rows) {
        state[i] *= decay;
        read.x += state[i] * shared.q[first_row + i];
        read.y += state[i] * shared.k[first_row + i];
    }
    shared.reads[warp_index()][lane_index()] = read;
    __syncthreads();

    read = {};
    for (const auto &part : shared.reads) {
        read.x += part[lane_index()].x;
        read.y += part[lane_index()].y;
    }
    const float update = gates.beta * (value - read.y);
    YK_UNROLLED(i, step_rows)
        if (i < own_rows)
            store_global(column + int64_t(i) * args.value_dim,
                         state[i] + shared.k[first_row + i] * update);
    if (warp_index() == 0 && col < args.value_dim)
        store_element(args.out, row.start, value_col, read.x + shared.overlap * update);
}

#endif

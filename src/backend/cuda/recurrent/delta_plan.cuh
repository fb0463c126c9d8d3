/* The gated delta rule by chunks. cpu/simd/delta_chunk.h derives the terms that are used here.
 *
 * All that a chunk can compute alone, it computes beside the other chunks. With T = (I + L)^-1:
 *
 *     U = T (beta * V) + W S, where W = -T (beta * e * K)        next S = e[last] * S + (f * K)^T U
 *
 * So only those two products with S are left for the scan along a row. */
#ifndef YK_BACKEND_CUDA_RECURRENT_DELTA_PLAN_CUH
#define YK_BACKEND_CUDA_RECURRENT_DELTA_PLAN_CUH

#include "backend/cuda/recurrent/row_chunks.cuh"
#include "backend/cuda/recurrent/square.cuh"

static_assert(chunk_tokens == square_size, "a chunk's tokens are a tile's rows");

constexpr int most_key_tiles = YK_MAX_DELTA_KEY_DIM / square_size;

/* A token's key or query takes this many lanes, a chunk of columns each. */
constexpr int key_lanes = YK_MAX_DELTA_KEY_DIM / chunk_size;

/* Of one head of one token. The sum of the log decays since the chunk's start is in two parts, so
 * that the difference of two such sums keeps its digits. */
struct alignas(16) token_gates {
    float beta, log_decay, sum, sum_rest;
};

YK_DEVICE float decay_between(const token_gates &earlier, const token_gates &later)
{
    return fast_exp2(((later.sum - earlier.sum) + (later.sum_rest - earlier.sum_rest)) * log2_of_e);
}

YK_DEVICE float decay_from_start(const token_gates &token)
{
    return decay_between({}, token);
}

/* [heads, tokens, cols] in the scratch, with zeros up to whole tiles of columns. */
template <class Element> struct token_array {
    Element *data;
    int tokens, cols;

    YK_DEVICE square_source<Element> tile(int head, const row_chunk &at, int index = 0) const
    {
        return {data + (int64_t(head) * tokens + at.first) * cols + index * square_size, cols,
                at.count};
    }
};

/* A state for each head at each boundary between two chunks of a row. No two boundaries lie within
 * the same chunk_tokens tokens. */
template <class Element> struct state_array {
    Element *data;
    int heads, rows, cols;

    YK_DEVICE square_source<Element> tile(int head, int token, int key_tile, int value_tile) const
    {
        const int64_t state = int64_t(token / chunk_tokens - 1) * heads + head;
        return {data + (state * rows + int64_t(key_tile) * square_size) * cols +
                    int64_t(value_tile) * square_size,
                cols, square_size};
    }
};

template <class Element> struct delta_plan {
    yk_delta_rule_args args;
    int key_tiles, value_tiles;
    token_gates *gates; /* [heads, tokens] */
    token_array<Element> q, k, w, faded_k, u, p;
    state_array<Element> states;

    /* Only for the backward pass. It ends with the gradients of q and k in `w` and `faded_k`. */
    token_array<Element> t, minus_l, out_grad, u_grad;
    state_array<Element> state_grads;
    size_t size;

    YK_DEVICE token_gates *gates_of(int head, int token) const
    {
        return gates + int64_t(head) * args.over.tokens + token;
    }
    YK_DEVICE int key_depth(int tile) const
    {
        return args.key_dim - tile * square_size;
    }
    YK_DEVICE int value_depth(int tile) const
    {
        return args.value_dim - tile * square_size;
    }
    /* Where a tile of a head's values lies in a matrix of the arguments. */
    YK_DEVICE chunk_place value_place(int head, int token, int tile) const
    {
        const int64_t first = int64_t(head) * args.value_dim;
        return {token, first + int64_t(tile) * square_size, first + args.value_dim};
    }
};

/* Lays out the scratch. Its pointers mean nothing if the arguments have none. */
template <class Element>
delta_plan<Element> plan_delta(const yk_delta_rule_args &args, bool backward)
{
    delta_plan<Element> plan = {};
    plan.args = args;
    plan.key_tiles = divide_up(args.key_dim, square_size);
    plan.value_tiles = divide_up(args.value_dim, square_size);
    const int keys = plan.key_tiles * square_size, values = plan.value_tiles * square_size;
    const auto take = [&](size_t bytes_per_head) {
        void *start = args.scratch ? static_cast<char *>(args.scratch) + plan.size : nullptr;
        plan.size += divide_up(bytes_per_head * args.heads, 256) * 256;
        return start;
    };
    const auto per_token = [&](int cols) {
        void *data = take(sizeof(Element) * args.over.tokens * cols);
        return token_array<Element>{static_cast<Element *>(data), args.over.tokens, cols};
    };
    const auto per_boundary = [&] {
        void *data = take(sizeof(Element) * (args.over.tokens / chunk_tokens) * keys * values);
        return state_array<Element>{static_cast<Element *>(data), args.heads, keys, values};
    };
    plan.gates = static_cast<token_gates *>(take(sizeof(token_gates) * args.over.tokens));
    plan.q = per_token(keys);
    plan.k = per_token(keys);
    plan.w = per_token(keys);
    plan.faded_k = per_token(keys);
    plan.u = per_token(values);
    plan.p = per_token(chunk_tokens);
    plan.states = per_boundary();
    if (backward) {
        plan.t = per_token(chunk_tokens);
        plan.minus_l = per_token(chunk_tokens);
        plan.out_grad = per_token(values);
        plan.u_grad = per_token(values);
        plan.state_grads = per_boundary();
    }
    return plan;
}

template <class Element> struct delta_memory {
    square_memory<Element> squares;
    token_gates gates[chunk_tokens]; /* beyond the chunk's end, of tokens that change nothing */
};

/* A row that is being decoded has a kernel of its own. */
YK_DEVICE bool is_one_step(const yk_recurrence &over, const yk_recurrent_row &row)
{
    return over.states.data && row.count == 1;
}

/* In a grid with a block for each head of each chunk. */
struct head_chunk : row_chunk {
    int head;
    bool is_idle;
};

YK_DEVICE head_chunk own_head_chunk(const yk_delta_rule_args &args)
{
    const row_chunk at = find_chunk(args.over, int(blockIdx.x) / args.heads);
    return {at, int(blockIdx.x) % args.heads, at.count <= 0 || is_one_step(args.over, at.row)};
}

/* They are there after the next barrier. */
template <class Element>
YK_DEVICE void load_gates(delta_memory<Element> &shared, const delta_plan<Element> &plan,
                          const head_chunk &at)
{
    const int i = thread_index();
    if (i >= chunk_tokens)
        return;
    token_gates own = load_global(plan.gates_of(at.head, at.first + smaller(i, at.count - 1)));
    own.beta = i < at.count ? own.beta : 0;
    shared.gates[i] = own;
}

/* Multiplies each row by what `scale_of` makes of its token's gates. */
template <class Element, class Scale>
YK_DEVICE void scale_rows(square_sums &sums, const delta_memory<Element> &shared, Scale scale_of)
{
    YK_UNROLLED(i, own_size) {
        const float scale = scale_of(shared.gates[own_row<Element>(i)]);
        YK_UNROLLED(j, own_size)
            sums.at(i, j) *= scale;
    }
}

YK_DEVICE float load_element(const yk_matrix &matrix, int64_t row, int64_t col)
{
    const char *address = address_of(matrix, row, col);
    if (matrix.dtype == YK_F32)
        return load_global(reinterpret_cast<const float *>(address));
    const uint16_t bits = load_global(reinterpret_cast<const uint16_t *>(address));
    return matrix.dtype == YK_BF16 ? __uint_as_float(uint32_t(bits) << 16) : f16_to_float(bits);
}

YK_DEVICE void store_element(const yk_matrix &matrix, int64_t row, int64_t col, float value)
{
    char *address = address_of(matrix, row, col);
    if (matrix.dtype == YK_F32)
        store_global(reinterpret_cast<float *>(address), value);
    else
        store_global(reinterpret_cast<uint16_t *>(address),
                     uint16_t(matrix.dtype == YK_BF16 ? pack_bf16(value, 0) : pack_f16(value, 0)));
}

/* What softplus takes. */
YK_DEVICE float raw_step(const yk_delta_rule_args &args, int head, int token)
{
    return load_element(args.gates, token, args.heads + head) +
           load_global(args.step_biases + head);
}

YK_DEVICE float rate_of(const yk_delta_rule_args &args, int head)
{
    return expf(load_global(args.log_rates + head));
}

/* Without the sums. */
YK_DEVICE token_gates read_gates(const yk_delta_rule_args &args, int head, int token)
{
    const float step = raw_step(args, head, token);
    return {sigmoid_of(load_element(args.gates, token, head)),
            -rate_of(args, head) * (step > 20 ? step : log1pf(expf(step))), 0, 0};
}

YK_DEVICE int64_t first_key_col(const yk_delta_rule_args &args, int head)
{
    return int64_t(head / (args.heads / args.key_heads)) * args.key_dim;
}

YK_DEVICE float query_length(const yk_delta_rule_args &args)
{
    return 1 / sqrtf(float(args.key_dim));
}

YK_DEVICE chunk scaled(chunk x, float factor)
{
    YK_UNROLLED(i, chunk_size)
        x[i] *= factor;
    return x;
}

/* Over a key's lanes. The whole warp must take part. */
YK_DEVICE float key_dot(const chunk &x, const chunk &y)
{
    float sum = 0;
    YK_UNROLLED(i, chunk_size)
        sum += x[i] * y[i];
    return lanes_sum<key_lanes>(sum);
}

YK_DEVICE float inverse_length(const chunk &x)
{
    return 1 / sqrtf(key_dot(x, x) + YK_L2_NORM_EPS);
}

/* Copies a head's columns of a matrix like the values, with each row times what `scale_of` makes of
 * its number in the chunk. */
template <class Element, class Scale>
YK_DEVICE void copy_values(const delta_plan<Element> &plan, const head_chunk &at,
                           const token_array<Element> &to, const yk_matrix &from, Scale scale_of)
{
    const int per_row = to.cols / chunk_size;
#pragma unroll 1
    for (int i = thread_index(); i < at.count * per_row; i += square_threads) {
        const int row = i / per_row, col = i % per_row * chunk_size;
        chunk_place place = plan.value_place(at.head, at.first + row, 0);
        place.col += col;
        store_chunk(to.tile(at.head, at).matrix(), {row, col, to.cols},
                    scaled(load_chunk(from, place), scale_of(row)));
    }
}

#endif

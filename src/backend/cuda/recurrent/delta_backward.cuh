/* The kernels of the gated delta rule's backward pass, in the order that they run. The forward
 * pass's first two come before them, and the scan again after the first of these.
 * cpu/simd/delta_rule_backward.c explains the gradients. */
#ifndef YK_BACKEND_CUDA_RECURRENT_DELTA_BACKWARD_CUH
#define YK_BACKEND_CUDA_RECURRENT_DELTA_BACKWARD_CUH

#include "backend/cuda/recurrent/delta_plan.cuh"

/* What a chunk's own outputs give to two gradients: P^T dOut to U's, Q^T (e * dOut) to its state's.
 */
template <class Element>
__global__ void YK_LAUNCH_BOUNDS(square_threads, 2)
    output_grads_kernel(const delta_plan<Element> plan, const yk_matrix out_grad)
{
    if constexpr (is_compiled<Element>) {
        auto &shared = shared_memory<delta_memory<Element>>();
        const head_chunk at = own_head_chunk(plan.args);
        if (at.is_idle)
            return;
        load_gates(shared, plan, at);
        copy_values(plan, at, plan.out_grad, out_grad, [](int /* row */) { return 1.0f; });
        __syncthreads();
        const auto p = fetch_square(plan.p.tile(at.head, at));
#pragma unroll 1
        for (int tile = 0; tile < plan.value_tiles; tile++) {
            square_sums grad = fetch_sums(plan.out_grad.tile(at.head, at, tile)).unpacked();
            square_sums sums = {};
            add_product<form::a_transposed>(shared.squares, sums, p, grad, at.count);
            store_sums(plan.u_grad.tile(at.head, at, tile), sums);
            scale_rows(grad, shared, [](const token_gates &own) { return decay_from_start(own); });
#pragma unroll 1
            for (int key_tile = 0; key_tile < plan.key_tiles && !at.starts_row(); key_tile++) {
                sums = {};
                add_product<form::a_transposed>(shared.squares, sums,
                                                fetch_square(plan.q.tile(at.head, at, key_tile)),
                                                grad, at.count);
                store_sums(plan.state_grads.tile(at.head, at.first, key_tile, tile), sums);
            }
        }
    }
}

/* The warps' parts of the gates' gradients. */
template <class Element> struct grads_memory : delta_memory<Element> {
    float until[warps_across][chunk_tokens];  /* for the log decays up to and with this token's */
    float beyond[warps_across][chunk_tokens]; /* for those after it */
    float columns[warps_down][chunk_tokens];  /* of dP * P + dL * L, to be taken from `until` */
    float whole[square_threads / warp_size];  /* for all of them */
    float beta[chunk_tokens];                 /* for its logarithm */
};

/* One head of one chunk. */
template <class Element> struct chunk_grads {
    grads_memory<Element> &shared;
    const delta_plan<Element> &plan;
    head_chunk at;
    square_sums qk, kk;                      /* the gradients of Q K^T and K K^T */
    float until[own_size], beyond[own_size]; /* of this thread's rows */

    YK_DEVICE square_source<Element> own(const token_array<Element> &array, int tile = 0) const
    {
        return array.tile(at.head, at, tile);
    }

    /* Turns U's gradient into dW. Leaves dP in qk, and -dL in kk. */
    YK_DEVICE void through_values(const yk_matrix &v_grad)
    {
#pragma unroll 1
        for (int tile = 0; tile < plan.value_tiles; tile++) {
            const auto u = fetch_square(own(plan.u, tile));
            square_sums grad = {};
            add_product<form::a_transposed>(shared.squares, grad, fetch_square(own(plan.t)),
                                            fetch_square(own(plan.u_grad, tile)), at.count);
            store_sums(own(plan.u_grad, tile), grad);
            const auto out_grad = fetch_square(own(plan.out_grad, tile));
            add_product<form::b_transposed>(shared.squares, kk, grad, u, plan.value_depth(tile));
            add_product<form::b_transposed>(shared.squares, qk, out_grad, u,
                                            plan.value_depth(tile));
            scale_rows(grad, shared, [](const token_gates &gates) { return gates.beta; });
            write_sums(shared.squares, grad, v_grad, plan.value_place(at.head, at.first, tile),
                       at.count);
        }
    }

    YK_DEVICE void through_decays()
    {
        const square_sums p = fetch_sums(own(plan.p)).unpacked();
        const square_sums minus_l = fetch_sums(own(plan.minus_l)).unpacked();
        float columns[own_size] = {};
        YK_FOR_OWN(i, j) {
            const int row = own_row<Element>(i), col = own_col(j);
            const float decay = decay_between(shared.gates[col], shared.gates[row]);
            const float term =
                col < row ? qk.at(i, j) * p.at(i, j) + kk.at(i, j) * minus_l.at(i, j) : 0;
            until[i] += term;
            columns[j] += term;
            if (col == row)
                shared.beta[row] = kk.at(i, j);
            qk.at(i, j) = col <= row ? qk.at(i, j) * decay : 0;
            kk.at(i, j) = col < row ? kk.at(i, j) * decay * -shared.gates[row].beta : 0;
        }
        YK_UNROLLED(j, own_size) {
            for (int distance = lanes_across; distance < warp_size; distance *= 2)
                columns[j] += __shfl_xor_sync(all_lanes, columns[j], distance);
            if (lane_index() < lanes_across)
                shared.columns[warp_index() / warps_across][own_col(j)] = columns[j];
        }
    }

    /* A tile of scales * (y S^T), with the state at the boundary `token`. `dots` get its rows'
     * products with those of x. */
    template <class Scale>
    YK_DEVICE square_sums through_state(const token_array<Element> &x,
                                        const token_array<Element> &y,
                                        const state_array<Element> &states, int token, int key_tile,
                                        float (&dots)[own_size], Scale scale_of)
    {
        const fetched_sums<Element> fetched = fetch_sums(own(x, key_tile));
        square_sums sums = {};
#pragma unroll 1
        for (int tile = 0; tile < plan.value_tiles; tile++)
            add_product<form::b_transposed>(
                shared.squares, sums, fetch_square(own(y, tile)),
                fetch_square(states.tile(at.head, token, key_tile, tile)), plan.value_depth(tile));
        scale_rows(sums, shared, scale_of);
        const square_sums own_x = fetched.unpacked();
        YK_FOR_OWN(i, j)
            dots[i] += sums.at(i, j) * own_x.at(i, j);
        return sums;
    }

    YK_DEVICE void to_queries(int tile)
    {
        square_sums grad = {};
        if (!at.starts_row())
            grad = through_state(plan.q, plan.out_grad, plan.states, at.first, tile, until,
                                 [](const token_gates &gates) { return decay_from_start(gates); });
        add_product<form::plain>(shared.squares, grad, qk, fetch_square(own(plan.k, tile)),
                                 at.count);
        store_sums(own(plan.w, tile), grad);
    }

    YK_DEVICE void to_keys(int tile)
    {
        const token_gates last = shared.gates[chunk_tokens - 1];
        square_sums grad = {};
        if (!at.starts_row())
            grad = through_state(
                plan.k, plan.u_grad, plan.states, at.first, tile, until,
                [](const token_gates &gates) { return -gates.beta * decay_from_start(gates); });
        if (!at.ends_row())
            grad += through_state(
                plan.k, plan.u, plan.state_grads, at.first + chunk_tokens, tile, beyond,
                [&](const token_gates &gates) { return decay_between(gates, last); });
        const auto k = fetch_square(own(plan.k, tile));
        add_product<form::a_transposed>(shared.squares, grad, qk, fetch_square(own(plan.q, tile)),
                                        at.count);
        add_product<form::plain>(shared.squares, grad, kk, k, at.count);
        add_product<form::a_transposed>(shared.squares, grad, kk, k, at.count);
        store_sums(own(plan.faded_k, tile), grad);
    }

    /* This thread's part of the product of the state with the next one's gradient. */
    YK_DEVICE float past_the_chunk() const
    {
        float sum = 0;
#pragma unroll 1
        for (int tile = 0; tile < plan.key_tiles * plan.value_tiles; tile++) {
            const int key_tile = tile / plan.value_tiles, value_tile = tile % plan.value_tiles;
            const auto state =
                fetch_sums(plan.states.tile(at.head, at.first, key_tile, value_tile));
            const auto grad = fetch_sums(
                plan.state_grads.tile(at.head, at.first + chunk_tokens, key_tile, value_tile));
            const square_sums x = state.unpacked(), y = grad.unpacked();
            YK_FOR_OWN(i, j)
                sum += x.at(i, j) * y.at(i, j);
        }
        return sum * decay_from_start(shared.gates[chunk_tokens - 1]);
    }

    /* Leaves each token's totals in the first rows of `until` and `beyond`. */
    YK_DEVICE void add_up_parts()
    {
        const bool is_inner = !at.starts_row() && !at.ends_row();
        const float whole = lanes_sum<warp_size>(is_inner ? past_the_chunk() : 0);
        if (lane_index() == 0)
            shared.whole[warp_index()] = whole;
        YK_UNROLLED(i, own_size) {
            const float first = lanes_sum<lanes_across>(until[i]);
            const float second = lanes_sum<lanes_across>(beyond[i]);
            if (lane_index() % lanes_across == 0) {
                shared.until[warp_index() % warps_across][own_row<Element>(i)] = first;
                shared.beyond[warp_index() % warps_across][own_row<Element>(i)] = second;
            }
        }
        __syncthreads();
        const int token = thread_index();
        if (token < chunk_tokens) {
            for (int part = 1; part < warps_across; part++) {
                shared.until[0][token] += shared.until[part][token];
                shared.beyond[0][token] += shared.beyond[part][token];
            }
            for (const auto &part : shared.columns)
                shared.until[0][token] -= part[token];
        }
        __syncthreads();
    }

    YK_DEVICE void to_gates(const yk_matrix &gates_grad, const yk_matrix &log_rate_grads)
    {
        add_up_parts();
        const int index = thread_index(), token = at.first + index;
        if (index >= at.count)
            return;
        float grad = 0;
        for (const float part : shared.whole)
            grad += part;
        for (int other = 0; other < at.count; other++)
            grad += other < index ? shared.beyond[0][other] : shared.until[0][other];
        if (token == at.row.start)
            grad = 0; /* it decays a state of zeros, so the sum above is only rounding */
        const token_gates gates = shared.gates[index];
        const float slope =
            -rate_of(plan.args, at.head) * sigmoid_of(raw_step(plan.args, at.head, token));
        store_element(gates_grad, token, at.head, shared.beta[index] * (1 - gates.beta));
        store_element(gates_grad, token, plan.args.heads + at.head, grad * slope);
        if (log_rate_grads.data)
            store_element(log_rate_grads, token, at.head, grad * gates.log_decay);
    }
};

template <class Element>
__global__ void YK_LAUNCH_BOUNDS(square_threads, is_float<Element> ? 1 : 2)
    chunk_grads_kernel(const delta_plan<Element> plan, const yk_matrix v_grad,
                       const yk_matrix gates_grad, const yk_matrix log_rate_grads)
{
    if constexpr (is_compiled<Element>) {
        auto &shared = shared_memory<grads_memory<Element>>();
        chunk_grads<Element> grads = {shared, plan, own_head_chunk(plan.args), {}, {}, {}, {}};
        if (grads.at.is_idle)
            return;
        load_gates(shared, plan, grads.at);
        grads.through_values(v_grad);
        grads.through_decays();
#pragma unroll 1
        for (int tile = 0; tile < plan.key_tiles; tile++) {
            grads.to_queries(tile);
            grads.to_keys(tile);
        }
        grads.to_gates(gates_grad, log_rate_grads);
    }
}

/* Adds up the gradients of the heads that share a key head, and goes back through its L2 norm.
 * `grads` is [heads * tokens, cols]. A key's lanes have one key head of one token. */
static __global__ void __launch_bounds__(square_threads)
    unnormalize_kernel(const yk_delta_rule_args args, const yk_matrix grads, const yk_matrix x,
                       const yk_matrix x_grad, const bool of_queries)
{
    const int64_t index = (int64_t(blockIdx.x) * square_threads + thread_index()) / key_lanes;
    const int group = args.heads / args.key_heads, key_head = int(index % args.key_heads);
    const int64_t token = smaller<int64_t>(index / args.key_heads, args.over.tokens - 1);
    const int col = thread_index() % key_lanes * chunk_size;
    const int64_t first_col = int64_t(key_head) * args.key_dim;
    const chunk_place place = {token, first_col + col, first_col + args.key_dim};
    const packed_chunk packed = fetch(x, place);
    chunk grad = {};
    for (int64_t head = int64_t(key_head) * group; head < int64_t(key_head + 1) * group; head++)
        grad += load_chunk(grads, {head * args.over.tokens + token, col, grads.stride});
    const chunk given = unpack(packed, x.dtype);
    const float scale = inverse_length(given);
    const chunk unit = scaled(given, scale);
    grad += scaled(unit, -key_dot(grad, unit));
    if (index / args.key_heads < args.over.tokens)
        store_chunk(x_grad, place, scaled(grad, of_queries ? scale * query_length(args) : scale));
}

#endif

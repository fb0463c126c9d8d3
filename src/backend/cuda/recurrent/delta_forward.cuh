/* The kernels of the gated delta rule's forward pass, in the order that they run. */
#ifndef YK_BACKEND_CUDA_RECURRENT_DELTA_FORWARD_CUH
#define YK_BACKEND_CUDA_RECURRENT_DELTA_FORWARD_CUH

#include "backend/cuda/recurrent/delta_plan.cuh"

/* One warp does it, with two tokens in each lane. */
template <class Element>
YK_DEVICE void sum_gates(delta_memory<Element> &shared, const delta_plan<Element> &plan,
                         const head_chunk &at)
{
    constexpr float lowest = -200; /* its decay is 0 already, and the sums stay finite */
    const int lane = lane_index();
    token_gates own[2] = {};
    double sums[2], total = 0;
    YK_UNROLLED(i, 2) {
        if (2 * lane + i < at.count)
            own[i] = read_gates(plan.args, at.head, at.first + 2 * lane + i);
        total += own[i].log_decay < lowest ? lowest : own[i].log_decay;
        sums[i] = total;
    }
    for (int distance = 1; distance < warp_size; distance *= 2) {
        const double before = __shfl_sync(all_lanes, sums[1], larger(lane - distance, 0));
        YK_UNROLLED(i, 2)
            sums[i] += lane >= distance ? before : 0;
    }
    YK_UNROLLED(i, 2) {
        own[i].sum = float(sums[i]);
        own[i].sum_rest = float(sums[i] - own[i].sum);
        shared.gates[2 * lane + i] = own[i];
        if (2 * lane + i < at.count)
            store_global(plan.gates_of(at.head, at.first + 2 * lane + i), own[i]);
    }
}

/* Writes Q, K and f * K, and to `w` what T is yet to multiply. */
template <class Element>
YK_DEVICE void normalize_keys(const delta_memory<Element> &shared, const delta_plan<Element> &plan,
                              const head_chunk &at)
{
    const yk_delta_rule_args &args = plan.args;
    const int col = thread_index() % key_lanes * chunk_size;
    const int64_t first_col = first_key_col(args, at.head);
#pragma unroll 1
    for (int first = 0; first < at.count; first += square_threads / key_lanes) {
        const int row = first + thread_index() / key_lanes;
        const chunk_place from = {at.first + smaller(row, at.count - 1), first_col + col,
                                  first_col + args.key_dim};
        const packed_chunk packed = fetch(args.k, from);
        chunk q = load_chunk(args.q, from), k = unpack(packed, args.k.dtype);
        q = scaled(q, inverse_length(q) * query_length(args));
        k = scaled(k, inverse_length(k));
        if (row >= at.count)
            continue;
        const token_gates own = shared.gates[row];
        const chunk_place to = {row, col, plan.k.cols};
        store_chunk(plan.q.tile(at.head, at).matrix(), to, q);
        store_chunk(plan.k.tile(at.head, at).matrix(), to, k);
        store_chunk(plan.w.tile(at.head, at).matrix(), to,
                    scaled(k, -own.beta * decay_from_start(own)));
        store_chunk(plan.faded_k.tile(at.head, at).matrix(), to,
                    scaled(k, decay_between(own, shared.gates[chunk_tokens - 1])));
    }
}

/* T from -L, in fp32, by forward substitution. Four lanes solve for a column of T, and keep it
 * above the diagonal as a row. */
template <class Element>
YK_DEVICE square_sums invert(square_memory<Element> &shared, const square_sums &minus_l, int count)
{
    constexpr int lanes = square_threads / square_size;
    const int col = thread_index() / lanes, part = thread_index() % lanes;
    const int warps_first_col = warp_index() * (warp_size / lanes);
    auto &both = shared.wide.at;
    spread_wide(shared, minus_l);
    for (int row = warps_first_col + 1; row < count; row++) {
        float sum = 0;
        for (int k = col + 1 + part; k < row; k += lanes)
            sum += both[row][k] * both[col][k];
        sum = lanes_sum<lanes>(sum);
        if (part == 0 && row > col)
            both[col][row] = sum + both[row][col];
        __syncwarp();
    }
    __syncthreads();
    square_sums inverse;
    YK_FOR_OWN(i, j) {
        const int row = own_row<Element>(i);
        inverse.at(i, j) = row > own_col(j) ? both[own_col(j)][row] : float(row == own_col(j));
    }
    return inverse;
}

/* x = T x, in place. */
template <class Element>
YK_DEVICE void solve_in_place(square_memory<Element> &shared, const square_sums &inverse,
                              const token_array<Element> &x, const head_chunk &at)
{
#pragma unroll 1
    for (int tile = 0; tile * square_size < x.cols; tile++) {
        square_sums sums = {};
        add_product<form::plain>(shared, sums, inverse, fetch_square(x.tile(at.head, at, tile)),
                                 at.count);
        store_sums(x.tile(at.head, at, tile), sums);
    }
}

/* All that needs no state. A row of one chunk then has its U. */
template <class Element>
__global__ void YK_LAUNCH_BOUNDS(square_threads, 2) prepare_kernel(const delta_plan<Element> plan)
{
    if constexpr (is_compiled<Element>) {
        auto &shared = shared_memory<delta_memory<Element>>();
        const head_chunk at = own_head_chunk(plan.args);
        if (at.is_idle)
            return;
        if (warp_index() == 0)
            sum_gates(shared, plan, at);
        __syncthreads();
        normalize_keys(shared, plan, at);
        copy_values(plan, at, plan.u, plan.args.v, [&](int row) { return shared.gates[row].beta; });
        __syncthreads();

        square_sums p = {}, minus_l = {};
#pragma unroll 1
        for (int tile = 0; tile < plan.key_tiles; tile++) {
            const auto q = fetch_square(plan.q.tile(at.head, at, tile));
            const auto k = fetch_square(plan.k.tile(at.head, at, tile));
            add_product<form::b_transposed>(shared.squares, p, q, k, plan.key_depth(tile));
            add_product<form::b_transposed>(shared.squares, minus_l, k, k, plan.key_depth(tile));
        }
        YK_FOR_OWN(i, j) {
            const int row = own_row<Element>(i), col = own_col(j);
            const float decay = decay_between(shared.gates[col], shared.gates[row]);
            p.at(i, j) = col <= row ? p.at(i, j) * decay : 0;
            minus_l.at(i, j) = col < row ? minus_l.at(i, j) * decay * -shared.gates[row].beta : 0;
        }
        store_sums(plan.p.tile(at.head, at), p);
        const square_sums inverse = invert(shared.squares, minus_l, at.count);
        if (plan.t.data) {
            store_sums(plan.t.tile(at.head, at), inverse);
            store_sums(plan.minus_l.tile(at.head, at), minus_l);
        }
        solve_in_place(shared.squares, inverse, plan.u, at);
        if (!at.starts_row())
            solve_in_place(shared.squares, inverse, plan.w, at);
    }
}

/* Both passes scan a row's chunks, one from its start and one from its end:
 *
 *     x += readers S;  next S = e[last] * S + writers^T x
 *
 * Going backward, S is the state's gradient, and what `states` holds already is added to it. */
template <class Element> struct scan_operands {
    token_array<Element> x, readers, writers;
    state_array<Element> states;
    bool backward;
};

/* One tile of a state's columns, which stays in registers along the row. So do the next chunk's
 * tiles, which are fetched a whole step ahead. */
template <class Element> struct row_scan {
    const delta_plan<Element> &plan;
    const scan_operands<Element> &with;
    yk_recurrent_row row;
    int head, value_tile, steps;
    square_sums state[most_key_tiles];
    fetched_square<Element> readers[most_key_tiles], writers[most_key_tiles];

    /* Beyond the last step it has no tokens, so nothing is fetched. */
    YK_DEVICE row_chunk chunk_at(int step) const
    {
        return step < steps ? chunk_of_row(row, with.backward ? steps - 1 - step : step)
                            : row_chunk{row, row.start, 0};
    }

    YK_DEVICE square_sums read(square_memory<Element> &shared, int step)
    {
        const square_source<Element> own = with.x.tile(head, chunk_at(step), value_tile);
        const fetched_sums<Element> given = fetch_sums(own);
        square_sums x = {};
        YK_UNROLLED(tile, most_key_tiles) {
            if (tile >= plan.key_tiles)
                break;
            const fetched_square<Element> now = readers[tile];
            readers[tile] = fetch_square(with.readers.tile(head, chunk_at(step + 1), tile));
            if (step > 0)
                add_product<form::plain>(shared, x, now, state[tile], plan.key_depth(tile));
        }
        x += given.unpacked();
        if (step > 0)
            store_sums(own, x);
        return x;
    }

    YK_DEVICE void write(square_memory<Element> &shared, int step, const square_sums &x,
                         float decay)
    {
        const row_chunk at = chunk_at(step);
        const int boundary = with.backward ? at.first : at.first + chunk_tokens;
        YK_UNROLLED(tile, most_key_tiles) {
            if (tile >= plan.key_tiles)
                break;
            const square_source<Element> stored =
                with.states.tile(head, boundary, tile, value_tile);
            const auto given = with.backward ? fetch_sums(stored) : fetched_sums<Element>{};
            const fetched_square<Element> now = writers[tile];
            writers[tile] = fetch_square(with.writers.tile(head, chunk_at(step + 1), tile));
            YK_FOR_OWN(i, j)
                state[tile].at(i, j) *= decay;
            add_product<form::a_transposed>(shared, state[tile], now, x, at.count);
            state[tile] += given.unpacked();
            if (step + 1 < steps)
                store_sums(stored, state[tile]);
        }
    }

    YK_DEVICE void save(square_memory<Element> &shared) const
    {
        const yk_delta_rule_args &args = plan.args;
        const int64_t first_row = int64_t(head) * args.key_dim;
        const yk_matrix to = {address_of(args.over.states, row.slot, 0), YK_F32, args.value_dim};
        YK_UNROLLED(tile, most_key_tiles)
            if (tile < plan.key_tiles)
                write_sums(shared, state[tile], to,
                           {first_row + int64_t(tile) * square_size,
                            int64_t(value_tile) * square_size, args.value_dim},
                           smaller(plan.key_depth(tile), square_size));
    }
};

/* A block for each head of each row, and a slice for each tile of the values. */
template <class Element>
__global__ void YK_LAUNCH_BOUNDS(square_threads, 1)
    scan_kernel(const delta_plan<Element> plan, const scan_operands<Element> with)
{
    if constexpr (is_compiled<Element>) {
        auto &shared = shared_memory<square_memory<Element>>();
        const yk_recurrence &over = plan.args.over;
        const yk_recurrent_row row = load_global(over.rows + int(blockIdx.x) / plan.args.heads);
        const int head = int(blockIdx.x) % plan.args.heads;
        const int steps = divide_up(row.count, chunk_tokens);
        const bool saves = over.states.data != nullptr;
        if (is_one_step(over, row) || (steps == 1 && !saves))
            return;
        row_scan<Element> scan = {plan, with, row, head, int(blockIdx.y), steps, {}, {}, {}};
        YK_UNROLLED(tile, most_key_tiles)
            if (tile < plan.key_tiles)
                scan.writers[tile] = fetch_square(with.writers.tile(head, scan.chunk_at(0), tile));
#pragma unroll 1
        for (int step = 0; step < steps; step++) {
            const row_chunk at = scan.chunk_at(step);
            const token_gates last = load_global(plan.gates_of(head, at.first + at.count - 1));
            const square_sums x = scan.read(shared, step);
            if (step + 1 < steps || saves)
                scan.write(shared, step, x, decay_from_start(last));
        }
        if (saves)
            scan.save(shared);
    }
}

/* out = e * Q S + P U, with a slice for each tile of the values. */
template <class Element>
__global__ void YK_LAUNCH_BOUNDS(square_threads, 2) output_kernel(const delta_plan<Element> plan)
{
    if constexpr (is_compiled<Element>) {
        auto &shared = shared_memory<delta_memory<Element>>();
        const head_chunk at = own_head_chunk(plan.args);
        const int own_tile = int(blockIdx.y);
        if (at.is_idle)
            return;
        const auto p = fetch_square(plan.p.tile(at.head, at));
        const auto u = fetch_square(plan.u.tile(at.head, at, own_tile));
        square_sums out = {};
        if (!at.starts_row()) {
            load_gates(shared, plan, at);
#pragma unroll 1
            for (int tile = 0; tile < plan.key_tiles; tile++)
                add_product<form::plain>(
                    shared.squares, out, fetch_square(plan.q.tile(at.head, at, tile)),
                    fetch_square(plan.states.tile(at.head, at.first, tile, own_tile)),
                    plan.key_depth(tile));
            scale_rows(out, shared, [](const token_gates &own) { return decay_from_start(own); });
        }
        add_product<form::plain>(shared.squares, out, p, u, at.count);
        write_sums(shared.squares, out, plan.args.out,
                   plan.value_place(at.head, at.first, own_tile), at.count);
    }
}

#endif

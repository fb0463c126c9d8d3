/* Attention's backward pass. One kernel owns queries and the next owns keys, and both recompute the
 * weights. That costs two more matmuls than a single kernel, but every gradient has one writer, so
 * the result repeats to the bit. */
#ifndef YK_BACKEND_CUDA_ATTENTION_BACKWARD_CUH
#define YK_BACKEND_CUDA_ATTENTION_BACKWARD_CUH

#include "backend/cuda/attention/bias_grad.cuh"
#include "backend/cuda/attention/positions.cuh"
#include "backend/cuda/attention/softcap.cuh"
#include "backend/cuda/attention/split_head.cuh"

/* The notes and slots are what the queries' kernel leaves for the keys'. */
struct backward_scratch {
    query_note *notes; /* [heads, q_tokens] */
    bias_slots slots;
    position_tables tables;
};

template <class Math> struct query_grads_memory {
    typename tile_stream<Math>::storage keys_and_values;
    struct {
        typename Math::own_memory own;
        diagonal_values<Math> bias;
        typename diagonal_sums<Math>::storage bias_grad;
    } warps[Math::warps];
    head_parts<Math> parts;
};

template <class Math> struct key_grads_memory {
    typename tile_stream<Math>::storage queries_and_grads;
    struct {
        typename Math::own_memory own;
        diagonal_values<Math> bias;
    } warps[Math::warps];
    head_parts<Math> parts;
};

/* Turns scores into weights after dropout, and those weights' gradients into the scores'. The
 * callers apply dropout's scale to the first and the softmax's to the second, once, at the end.
 * `lines` is for for_each_draw(), and note_of(r, c) is the note of that score's query. */
template <class Math, class Lines, class NoteOf>
YK_DEVICE void differentiate(score_fragment<Math> &scores, score_fragment<Math> &grads,
                             const yk_attention_args &args, int first_key, Lines lines,
                             NoteOf note_of)
{
    const auto weight_at = [&](int r, int c) {
        return fast_exp2(scores.at(r, c) * (args.scale * log2_of_e) - note_of(r, c).log2_sum);
    };
    if (args.dropout.threshold || is_capped<Math>(args)) { /* without dropout, every draw is kept */
        const float kept_factor = Math::can_cap ? kept_scale(args.dropout) : args.dropout.scale;
        for_each_draw<Math>(args.dropout, first_key, lines, [&](int r, int c, bool kept) {
            const float weight = weight_at(r, c), grad = kept ? grads.at(r, c) : 0;
            grads.at(r, c) = weight * cap_slope<Math>(scores.at(r, c), args) *
                             (grad * kept_factor - note_of(r, c).delta);
            scores.at(r, c) = kept ? weight : 0;
        });
    } else {
        YK_UNROLLED(c, scores.lane_cols)
            YK_UNROLLED(r, scores.lane_rows) {
                scores.at(r, c) = weight_at(r, c);
                grads.at(r, c) = scores.at(r, c) * (grads.at(r, c) - note_of(r, c).delta);
            }
    }
}

/* Makes the notes of a lane's queries, and leaves a copy in `all_notes`. A query past the row's end
 * gets an infinite denominator, so that its weights are 0 whatever its bias. */
template <class Math, int rows, class Fetched>
YK_DEVICE void take_notes(query_note (&notes)[rows], query_note *all_notes,
                          const yk_attention_args &args, const ragged_row &row,
                          const block_task &task, const Fetched &out_grad, uint32_t lane_line,
                          head_parts<Math> &parts)
{
    const Fetched out = Math::fetch(row.queries_of(args.out, task.warp.first, task.head));
    const int64_t first_slot = row.slot(args, task.head, task.warp.first);
    const int present = row.q_count - task.warp.first;
    float log_sums[rows];
    YK_UNROLLED(r, rows)
        log_sums[r] =
            row_at(r) < present ? load_global(args.log_sums + first_slot + row_at(r)) : INFINITY;
    fragment<Math::warp_rows, 8> deltas = {}; /* in each lane's first column */
    YK_UNROLLED(r, rows)
        deltas.at(r, 0) = Math::row_dot(out, out_grad, r);
    parts.add_up(deltas, task.warp_in_block);
    YK_UNROLLED(r, rows) {
        const float delta = lanes_sum<lanes_per_row>(deltas.at(r, 0));
        notes[r] = {log_sums[r] * log2_of_e, delta, from_lane_of_four(lane_line, r), 0};
        if (row_at(r) < present && place_in_row() == 0 && has_first_columns<Math>(task))
            store_global(all_notes + first_slot + row_at(r), notes[r]);
    }
}

template <class Math>
YK_DEVICE void find_query_grads(const yk_attention_backward_args &backward,
                                const backward_scratch &scratch, block_order order)
{
    const yk_attention_args &args = backward.forward;
    const block_task task = own_task<Math>(args, order);
    const ragged_row row(args, task.row, Math::disentangled);
    if (task.block.first >= row.q_count)
        return;
    const token_range queries = task.warp;
    auto &shared = shared_memory<query_grads_memory<Math>>();
    auto &warp = shared.warps[task.warp_in_block];

    key_walk<Math> walk(args, row, task, shared.keys_and_values);
    const auto fetched_q = Math::fetch(row.queries_of(args.q, queries.first, task.head));
    const auto fetched_grad =
        Math::fetch(row.queries_of(backward.out_grad, queries.first, task.head));
    query_note notes[score_fragment<Math>::lane_rows];
    const uint32_t lane_line = row.dropout_line(args, task);
    take_notes<Math>(notes, scratch.notes, args, row, task, fetched_grad, lane_line, shared.parts);
    const auto q = Math::template keep<0>(fetched_q, warp.own);
    const auto out_grad = Math::template keep<1>(fetched_grad, warp.own);

    diagonal_sums<Math> bias_grad(warp.bias_grad, args, scratch.slots, row, task);
    position_grads<Math> products_grad(scratch.tables, args, row, task);
    sum_fragment<Math> q_grad = {};
    walk.for_each_step([&](token_range keys, const auto *k, const auto *v) {
        score_fragment<Math> scores = Math::dot(q, k, args.head_dim);
        shared.parts.add_up(scores, task.warp_in_block);
        cap_scores<Math>(scores, args);
        add_position_terms<Math>(scores, scratch.tables, args, row, task.head, queries, keys);
        add_bias<Math>(scores, warp.bias, args, row, task.head, queries, keys);
        mask_scores<Math::side>(scores, row, queries, keys);
        score_fragment<Math> grads = Math::dot(out_grad, v, args.head_dim);
        shared.parts.add_up(grads, task.warp_in_block);
        differentiate<Math>(scores, grads, args, keys.first, lane_line,
                            [&](int r, int /* c */) { return notes[r]; });
        bias_grad.add(grads, lowest_distance(row, queries, keys));
        products_grad.add(grads, queries, keys);
        Math::accumulate(q_grad, grads, k);
    });
    bias_grad.finish();
    products_grad.finish();
    q_grad.scale(args.scale);
    Math::store(row.queries_of(backward.q_grad, queries.first, task.head), q_grad, warp.own);
}

/* The queries that a block of keys streams past itself, in every head that shares those keys. Steps
 * start at multiples of their length, as in key_walk. */
template <class Math> class query_walk
{
  public:
    YK_DEVICE query_walk(const yk_attention_backward_args &backward, const query_note *notes,
                         const ragged_row &row, const block_task &task,
                         typename tile_stream<Math>::storage &shared)
        : backward(backward), notes(notes), row(row), stream(shared),
          keys(stepping_tokens<Math>(task)),
          begin(row.queries_begin(task.block.first) / Math::step * Math::step),
          end(row.queries_end(task.block.last()))
    {
        const int group = backward.forward.heads / backward.forward.kv_heads;
        next = {task.head * group, begin};
        end_head = begin < end ? next.head + group : next.head;
        request_next();
    }

    /* Calls visit(head, queries, their q, their out_grad, their notes) for each step that sees some
     * of the warp's keys. */
    template <class Visit> YK_DEVICE void for_each_step(Visit visit)
    {
        while (next.head < end_head) {
            const cursor at = next;
            const auto &tiles = stream.receive();
            next = at.first + Math::tile_rows < end ? cursor{at.head, at.first + Math::tile_rows}
                                                    : cursor{at.head + 1, begin};
            request_next();
#pragma unroll 1
            for (int offset = 0; offset < Math::tile_rows; offset += Math::step) {
                const token_range queries = {at.first + offset, Math::step};
                if (row.sees_any(queries, keys))
                    visit(at.head, queries, tiles.first + offset, tiles.second + offset,
                          tiles.notes + offset);
            }
        }
    }

  private:
    struct cursor {
        int head, first;
    };

    YK_DEVICE void request_next()
    {
        if (next.head < end_head)
            stream.request(row.queries_of(backward.forward.q, next.first, next.head),
                           row.queries_of(backward.out_grad, next.first, next.head),
                           notes + row.slot(backward.forward, next.head, next.first));
    }

    const yk_attention_backward_args &backward;
    const query_note *notes;
    const ragged_row &row;
    tile_stream<Math> stream;
    token_range keys;
    int begin, end, end_head;
    cursor next;
};

template <class Math>
YK_DEVICE void find_key_grads(const yk_attention_backward_args &backward,
                              const backward_scratch &scratch, block_order order)
{
    const yk_attention_args &args = backward.forward;
    if constexpr (Math::can_bias)
        add_up_bias_slots(backward.bias_grad, args, scratch.slots);
    const block_task task = own_task<Math>(args, order);
    const ragged_row row(args, task.row, Math::disentangled);
    if (task.block.first >= row.kv_count)
        return;
    const token_range keys = task.warp;
    auto &shared = shared_memory<key_grads_memory<Math>>();
    auto &warp = shared.warps[task.warp_in_block];

    query_walk<Math> walk(backward, scratch.notes, row, task, shared.queries_and_grads);
    const auto fetched_k = Math::fetch(row.keys_of(args.k, keys.first, task.head));
    const auto fetched_v = Math::fetch(row.keys_of(args.v, keys.first, task.head));
    const auto k = Math::template keep<0>(fetched_k, warp.own);
    const auto v = Math::template keep<1>(fetched_v, warp.own);

    position_grads<Math> products_grad(scratch.tables, args, row, task);
    sum_fragment<Math> k_grad = {}, v_grad = {};
    walk.for_each_step([&](int head, token_range queries, const auto *q, const auto *out_grad,
                           const query_note *notes) {
        score_fragment<Math> weights = Math::dot(k, q, args.head_dim);
        shared.parts.add_up(weights, task.warp_in_block);
        cap_scores<Math>(weights, args);
        add_position_terms<Math>(weights, scratch.tables, args, row, head, queries, keys);
        add_bias<Math>(weights, warp.bias, args, row, head, queries, keys);
        mask_scores<Math::side>(weights, row, queries, keys);
        score_fragment<Math> grads = Math::dot(v, out_grad, args.head_dim);
        shared.parts.add_up(grads, task.warp_in_block);
        differentiate<Math>(weights, grads, args, keys.first, notes,
                            [&](int /* r */, int c) { return notes[col_at(c)]; });
        products_grad.add(grads, queries, keys);
        Math::accumulate(v_grad, weights, out_grad);
        Math::accumulate(k_grad, grads, q);
    });
    products_grad.finish();
    k_grad.scale(args.scale);
    v_grad.scale(kept_scale(args.dropout));
    Math::store(row.keys_of(backward.k_grad, keys.first, task.head), k_grad, warp.own);
    Math::store(row.keys_of(backward.v_grad, keys.first, task.head), v_grad, warp.own);
}

#endif

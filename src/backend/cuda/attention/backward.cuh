/* Attention's backward pass. One kernel owns queries and another owns keys, and both recompute the
 * weights. That costs two more products than a single kernel, but every gradient has one writer, so
 * the result repeats to the bit. */
#ifndef YK_BACKEND_CUDA_ATTENTION_BACKWARD_CUH
#define YK_BACKEND_CUDA_ATTENTION_BACKWARD_CUH

#include "backend/cuda/attention/bias_grad.cuh"

template <class Math, rows_are side> struct backward_memory {
    using stream = tile_stream<Math, Math::backward_rows, side == rows_are::keys>;
    own_tile<Math> own[2]; /* q and out_grad, or k and v */
    typename stream::storage streamed;
};

/* Turns a score into its weight after dropout, and that weight's gradient into the score's. The
 * callers apply dropout's scale to the first and the softmax's to the second, once, at the end. */
template <bool with_dropout>
YK_DEVICE void differentiate(float &score, float &grad, const yk_attention_args &args,
                             const query_note &note, int key)
{
    const float weight = fast_exp2(score * (args.scale * log2_of_e) - note.log2_sum);
    if constexpr (with_dropout) {
        const bool kept = is_kept(args.dropout, note.line, key);
        score = kept ? weight : 0;
        grad = weight * ((kept ? grad * args.dropout.scale : 0) - note.delta);
    } else {
        score = weight;
        grad = weight * (grad - note.delta);
    }
}

/* `note_of` and `key_of` give the query and key of a fragment's element. */
template <int cols, class NoteOf, class KeyOf>
YK_DEVICE void differentiate_all(fragment<cols> &scores, fragment<cols> &grads,
                                 const yk_attention_args &args, NoteOf note_of, KeyOf key_of)
{
    if (args.dropout.threshold) {
        YK_UNROLLED(i, scores.size)
            differentiate<true>(scores[i], grads[i], args, note_of(i), key_of(i));
    } else {
        YK_UNROLLED(i, scores.size)
            differentiate<false>(scores[i], grads[i], args, note_of(i), key_of(i));
    }
}

/* Here `backward.bias_grad` holds the slots of bias_grad.cuh. */
template <class Math>
YK_DEVICE void find_query_grads(const yk_attention_backward_args &backward, const query_note *notes)
{
    using memory = backward_memory<Math, rows_are::queries>;
    constexpr int step = Math::backward_rows;
    const yk_attention_args &args = backward.forward;
    const block_task task = own_task<Math, rows_are::queries>(args.heads, args.max_q_count);
    const ragged_row row(args, task.row);
    if (task.first >= row.q_count)
        return;
    const key_walk walk = keys_for<Math>(args, row, task);
    const token_range queries = {task.first + warp_index() * warp_rows, warp_rows};

    auto &shared = shared_memory<memory>();
    typename memory::stream stream(shared.streamed);
    walk.request(stream, walk.begin);
    query_note own_notes[2] = {};
    YK_UNROLLED(half, 2)
        if (int query = queries.first + row_in(half); query < row.q_count)
            own_notes[half] = load_global(notes + row.slot(args, task.head, query));
    load_own_tiles<Math>(shared.own, {row.queries_of(args.q, task.first, task.head),
                                      row.queries_of(backward.out_grad, task.first, task.head)});

    fragment<Math::out_cols> q_grad = {};
    diagonal_sums bias_grad(args, backward.bias_grad, row, task, queries);
    for (token_range keys = {walk.begin, step}; keys.first < walk.end; keys.first += step) {
        const auto &[key_tile, value_tile, no_notes] = stream.receive();
        walk.request(stream, keys.first + step);
        if (!row.sees_any(queries, keys))
            continue;
        fragment<step> scores = Math::dot(shared.own[0], key_tile, args.head_dim);
        fragment<step> grads = Math::dot(shared.own[1], value_tile, args.head_dim);
        add_bias<rows_are::queries>(scores, args, row, task.head, queries, keys);
        mask_scores<rows_are::queries>(scores, row, queries, keys);
        differentiate_all(
            scores, grads, args, [&](int i) { return own_notes[half_of(i)]; },
            [&](int i) { return keys.first + col_of(i); });
        bias_grad.add(grads, keys);
        Math::accumulate(q_grad, grads, key_tile);
    }
    bias_grad.finish();
    scale_rows(q_grad, args.scale, args.scale);
    Math::store(row.queries_of(backward.q_grad, task.first, task.head), q_grad, shared.own[0]);
}

/* A place in the walk over the queries of every head that shares a block's keys. */
struct query_cursor {
    int head, first;
};

/* Queries past the row's end need no mask: their q, out_grad and notes are zeros, and add zeros. */
template <class Math>
YK_DEVICE void find_key_grads(const yk_attention_backward_args &backward, const query_note *notes)
{
    using memory = backward_memory<Math, rows_are::keys>;
    constexpr int step = Math::backward_rows;
    const yk_attention_args &args = backward.forward;
    const block_task task = own_task<Math, rows_are::keys>(args.kv_heads, args.max_kv_count);
    const ragged_row row(args, task.row);
    if (task.first >= row.kv_count)
        return;
    const int begin = row.queries_begin(task.first);
    const int end = row.queries_end(task.first + block_rows<Math> - 1);
    const int group = args.heads / args.kv_heads, first_head = task.head * group;
    const int end_head = begin < end ? first_head + group : first_head;
    const token_range keys = {task.first + warp_index() * warp_rows, warp_rows};

    auto &shared = shared_memory<memory>();
    typename memory::stream stream(shared.streamed);
    const auto request = [&](query_cursor at) {
        if (at.head < end_head)
            stream.request(row.queries_of(args.q, at.first, at.head),
                           row.queries_of(backward.out_grad, at.first, at.head),
                           notes + row.slot(args, at.head, at.first));
    };
    query_cursor next = {first_head, begin};
    request(next);
    load_own_tiles<Math>(shared.own, {row.keys_of(args.k, task.first, task.head),
                                      row.keys_of(args.v, task.first, task.head)});

    fragment<Math::out_cols> k_grad = {}, v_grad = {};
    while (next.head < end_head) {
        const token_range queries = {next.first, step};
        const int head = next.head;
        const auto &arrived = stream.receive();
        const auto &query_tile = arrived.first, &out_grad_tile = arrived.second;
        next = next.first + step < end ? query_cursor{next.head, next.first + step}
                                       : query_cursor{next.head + 1, begin};
        request(next);
        if (!row.sees_any(queries, keys))
            continue;
        fragment<step> weights = Math::dot(shared.own[0], query_tile, args.head_dim);
        fragment<step> grads = Math::dot(shared.own[1], out_grad_tile, args.head_dim);
        add_bias<rows_are::keys>(weights, args, row, head, queries, keys);
        mask_scores<rows_are::keys>(weights, row, queries, keys);
        differentiate_all(
            weights, grads, args, [&](int i) { return arrived.notes[col_of(i)]; },
            [&](int i) { return keys.first + row_in(half_of(i)); });
        Math::accumulate(v_grad, weights, out_grad_tile);
        Math::accumulate(k_grad, grads, query_tile);
    }
    scale_rows(k_grad, args.scale, args.scale);
    scale_rows(v_grad, kept_scale(args.dropout), kept_scale(args.dropout));
    Math::store(row.keys_of(backward.k_grad, task.first, task.head), k_grad, shared.own[0]);
    Math::store(row.keys_of(backward.v_grad, task.first, task.head), v_grad, shared.own[1]);
}

#endif

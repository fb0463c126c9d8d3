/* Attention's forward pass. The softmax is kept as a running maximum and sum, so scores never leave
 * the registers. */
#ifndef YK_BACKEND_CUDA_ATTENTION_FORWARD_CUH
#define YK_BACKEND_CUDA_ATTENTION_FORWARD_CUH

#include "backend/cuda/attention/row.cuh"

template <class Math> struct forward_memory {
    using stream = tile_stream<Math, Math::forward_rows>;
    own_tile<Math> queries[1];
    typename stream::storage keys_and_values;
};

/* Of a lane's two rows. The maxima are scaled and in units of log 2; each sum covers only this
 * lane's columns until the end. */
struct running_softmax {
    float maxima[2] = {-INFINITY, -INFINITY};
    float sums[2] = {0, 0};

    /* Turns scores into weights, and shrinks `out` to match a new maximum. */
    template <int cols, int out_cols>
    YK_DEVICE void absorb(fragment<cols> &scores, fragment<out_cols> &out, float log2_scale)
    {
        float highest[2] = {-INFINITY, -INFINITY}, bases[2], shrink[2];
        YK_UNROLLED(i, scores.size)
            highest[half_of(i)] = fmaxf(highest[half_of(i)], scores[i]);
        YK_UNROLLED(half, 2) {
            float maximum =
                fmaxf(maxima[half], lanes_max<lanes_per_row>(highest[half]) * log2_scale);
            bases[half] = maximum == -INFINITY ? 0 : maximum; /* no key seen yet */
            shrink[half] = fast_exp2(maxima[half] - bases[half]);
            maxima[half] = maximum;
            sums[half] *= shrink[half];
        }
        YK_UNROLLED(i, scores.size) {
            scores[i] = fast_exp2(scores[i] * log2_scale - bases[half_of(i)]);
            sums[half_of(i)] += scores[i];
        }
        scale_rows(out, shrink[0], shrink[1]);
    }
};

template <class Math> YK_DEVICE void attend(const yk_attention_args &args)
{
    constexpr int step = Math::forward_rows;
    const block_task task = own_task<Math, rows_are::queries>(args.heads, args.max_q_count);
    const ragged_row row(args, task.row);
    if (task.first >= row.q_count)
        return;
    const key_walk walk = keys_for<Math>(args, row, task);
    const token_range queries = {task.first + warp_index() * warp_rows, warp_rows};

    auto &shared = shared_memory<forward_memory<Math>>();
    typename forward_memory<Math>::stream stream(shared.keys_and_values);
    walk.request(stream, walk.begin);
    load_own_tiles<Math>(shared.queries, {row.queries_of(args.q, task.first, task.head)});

    const uint32_t lines[2] = {row.dropout_line(args, task.head, queries.first + row_in(0)),
                               row.dropout_line(args, task.head, queries.first + row_in(1))};
    running_softmax softmax;
    fragment<Math::out_cols> out = {};
    for (token_range keys = {walk.begin, step}; keys.first < walk.end; keys.first += step) {
        const auto &[key_tile, value_tile, no_notes] = stream.receive();
        walk.request(stream, keys.first + step);
        if (!row.sees_any(queries, keys))
            continue;
        fragment<step> weights = Math::dot(shared.queries[0], key_tile, args.head_dim);
        add_bias<rows_are::queries>(weights, args, row, task.head, queries, keys);
        mask_scores<rows_are::queries>(weights, row, queries, keys);
        softmax.absorb(weights, out, args.scale * log2_of_e);
        if (args.dropout.threshold) {
            YK_UNROLLED(i, weights.size)
                if (!is_kept(args.dropout, lines[half_of(i)], keys.first + col_of(i)))
                    weights[i] = 0;
        }
        Math::accumulate(out, weights, value_tile);
    }

    float factors[2];
    YK_UNROLLED(half, 2) {
        const float sum = lanes_sum<lanes_per_row>(softmax.sums[half]);
        const int query = queries.first + row_in(half);
        factors[half] = kept_scale(args.dropout) / sum;
        if (query < row.q_count && col_of(0) == 0 && blockIdx.y == 0)
            store_global(args.log_sums + row.slot(args, task.head, query),
                         softmax.maxima[half] / log2_of_e + logf(sum));
    }
    scale_rows(out, factors[0], factors[1]);
    Math::store(row.queries_of(args.out, task.first, task.head), out, shared.queries[0]);
}

#endif

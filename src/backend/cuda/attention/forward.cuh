/* Attention's forward pass. The softmax is kept as a running base and sum, so scores never leave
 * the registers. */
#ifndef YK_BACKEND_CUDA_ATTENTION_FORWARD_CUH
#define YK_BACKEND_CUDA_ATTENTION_FORWARD_CUH

#include <float.h>

#include "backend/cuda/attention/bias.cuh"
#include "backend/cuda/attention/positions.cuh"
#include "backend/cuda/attention/softcap.cuh"
#include "backend/cuda/attention/split_head.cuh"

template <class Math> struct forward_memory {
    typename tile_stream<Math>::storage keys_and_values;
    struct {
        typename Math::own_memory own;
        diagonal_values<Math> bias;
    } warps[Math::warps];
    head_parts<Math> parts;
};

/* Of a lane's rows. A weight is 2^(scaled score - base), and any base near the row's highest score
 * will do. So it moves only when a score outgrows it by `headroom`, and most steps neither compare
 * across lanes nor rescale the output. */
template <class Math> struct running_softmax {
    static constexpr int rows = score_fragment<Math>::lane_rows;
    static constexpr float headroom = 8; /* weights of up to 2^8 are safe in fp16 */
    float log2_scale, bases[rows];
    float sums[rows] = {}; /* of this lane's columns only */

    YK_DEVICE explicit running_softmax(float scale) : log2_scale(scale * log2_of_e)
    {
        YK_UNROLLED(r, rows)
            bases[r] = -FLT_MAX; /* finite, so that masked scores weigh 0 before any is seen */
    }

    /* Moves the bases that these scores outgrow, and shrinks `out` to match. */
    YK_DEVICE void make_room(const score_fragment<Math> &scores, sum_fragment<Math> &out)
    {
        float highest[rows];
        bool outgrown = false;
        YK_UNROLLED(r, rows) {
            highest[r] = scores.at(r, 0);
            YK_UNROLLED(c, scores.lane_cols - 1)
                highest[r] = fmaxf(highest[r], scores.at(r, c + 1));
            highest[r] *= log2_scale;
            outgrown |= highest[r] > bases[r] + headroom;
        }
        if (in_any_lane(outgrown)) {
            YK_UNROLLED(r, rows)
                move_base(r, lanes_max<lanes_per_row>(highest[r]), out);
        }
    }

    /* The weight of a score in the lane's r-th row, which joins that row's sum. */
    YK_DEVICE float weigh(int r, float score)
    {
        const float weight = fast_exp2(score * log2_scale - bases[r]);
        sums[r] += weight;
        return weight;
    }

    /* Each row decides for itself, so that not even its rounding depends on later tokens. */
    YK_DEVICE void move_base(int r, float highest, sum_fragment<Math> &out)
    {
        const bool moves = highest > bases[r] + headroom;
        const float shrink = moves ? fast_exp2(bases[r] - highest) : 1;
        bases[r] = moves ? highest : bases[r];
        sums[r] *= shrink;
        out.scale_row(r, shrink);
    }
};

template <class Math>
YK_DEVICE void attend(const yk_attention_args &args, const position_tables &tables,
                      block_order order)
{
    constexpr int lane_rows = score_fragment<Math>::lane_rows;
    const block_task task = own_task<Math>(args, order);
    const ragged_row row(args, task.row, Math::disentangled);
    if (task.block.first >= row.q_count)
        return;
    const token_range queries = task.warp;
    auto &shared = shared_memory<forward_memory<Math>>();
    auto &warp = shared.warps[task.warp_in_block];

    key_walk<Math> walk(args, row, task, shared.keys_and_values);
    const auto fetched = Math::fetch(row.queries_of(args.q, queries.first, task.head));
    const uint32_t lane_line = row.dropout_line(args, task);
    const auto q = Math::template keep<0>(fetched, warp.own);

    running_softmax<Math> softmax(args.scale);
    sum_fragment<Math> out = {};
    walk.for_each_step([&](token_range keys, const auto *k, const auto *v) {
        score_fragment<Math> weights = Math::dot(q, k, args.head_dim);
        shared.parts.add_up(weights, task.warp_in_block);
        cap_scores<Math>(weights, args);
        add_position_terms<Math>(weights, tables, args, row, task.head, queries, keys);
        add_bias<Math>(weights, warp.bias, args, row, task.head, queries, keys);
        mask_scores<Math::side>(weights, row, queries, keys);
        softmax.make_room(weights, out);
        if (args.dropout.threshold) {
            for_each_draw<Math>(args.dropout, keys.first, lane_line, [&](int r, int c, bool kept) {
                const float weight = softmax.weigh(r, weights.at(r, c));
                weights.at(r, c) = kept ? weight : 0;
            });
        } else {
            YK_UNROLLED(c, weights.lane_cols)
                YK_UNROLLED(r, lane_rows)
                    weights.at(r, c) = softmax.weigh(r, weights.at(r, c));
        }
        Math::accumulate(out, weights, v);
    });

    YK_UNROLLED(r, lane_rows) {
        const float sum = lanes_sum<lanes_per_row>(softmax.sums[r]);
        const int query = queries.first + row_at(r);
        out.scale_row(r, __fdividef(kept_scale(args.dropout), sum));
        if (query < row.q_count && place_in_row() == 0 && has_first_columns<Math>(task))
            store_global(args.log_sums + row.slot(args, task.head, query),
                         softmax.bases[r] * (1 / log2_of_e) + logf(sum));
    }
    Math::store(row.queries_of(args.out, queries.first, task.head), out, warp.own);
}

#endif

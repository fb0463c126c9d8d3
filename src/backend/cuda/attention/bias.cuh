/* T5's bias, which depends on the distance from query to key and so is the same along each diagonal
 * of the scores. */
#ifndef YK_BACKEND_CUDA_ATTENTION_BIAS_CUH
#define YK_BACKEND_CUDA_ATTENTION_BIAS_CUH

#include "backend/cuda/attention/row.cuh"

/* The diagonals of one step's scores, rounded up so that each lane looks after as many. Diagonal 0
 * is the corner of the last query and the first key. */
template <class Math>
constexpr int diagonals_per_lane = divide_up(Math::warp_rows + Math::step - 1, warp_size);
template <class Math> using diagonal_values = float[diagonals_per_lane<Math> * warp_size];

YK_DEVICE int lowest_distance(const ragged_row &row, token_range queries, token_range keys)
{
    return keys.first - (queries.last() + row.shift);
}

/* The warp reads each diagonal's bias once, into its `shared`, where every score finds its own at a
 * constant offset. */
template <class Math>
YK_DEVICE void add_bias(score_fragment<Math> &scores, diagonal_values<Math> &shared,
                        const yk_attention_args &args, const ragged_row &row, int head,
                        token_range queries, token_range keys)
{
    if (!Math::can_bias || !args.bias)
        return;
    const int reach = args.bias_reach, lane = reread_lane_index();
    __syncwarp();
    YK_UNROLLED(i, diagonals_per_lane<Math>) {
        const int diagonal = i * warp_size + lane;
        const int distance = lowest_distance(row, queries, keys) + diagonal;
        const int bias_row = larger(smaller(distance, reach), -reach) + reach;
        shared[diagonal] = load_global(args.bias + (bias_row * args.heads + head));
    }
    __syncwarp();
    const float unscale = __fdividef(1, args.scale);
    YK_UNROLLED(r, scores.lane_rows)
        YK_UNROLLED(c, scores.lane_cols)
            scores.at(r, c) +=
                unscale * shared[key_less_query<Math::side>(r, c, lane) + queries.count - 1];
}

#endif

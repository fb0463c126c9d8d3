/* The gradient of a bias by distance is the sum of the scores' gradients along each diagonal. Each
 * warp of queries has a slot of its own for those sums, and the slots are added up afterwards. */
#ifndef YK_BACKEND_CUDA_ATTENTION_BIAS_GRAD_CUH
#define YK_BACKEND_CUDA_ATTENTION_BIAS_GRAD_CUH

#include "backend/cuda/attention/row.cuh"

__host__ __device__ inline int64_t bias_slot_size(const yk_attention_args &args)
{
    return args.bias ? (2 * int64_t(args.bias_reach) + 1) * args.heads : 0;
}

/* A row's last warp may share its sixteen tokens with the next row's first, so each row adds one.
 */
inline int64_t bias_slots(const yk_attention_args &args)
{
    return args.q_tokens / warp_rows + args.row_count;
}

class diagonal_sums
{
  public:
    /* `slots` is zeroed, or NULL if the gradient is not wanted. */
    YK_DEVICE diagonal_sums(const yk_attention_args &args, float *slots, const ragged_row &row,
                            block_task task, token_range queries)
        : reach(args.bias_reach), heads(args.heads), position(queries.first + row.shift)
    {
        const int64_t slot = (row.q_start + queries.first) / warp_rows + int64_t(task.row);
        if (slots && queries.first < row.q_count && blockIdx.y == 0)
            middle = slots + slot * bias_slot_size(args) + int64_t(reach) * heads + task.head;
    }

    template <int cols> YK_DEVICE void add(const fragment<cols> &grads, token_range keys)
    {
        const int corner = keys.first - position;
        if (!middle)
            return;
        if (corner - (warp_rows - 1) >= reach || corner + cols - 1 <= -reach) {
            float sum = 0;
            YK_UNROLLED(i, grads.size)
                sum += grads[i];
            put(corner, sum);
            return;
        }
        YK_UNROLLED(turn, cols / 8 + 2)
            YK_UNROLLED(parity, 2)
                add_diagonals(grads, turn - 2, parity, corner);
    }

    YK_DEVICE void finish() const
    {
        if (!middle)
            return;
        const float first = lanes_sum<warp_size>(before), last = lanes_sum<warp_size>(after);
        if (lane_index() == 0) {
            store_global(middle - int64_t(reach) * heads, first);
            store_global(middle + int64_t(reach) * heads, last);
        }
    }

  private:
    /* A lane's value on the diagonals that cross the first row in the 8x8 block `block`. The lower
     * half meets them one block further on. */
    template <int cols>
    static YK_DEVICE float value_at(const fragment<cols> &grads, int block, int col)
    {
        const auto part = [&](int at, int half) {
            return at >= 0 && at < cols / 8 ? grads[at * 4 + half * 2 + col] : 0.0f;
        };
        return part(block, 0) + part(block + 1, 1);
    }

    /* Row r moves r columns to the left, which makes columns of the diagonals, and then the rows
     * are summed. Key tiles are multiples of 8 apart, so a distance always falls to the same lane.
     */
    template <int cols>
    YK_DEVICE void add_diagonals(const fragment<cols> &grads, int block, int parity, int corner)
    {
        const int r = row_in(0), pair = lane_index() % lanes_per_row * 2;
        const bool sends_odd = (r + parity) % 2, wrapped = pair + sends_odd < r;
        const float even = wrapped ? value_at(grads, block + 1, 0) : value_at(grads, block, 0);
        const float odd = wrapped ? value_at(grads, block + 1, 1) : value_at(grads, block, 1);
        float sum = __shfl_sync(all_lanes, sends_odd ? odd : even,
                                r * lanes_per_row + (r + pair + parity) % 8 / 2);
        YK_UNROLLED(level, 3)
            sum += __shfl_xor_sync(all_lanes, sum, lanes_per_row << level);
        if (r == 0)
            put(corner + block * 8 + pair + parity, sum);
    }

    YK_DEVICE void put(int distance, float sum)
    {
        float *place = middle + int64_t(distance) * heads;
        if (distance <= -reach)
            before += sum;
        else if (distance >= reach)
            after += sum;
        else
            store_global(place, load_global(place) + sum);
    }

    int reach, heads, position;
    float *middle = nullptr;     /* distance 0 of this head, in this warp's slot */
    float before = 0, after = 0; /* this lane's sums beyond the reach */
};

#endif

/* The gradient of a bias by distance is the sum of the scores' gradients along each diagonal. In
 * the queries' kernel each warp writes those sums to a slot of its own, [heads, distances]. The
 * keys' kernel, which runs next, adds up the slots. */
#ifndef YK_BACKEND_CUDA_ATTENTION_BIAS_GRAD_CUH
#define YK_BACKEND_CUDA_ATTENTION_BIAS_GRAD_CUH

#include "backend/cuda/attention/bias.cuh"

struct bias_slots {
    float *values; /* or NULL if the gradient is not wanted */
    int count;
};

__host__ __device__ inline int bias_distances(const yk_attention_args &args)
{
    return 2 * args.bias_reach + 1;
}

/* Row i's slots start at first_bias_slot(its q_start, i). A row seldom ends on a multiple of
 * warp_rows, so each adds one. The row after the last gives the number of slots. */
__host__ __device__ inline int first_bias_slot(int q_start, int row, int warp_rows)
{
    return q_start / warp_rows + row;
}

template <class Math, bool = Math::can_bias> class diagonal_sums
{
    static constexpr int per_lane = diagonals_per_lane<Math>,
                         lane_groups = warp_size / lanes_per_row;

  public:
    /* All of the state is in the warp's shared memory, since most models have no bias and the
     * kernel has no registers to spare. */
    struct storage {
        /* By diagonal: what each group of four lanes has of this step, and then what earlier steps
         * left unfinished. The padding spreads the groups over the banks. */
        float parts[lane_groups + 1][per_lane * warp_size + 1];
        int unfinished;                            /* the distance of the first that was left so */
        float *middle;                             /* distance 0 of this head, in the warp's slot */
        float before[warp_size], after[warp_size]; /* each lane's sums beyond the reach */
    };

    YK_DEVICE diagonal_sums(storage &memory, const yk_attention_args &args, const bias_slots &slots,
                            const ragged_row &row, const block_task &task)
        : shared(memory), reach(args.bias_reach),
          wanted(slots.values && blockIdx.y == 0 && task.warp.first < row.q_count)
    {
        if (!wanted)
            return;
        const auto head_in = [&](int slot) {
            return slots.values + (int64_t(slot) * args.heads + task.head) * bias_distances(args);
        };
        const int own = first_bias_slot(row.q_start, int(task.row), Math::warp_rows) +
                        task.warp.first / Math::warp_rows;
        if (lane_index() == 0) {
            shared.middle = head_in(own) + reach;
            shared.unfinished = 0;
        }
        shared.before[lane_index()] = shared.after[lane_index()] = 0;

        /* The warp clears its slot, and the slots beside it that have no warp. */
        const int begin = task.row == 0 && task.warp.first == 0 ? 0 : own, next = int(task.row) + 1;
        int end = own + 1;
        if (task.warp.last() >= row.q_count - 1)
            end = next == args.row_count ? slots.count
                                         : first_bias_slot(load_global(&args.rows[next].q_start),
                                                           next, Math::warp_rows);
#pragma unroll 1
        for (int slot = begin; slot < end; slot++)
#pragma unroll 1
            for (int first = 0; first < bias_distances(args); first += warp_size)
                if (first + lane_index() < bias_distances(args))
                    store_global(head_in(slot) + first + lane_index(), 0.0f);
        YK_UNROLLED(part, lane_groups + 1)
            YK_UNROLLED(i, per_lane)
                shared.parts[part][i * warp_size + lane_index()] = 0;
    }

    /* Takes consecutive steps. `lowest` is the distance of the step's diagonal 0. */
    YK_DEVICE void add(const score_fragment<Math> &grads, int lowest)
    {
        if (!wanted)
            return;
        const int lane = reread_lane_index();
        if (lowest >= reach || lowest + Math::warp_rows + Math::step - 2 <= -reach) {
            float sum = 0;
            YK_UNROLLED(r, grads.lane_rows)
                YK_UNROLLED(c, grads.lane_cols)
                    sum += grads.at(r, c);
            put(lowest, sum, lane);
            return;
        }
        __syncwarp();
        share_own_sums(grads, lane);
        __syncwarp();
        float sums[per_lane] = {};
        YK_UNROLLED(i, per_lane)
            YK_UNROLLED(part, lane_groups + 1)
                sums[i] += shared.parts[part][i * warp_size + lane];
        __syncwarp();
        /* The next step starts `step` diagonals further on, so those before it are finished. */
        YK_UNROLLED(i, per_lane) {
            const int diagonal = i * warp_size + lane;
            if (diagonal < Math::step)
                put(lowest + diagonal, sums[i], lane);
            else
                shared.parts[lane_groups][diagonal - Math::step] = sums[i];
        }
        if (lane == 0)
            shared.unfinished = lowest + Math::step;
    }

    YK_DEVICE void finish()
    {
        if (!wanted)
            return;
        const int lane = reread_lane_index();
        __syncwarp();
        put(shared.unfinished + lane, shared.parts[lane_groups][lane], lane);
        const float first = lanes_sum<warp_size>(shared.before[lane]);
        const float last = lanes_sum<warp_size>(shared.after[lane]);
        if (lane == 0) {
            store_global(shared.middle - reach, first);
            store_global(shared.middle + reach, last);
        }
    }

  private:
    static_assert(Math::warp_rows <= warp_size, "a lane finishes one diagonal");

    /* A lane's elements in 8x8 blocks that lie on one diagonal are on one diagonal themselves. */
    YK_DEVICE void share_own_sums(const score_fragment<Math> &grads, int lane)
    {
        constexpr int rows = score_fragment<Math>::lane_rows, cols = Math::step / 8;
        float *own = &shared.parts[row_at(0, lane)][col_at(0, lane) + 7 - row_at(0, lane)];
        YK_UNROLLED(block_diagonal, rows + cols - 1)
            YK_UNROLLED(parity, 2) {
                float sum = 0;
                YK_UNROLLED(r, rows)
                    if (int col = block_diagonal - (rows - 1) + r; col >= 0 && col < cols)
                        sum += grads.at(r, col * 2 + parity);
                own[block_diagonal * 8 + parity] = sum;
            }
    }

    YK_DEVICE void put(int distance, float sum, int lane)
    {
        if (distance > -reach && distance < reach)
            store_global(shared.middle + distance, sum);
        else
            (distance < 0 ? shared.before : shared.after)[lane] += sum;
    }

    storage &shared;
    int reach;
    bool wanted;
};

/* Kernels that take no bias keep its shared memory for their tiles. */
template <class Math> class diagonal_sums<Math, false>
{
  public:
    using storage = char;

    template <class... Unused> YK_DEVICE explicit diagonal_sums(const Unused &.../* arguments */)
    {
    }
    YK_DEVICE void add(const score_fragment<Math> & /* grads */, int /* lowest */)
    {
    }
    YK_DEVICE void finish()
    {
    }
};

/* The whole grid calls this. A warp takes eight neighbouring sums, which fill a sector of memory,
 * and the four lanes of each take every fourth slot. */
YK_DEVICE void add_up_bias_slots(float *bias_grad, const yk_attention_args &args,
                                 const bias_slots &slots)
{
    if (!slots.values || blockIdx.y != 0)
        return;
    constexpr int sums_per_warp = warp_size / lanes_per_row, loads_in_flight = 16;
    const int distances = bias_distances(args), size = distances * args.heads;
    const int64_t warps = blockDim.x / warp_size;
    for (int64_t first = (blockIdx.x * warps + uniform_warp_index()) * sums_per_warp; first < size;
         first += gridDim.x * warps * sums_per_warp) {
        const int index = int(first) + row_at(0);
        float sum = 0;
#pragma unroll 1
        for (int from = 0; from < slots.count; from += loads_in_flight * lanes_per_row)
            YK_UNROLLED(i, loads_in_flight) {
                const int slot = from + i * lanes_per_row + place_in_row();
                const bool present = slot < slots.count && index < size;
                sum += present ? load_global(slots.values + int64_t(slot) * size + index) : 0;
            }
        sum = lanes_sum<lanes_per_row>(sum);
        if (index < size && place_in_row() == 0) {
            float *total = bias_grad + (index % distances * args.heads + index / distances);
            store_global(total, load_global(total) + sum);
        }
    }
}

#endif

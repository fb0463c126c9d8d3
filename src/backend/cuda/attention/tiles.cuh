/* What the attention kernels and their two kinds of arithmetic have in common.
 *
 * Each warp owns some of one head's queries (or keys), and its block streams tiles of the other
 * side past them. The kernels are written once, over a `Math` that supplies:
 *
 *     side                 whether a warp's own tokens are queries or keys
 *     warps, fewest_warps  warps in a block, for long rows and for short ones
 *     splits               warps that share their tokens, and a head's columns: see split_head.cuh
 *     least_blocks         blocks that a multiprocessor's registers must hold
 *     warp_rows            tokens that a warp owns
 *     tile_rows, stages    tokens in a streamed tile; tiles that shared memory holds at once
 *     step                 tokens of that tile whose scores a warp has at one time
 *     out_cols, slices     a warp makes this many of a head's columns, in slice blockIdx.y
 *     compiled             false when building for a GPU that lacks the instructions
 *     can_bias, can_cap    whether its kernels have the code of a bias, and of a soft cap
 *     disentangled         whether they are DeBERTa's: see positions.cuh
 *     dtype_of()           a matrix's dtype, as a constant if it can be
 *     token                one token's head in shared memory
 *     loader               request() starts to fill a streamed tile and deliver() finishes it
 *     own_memory           a warp's shared memory for its own tokens
 *     fetch()              starts to read the warp's own tokens of one matrix
 *     keep<i>()            makes those the warp's i-th operand; called in the order of i
 *     row_dot()            a lane's share of the dot product of one token in two fetched matrices
 *     dot()                an operand times a step of streamed tokens, transposed
 *     accumulate()         adds weights times a step of streamed tokens
 *     store()              writes what accumulate() made, and spoils the operands */
#ifndef YK_BACKEND_CUDA_ATTENTION_TILES_CUH
#define YK_BACKEND_CUDA_ATTENTION_TILES_CUH

#include <type_traits>

#include "backend/cuda/attention/fragment.cuh"

/* The three kernels, by what they make. */
enum class making { out, query_grads, key_grads };

constexpr rows_are side_of(making goal)
{
    return goal == making::key_grads ? rows_are::keys : rows_are::queries;
}

/* A warp's operands are q; q and out_grad; or k and v. */
constexpr int operands_of(making goal)
{
    return goal == making::out ? 1 : 2;
}

template <class Math> using score_fragment = fragment<Math::warp_rows, Math::step>;
template <class Math> using sum_fragment = fragment<Math::warp_rows, Math::out_cols>;

/* One head's columns for the rest of a row's tokens. A tile reads zeros beyond it. */
struct slab {
    yk_matrix matrix;
    int first_row, first_col, rows, cols;
};

/* What the backward pass needs to know of one query in one head. */
struct alignas(16) query_note {
    float log2_sum; /* of the softmax's denominator */
    float delta;    /* out . out_grad, which is the mean gradient of the query's weights */
    uint32_t line;  /* its key for dropout */
    uint32_t unused;
};

/* Brings in pairs of tiles, one pair ahead of the arithmetic: keys and values, or q and out_grad
 * with their notes. The whole block calls request() and receive() in turn, and may use a pair until
 * its next receive(). Two stages are filled by asynchronous copies, and one through registers. */
template <class Math> class tile_stream
{
    static constexpr int rows = Math::tile_rows;
    static constexpr bool with_notes = Math::side == rows_are::keys;
    /* A thread moves a whole note if it copies, and otherwise one word, which takes one register.
     */
    using note_part = std::conditional_t<Math::stages == 2, query_note, uint32_t>;
    static constexpr int parts_per_note =
        Math::stages == 2 ? 1 : sizeof(query_note) / sizeof(uint32_t);
    static constexpr int note_movers = with_notes ? rows * parts_per_note : 0;
    static_assert(note_movers <= Math::fewest_warps * warp_size, "a block has that many threads");

  public:
    struct stage {
        typename Math::token first[rows], second[rows];
        query_note notes[with_notes ? rows : 1];
    };
    using storage = stage[Math::stages];

    YK_DEVICE explicit tile_stream(storage &shared) : stages(shared)
    {
    }

    YK_DEVICE void request(const slab &first, const slab &second, const query_note *notes = nullptr)
    {
        first_loader.request(stages[turn].first, first);
        second_loader.request(stages[turn].second, second);
        if constexpr (with_notes) {
            const bool present = thread_index() < smaller(rows, first.rows) * parts_per_note;
            const auto *source =
                reinterpret_cast<const note_part *>(notes) + (present ? threadIdx.x : 0);
            if constexpr (Math::stages == 1)
                note_word = present ? load_global(source) : 0;
            else if (thread_index() < note_movers)
                copy_async(&stages[turn].notes[thread_index()], source, present);
        }
    }

    YK_DEVICE const stage &receive()
    {
        stage &current = stages[turn];
        /* With two stages, the last call's barrier has already seen every warp out of this one. */
        if constexpr (Math::stages == 2) {
            wait_for_copies();
        } else {
            __syncthreads();
            first_loader.deliver(current.first);
            second_loader.deliver(current.second);
            if (thread_index() < note_movers)
                reinterpret_cast<uint32_t *>(current.notes)[thread_index()] = note_word;
        }
        __syncthreads();
        turn = (turn + 1) % Math::stages;
        return current;
    }

  private:
    stage *stages;
    unsigned turn = 0;
    typename Math::loader first_loader, second_loader;
    uint32_t note_word = 0;
};

#endif

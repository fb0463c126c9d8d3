/* One row of a ragged batch: where its tokens lie, and which keys each query sees. Tokens are
 * numbered from the row's start. */
#ifndef YK_BACKEND_CUDA_ATTENTION_ROW_CUH
#define YK_BACKEND_CUDA_ATTENTION_ROW_CUH

#include "backend/cuda/attention/tiles.cuh"
#include "base/counter_random.h"

struct token_range {
    int first, count;

    YK_DEVICE int last() const
    {
        return first + count - 1;
    }
};

struct ragged_row : yk_attention_row {
    int head_dim;
    int shift;  /* from a query's number to its position */
    int reach;  /* from a query's number to the end of its keys, before the row's end cuts it */
    int window; /* how many keys before that end it sees */

    YK_DEVICE ragged_row(const yk_attention_args &args, unsigned index)
        : yk_attention_row(load_global(args.rows + index)), head_dim(args.head_dim),
          shift(args.causal ? kv_count - q_count : 0), reach(args.causal ? shift + 1 : kv_count),
          window(args.causal && args.window > 0 ? args.window : q_count + kv_count)
    {
    }

    /* The kernels learn the mask from these four bounds alone, none of which may fall as its
     * argument grows. */
    YK_DEVICE int keys_begin(int query) const
    {
        return larger(query + shift + 1 - window, 0);
    }
    YK_DEVICE int keys_end(int query) const
    {
        return smaller(query + reach, kv_count);
    }
    YK_DEVICE int queries_begin(int key) const
    {
        return larger(key - reach + 1, 0);
    }
    YK_DEVICE int queries_end(int key) const
    {
        return smaller(key - shift + window, q_count);
    }

    YK_DEVICE bool sees_any(token_range queries, token_range keys) const
    {
        return queries.first < q_count && keys.first < keys_end(queries.last()) &&
               keys.last() >= keys_begin(queries.first);
    }
    YK_DEVICE bool sees_all(token_range queries, token_range keys) const
    {
        return keys.first >= keys_begin(queries.last()) && keys.last() < keys_end(queries.first);
    }

    YK_DEVICE slab queries_of(const yk_matrix &matrix, int first, int head) const
    {
        return slab_of(matrix, q_start, q_count, first, head, head_dim);
    }
    YK_DEVICE slab keys_of(const yk_matrix &matrix, int first, int head) const
    {
        return slab_of(matrix, kv_start, kv_count, first, head, head_dim);
    }

    /* A query's index in the arrays that are [heads, q_tokens]. */
    YK_DEVICE int64_t slot(const yk_attention_args &args, int head, int query) const
    {
        return int64_t(head) * args.q_tokens + q_start + query;
    }
    YK_DEVICE uint32_t dropout_line(const yk_attention_args &args, int head, int query) const
    {
        return yk_random_line(args.dropout.key, place, query + shift, head);
    }
};

YK_DEVICE bool is_kept(const yk_dropout &dropout, uint32_t line, int key)
{
    return yk_random_bits(line, uint32_t(key)) >= dropout.threshold;
}

YK_DEVICE float kept_scale(const yk_dropout &dropout)
{
    return dropout.threshold ? dropout.scale : 1;
}

enum class rows_are { queries, keys };

/* Queries past the row's end get none, since their weights must stay small. */
template <rows_are side, int cols>
YK_DEVICE void add_bias(fragment<cols> &scores, const yk_attention_args &args,
                        const ragged_row &row, int head, token_range queries, token_range keys)
{
    if (!args.bias)
        return;
    const int reach = args.bias_reach;
    const float unscale = 1 / args.scale;
    YK_UNROLLED(i, scores.size) {
        int query = queries.first + (side == rows_are::queries ? row_in(half_of(i)) : col_of(i));
        int key = keys.first + (side == rows_are::queries ? col_of(i) : row_in(half_of(i)));
        int distance = larger(smaller(key - query - row.shift, reach), -reach);
        if (query < row.q_count)
            scores[i] +=
                unscale * load_global(args.bias + ((distance + reach) * args.heads + head));
    }
}

/* Sets the scores of unseen pairs to minus infinity. */
template <rows_are side, int cols>
YK_DEVICE void mask_scores(fragment<cols> &scores, const ragged_row &row, token_range queries,
                           token_range keys)
{
    if (row.sees_all(queries, keys))
        return;
    YK_UNROLLED(i, scores.size) {
        int query = queries.first + (side == rows_are::queries ? row_in(half_of(i)) : col_of(i));
        int key = keys.first + (side == rows_are::queries ? col_of(i) : row_in(half_of(i)));
        if (key < row.keys_begin(query) || key >= row.keys_end(query))
            scores[i] = -INFINITY;
    }
}

/* The grid has a block for each tile of the longest row, in each head of each row; blocks past the
 * end of a shorter row leave at once. One head's tiles are neighbours, to share the L2 cache. */
struct block_task {
    unsigned row;
    int head, first;
};

template <class Math>
launch_shape attention_grid(int rows, int heads, int longest, size_t shared_size)
{
    return {int64_t(rows) * heads * divide_up(longest, block_rows<Math>), block_threads<Math>,
            shared_size, Math::slices};
}

/* The tiles with the most work start first: the last queries, and the first keys. */
template <class Math, rows_are side> YK_DEVICE block_task own_task(int heads, int longest)
{
    const unsigned tiles = divide_up(longest, block_rows<Math>);
    const unsigned turn = blockIdx.x % tiles, row_and_head = blockIdx.x / tiles;
    const unsigned tile = side == rows_are::queries ? tiles - 1 - turn : turn;
    return {row_and_head / heads, int(row_and_head % heads), int(tile) * block_rows<Math>};
}

/* The keys and values that a block of queries streams past itself. */
struct key_walk {
    const yk_attention_args &args;
    const ragged_row &row;
    int kv_head, begin, end;

    template <class Stream> YK_DEVICE void request(Stream &stream, int first) const
    {
        if (first < end)
            stream.request(row.keys_of(args.k, first, kv_head),
                           row.keys_of(args.v, first, kv_head));
    }
};

template <class Math>
YK_DEVICE key_walk keys_for(const yk_attention_args &args, const ragged_row &row, block_task task)
{
    return {args, row, task.head / (args.heads / args.kv_heads), row.keys_begin(task.first),
            row.keys_end(task.first + block_rows<Math> - 1)};
}

#endif

/* Cuts ragged rows into chunks of tokens, without a table. Row r's chunks get the numbers from
 * start / chunk_tokens + r on, which leaves at most one number unused after each row. */
#ifndef YK_BACKEND_CUDA_RECURRENT_ROW_CHUNKS_CUH
#define YK_BACKEND_CUDA_RECURRENT_ROW_CHUNKS_CUH

#include "backend/cuda/chunk.cuh"

constexpr int chunk_tokens = 64;

struct row_chunk {
    yk_recurrent_row row;
    int first, count; /* the count is not positive if the number is unused */

    YK_DEVICE bool starts_row() const
    {
        return first == row.start;
    }
    YK_DEVICE bool ends_row() const
    {
        return first + count == row.start + row.count;
    }
};

__host__ __device__ inline int chunk_numbers(const yk_recurrence &over)
{
    return over.tokens / chunk_tokens + over.row_count;
}

YK_DEVICE row_chunk chunk_of_row(const yk_recurrent_row &row, int index)
{
    const int offset = index * chunk_tokens;
    return {row, row.start + offset, smaller(row.count - offset, chunk_tokens)};
}

YK_DEVICE row_chunk find_chunk(const yk_recurrence &over, int number)
{
    int index = 0;
    for (int end = over.row_count; end - index > 1;) {
        const int middle = (index + end) / 2;
        if (load_global(&over.rows[middle].start) / chunk_tokens + middle <= number)
            index = middle;
        else
            end = middle;
    }
    const yk_recurrent_row row = load_global(over.rows + index);
    return chunk_of_row(row, number - row.start / chunk_tokens - index);
}

YK_DEVICE float sigmoid_of(float x)
{
    const float odds = fast_exp2(-fabsf(x) * log2_of_e), likelier = __fdividef(1, 1 + odds);
    return x >= 0 ? likelier : odds * likelier;
}

#endif

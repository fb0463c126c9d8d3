/* A block turns one square over in shared memory, so that it reads and writes whole chunks. */
#include "backend/cuda/chunk.cuh"

constexpr int square_side = 32, square_row_chunks = square_side / chunk_size;
using padded_square = float[square_side][square_side + 1];

static __global__ void transpose_kernel(yk_transpose_args args)
{
    auto &square = shared_memory<padded_square>();
    const int64_t across = divide_up(args.cols, square_side);
    const int64_t first_row = blockIdx.x / across * square_side;
    const int64_t first_col = blockIdx.x % across * square_side;
    const int line = thread_index() / square_row_chunks;
    const int offset = thread_index() % square_row_chunks * chunk_size;
    chunk x = {};
    if (first_row + line < args.rows)
        x = load_chunk(args.x, chunk_place{first_row + line, first_col + offset, args.cols});
    YK_UNROLLED(i, chunk_size)
        square[line][offset + i] = x[i];
    __syncthreads();
    const chunk_place at = {first_col + line, first_row + offset, args.rows};
    if (at.row >= args.cols)
        return;
    YK_UNROLLED(i, chunk_size)
        x[i] = square[offset + i][line];
    if (args.accumulate)
        x += load_chunk(args.out, at);
    store_chunk(args.out, at, x);
}

void yk_cuda_transpose(yk_device *device, const yk_transpose_args *args)
{
    const int64_t squares = divide_up(args->rows, square_side) * divide_up(args->cols, square_side);
    launch(device, "transpose", transpose_kernel,
           {squares, square_side * square_row_chunks, sizeof(padded_square)}, *args);
}

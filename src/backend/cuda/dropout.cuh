/* Dropout of a chunk of a token's features. */
#ifndef YK_BACKEND_CUDA_DROPOUT_CUH
#define YK_BACKEND_CUDA_DROPOUT_CUH

#include "backend/cuda/chunk.cuh"
#include "base/counter_random.h"

/* factor * dropout(x), for any arguments that have those members as dropout_add's do. */
template <class Args, class Place>
YK_DEVICE chunk apply_dropout(chunk x, const Args &args, const Place &at)
{
    const yk_dropout &dropout = args.dropout;
    YK_UNROLLED(i, chunk_size)
        x[i] *= args.factor;
    if (!dropout.threshold)
        return x;
    const uint32_t line = yk_random_line(dropout.key, load_global(args.places + at.row),
                                         load_global(args.positions + at.row), 0);
    YK_UNROLLED(pair, chunk_size / 2) {
        const int even = 2 * pair, odd = even + 1;
        const yk_random_pair bits = yk_random_pair_bits(line, uint32_t(at.column(even)) / 2);
        x[even] = bits.even >= dropout.threshold ? x[even] * dropout.scale : 0;
        x[odd] = bits.odd >= dropout.threshold ? x[odd] * dropout.scale : 0;
    }
    return x;
}

/* The result of dropout_add. */
template <class Place>
YK_DEVICE chunk residual_sum(const yk_dropout_add_args &args, const Place &at)
{
    const packed_chunk residual = args.residual.data ? fetch(args.residual, at) : packed_chunk{};
    chunk x = apply_dropout(load_chunk(args.x, at), args, at);
    if (args.residual.data)
        x += unpack(residual, args.residual.dtype);
    return x;
}

#endif

/* Rotary positions. A thread turns one chunk of pairs in a few heads, which share its angles. */
#include "backend/cuda/chunk.cuh"

constexpr int heads_per_thread = 4;

static __global__ void rotate_kernel(yk_rotate_args args)
{
    const int pairs = args.pairs;
    const chunk_place at = own_chunk(pairs);
    if (at.row >= args.rows)
        return;
    const int position = load_global(args.positions + at.row);
    const bool is_long = args.lengths && load_global(args.lengths + at.row) > args.short_length;
    const chunk frequencies = load_chunk(as_matrix(args.frequencies + (is_long ? pairs : 0)),
                                         chunk_place{0, at.col, pairs});
    chunk sines, cosines;
    YK_UNROLLED(i, chunk_size) {
        sincosf(float(position) * frequencies[i], &sines[i], &cosines[i]);
        sines[i] *= args.backward ? -args.scale : args.scale;
        cosines[i] *= args.scale;
    }
    float growth = 1;
    if (args.growing_heads) {
        const int periods = position / args.growth_period;
        growth += args.growth * logf(1 + float(periods));
    }
    const int first_head = int(blockIdx.y) * heads_per_thread;
    for (int head = first_head; head < smaller(first_head + heads_per_thread, args.heads); head++) {
        const yk_matrix low = columns_from(args.x, int64_t(head) * args.head_dim);
        const yk_matrix high = columns_from(low, pairs);
        const float factor = head < args.growing_heads ? growth : 1;
        const packed_chunk packed = fetch(high, at);
        chunk first = load_chunk(low, at), second = unpack(packed, high.dtype);
        YK_UNROLLED(i, chunk_size) {
            const float turned = first[i] * cosines[i] - second[i] * sines[i];
            second[i] = factor * (second[i] * cosines[i] + first[i] * sines[i]);
            first[i] = factor * turned;
        }
        store_chunk(low, at, first);
        store_chunk(high, at, second);
    }
}

void yk_cuda_rotate(yk_device *device, const yk_rotate_args *args)
{
    launch_shape shape = thread_per_chunk(args->rows, args->pairs);
    shape.slices = divide_up(args->heads, heads_per_thread);
    launch(device, "rotate", rotate_kernel, shape, *args);
}

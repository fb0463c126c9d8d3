/* Grouped matmuls on the tensor cores. Each of a block's four warps sums a quarter of its tile,
 * while the next step of k is on its way. A quantized b is expanded on its way into shared memory,
 * so it never exists in 16 bits, and an expert that has no tokens is not read. */
#include "backend/cuda/experts/grid.cuh"

constexpr int tile_threads = 4 * warp_size, warp_side = tile_side / 2;
constexpr int mma_side = 16, warp_bands = warp_side / mma_side;

/* One step of one operand in shared memory, as the operand is stored: `along_k` if its rows run
 * along k. The padding spreads the eight rows of one ldmatrix over all the banks. */
template <int depth, bool along_k> struct alignas(16) operand_tile {
    static constexpr int rows = along_k ? tile_side : depth, cols = along_k ? depth : tile_side;
    static constexpr int row_chunks = cols / chunk_size;
    static constexpr int rows_at_once = tile_threads / row_chunks, passes = rows / rows_at_once;
    uint16_t at[rows][cols + chunk_size];

    /* The chunk that this thread moves in a pass. */
    static YK_DEVICE int own_row(int pass, unsigned thread = threadIdx.x)
    {
        return int(thread / row_chunks) + pass * rows_at_once;
    }
    static YK_DEVICE int own_col(unsigned thread = threadIdx.x)
    {
        return int(thread % row_chunks) * chunk_size;
    }
    YK_DEVICE uint4 &own_vector(int pass)
    {
        return *reinterpret_cast<uint4 *>(&at[own_row(pass)][own_col()]);
    }

    /* 16 x 16 elements as four 8 x 8 matrices, in the order of an mma's `a`, or of two of its `b`.
     */
    template <bool is_a> YK_DEVICE void read(uint32_t (&out)[4], int first, int k) const
    {
        const int lane = lane_index(), low = lane & 8, high = lane / 16 * 8;
        first += is_a ? low : high;
        k += is_a ? high : low;
        if constexpr (along_k)
            load_matrices(out, &at[first + lane % 8][k]);
        else
            load_matrices_transposed(out, &at[k + lane % 8][first]);
    }
};

/* A chunk's codes, then its scale and the code of a nested scale. No load waits for another. */
YK_DEVICE uint4 fetch_codes(const yk_quantized_tensor &tensor, const chunk_place &at)
{
    const uint64_t first = at.row * tensor.shape.cols + at.col, block = first / YK_4BIT_BLOCK;
    if (tensor.shape.quantization == YK_INT8) {
        const two_words codes =
            load_global(static_cast<const two_words *>(tensor.values) + first / chunk_size);
        return {codes.first, codes.second, __float_as_uint(load_global(tensor.scales + at.row)), 0};
    }
    const bool is_nested = tensor.shape.quantization == YK_4BIT_NESTED;
    const float scale = load_global(tensor.scales + (is_nested ? block / YK_NESTED_BLOCK : block));
    return {load_global(static_cast<const uint32_t *>(tensor.values) + first / chunk_size), 0,
            __float_as_uint(scale), is_nested ? load_global(tensor.scale_codes + block) : 0U};
}

template <yk_dtype dtype>
YK_DEVICE uint4 expand_codes(const yk_quantized_tensor &tensor, const float *levels, uint4 codes)
{
    float scale = __uint_as_float(codes.z);
    if (tensor.shape.quantization == YK_4BIT_NESTED)
        scale =
            load_global(tensor.scale_levels + codes.w) * scale + load_global(tensor.scale_offset);
    chunk x;
    if (tensor.shape.quantization == YK_INT8) {
        YK_UNROLLED(i, chunk_size)
            x[i] = float(int8_t((i < 4 ? codes.x : codes.y) >> i % 4 * 8)) * scale;
    } else {
        YK_UNROLLED(i, chunk_size)
            x[i] = levels[codes.x >> (i ^ 1) * 4 & 15] * scale;
    }
    const packed_chunk packed = pack(x, dtype);
    return {packed.words[0], packed.words[1], packed.words[2], packed.words[3]};
}

/* request() starts to fill a tile, and deliver() finishes it. Ampere copies straight into shared
 * memory. Turing's chunks, and quantized ones, wait in registers meanwhile. */
template <class Tile, bool ampere> struct operand_loader {
    uint4 held[Tile::passes];

    YK_DEVICE void request(Tile &to, const yk_matrix &matrix, const tile_window &from)
    {
        const unsigned thread = reread_thread_index();
        const int row = Tile::own_row(0, thread), col = Tile::own_col(thread);
        const int64_t first = (from.first_row + row) * matrix.stride + from.first_col + col;
        YK_UNROLLED(pass, Tile::passes) {
            const bool present = from.has(row + pass * Tile::rows_at_once, col);
            /* What is absent is not read, but has an address in the matrix all the same. */
            const int64_t at = present ? first + pass * (Tile::rows_at_once * matrix.stride) : 0;
            const auto *source =
                reinterpret_cast<const uint4 *>(static_cast<const uint16_t *>(matrix.data) + at);
            if constexpr (ampere)
                copy_async(&to.own_vector(pass), source, present);
            else
                held[pass] = present ? load_global(source) : uint4{};
        }
    }

    YK_DEVICE void deliver(Tile &to) const
    {
        if constexpr (!ampere) {
            YK_UNROLLED(pass, Tile::passes)
                to.own_vector(pass) = held[pass];
        }
    }

    /* An absent chunk expands to finite values, which meet zeros or reach no result. */
    YK_DEVICE void request_codes(const yk_quantized_tensor &tensor, const tile_window &from)
    {
        const unsigned thread = reread_thread_index();
        YK_UNROLLED(pass, Tile::passes) {
            const int row = Tile::own_row(pass, thread), col = Tile::own_col(thread);
            held[pass] = from.has(row, col) ? fetch_codes(tensor, from.place(row, col)) : uint4{};
        }
    }

    template <yk_dtype dtype>
    YK_DEVICE void deliver_codes(Tile &to, const yk_quantized_tensor &tensor,
                                 const float *levels) const
    {
        YK_UNROLLED(pass, Tile::passes)
            to.own_vector(pass) = expand_codes<dtype>(tensor, levels, held[pass]);
    }
};

enum class product { forward, input_grad, weight_grad };

template <bool ampere, yk_dtype dtype, product kind> struct tensor_tiles {
    static constexpr bool compiled = !ampere || YK_COMPILING_FOR_AMPERE;
    static constexpr bool a_along_k = kind != product::weight_grad;
    static constexpr bool b_along_k = kind == product::forward;
    /* Two blocks fit a multiprocessor of a T4, an A100 or an H100. */
    static constexpr int depth = ampere ? 64 : 32, stages = ampere ? 2 : 1;
    using a_tile = operand_tile<depth, a_along_k>;
    using b_tile = operand_tile<depth, b_along_k>;
    /* Squares of 16 x 16, each of which is two results of an mma. */
    using warp_sums = float[warp_bands][warp_bands][2][4];

    struct stage {
        a_tile a;
        b_tile b;
    };
    struct memory {
        union {
            stage steps[stages];
            alignas(16) float results[tile_threads / warp_size][mma_side][warp_side + chunk_size];
        };
        float levels[YK_4BIT_LEVELS];
    };

    /* c[16, 8] += a[16, 16] b[16, 8] */
    static YK_DEVICE void multiply(float *c, const uint32_t *a, const uint32_t *b)
    {
        if constexpr (!ampere) {
            mma_k8_f16(c, a, b);
            mma_k8_f16(c, a + 2, b + 1);
        } else if constexpr (dtype == YK_BF16) {
            mma_k16_bf16(c, a, b);
        } else {
            mma_k16_f16(c, a, b);
        }
    }

    static YK_DEVICE void add_step(warp_sums &sums, const stage &step, int row, int col)
    {
        YK_UNROLLED(k, depth / mma_side) {
            uint32_t a[warp_bands][4], b[4];
            YK_UNROLLED(band, warp_bands)
                step.a.template read<true>(a[band], row + band * mma_side, k * mma_side);
            YK_UNROLLED(n, warp_side / mma_side) {
                step.b.template read<false>(b, col + n * mma_side, k * mma_side);
                YK_UNROLLED(band, warp_bands) {
                    multiply(sums[band][n][0], a[band], b);
                    multiply(sums[band][n][1], a[band], b + 2);
                }
            }
        }
    }

    /* Goes through shared memory, to write whole chunks. */
    static YK_DEVICE void store(const grouped_problem &problem, const tile_window &out,
                                const warp_sums &sums, int row, int col)
    {
        constexpr int row_chunks = warp_side / chunk_size;
        auto &results = shared_memory<memory>().results[warp_index()];
        const int lane = lane_index(), own_col = lane % row_chunks * chunk_size;
#pragma unroll 1
        for (int band = 0; band < warp_bands && row + band * mma_side < out.rows; band++) {
            __syncwarp();
            YK_UNROLLED(constant, warp_bands) /* so that the sums stay in registers */
                if (constant == band) {
                    YK_UNROLLED(n, warp_side / 8)
                        YK_UNROLLED(half, 2) {
                            const float *pair = sums[constant][n / 2][n % 2] + (half ? 2 : 0);
                            *reinterpret_cast<float2 *>(
                                &results[half * 8 + lane / 4][n * 8 + lane % 4 * 2]) = {pair[0],
                                                                                        pair[1]};
                        }
                }
            __syncwarp();
#pragma unroll 1
            for (int line = lane / row_chunks; line < mma_side; line += warp_size / row_chunks) {
                const float4 *from = reinterpret_cast<const float4 *>(&results[line][own_col]);
                const float4 low = from[0], high = from[1];
                store_sums(problem, out, row + band * mma_side + line, col + own_col,
                           {{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}});
            }
        }
    }

    static YK_DEVICE void run(const grouped_problem &problem)
    {
        tile_job job = own_job(problem);
        if (job.is_empty(problem))
            return;
        auto &shared = shared_memory<memory>();
        const bool is_quantized = a_along_k && problem.is_quantized();
        if (is_quantized && problem.codes.levels && thread_index() < YK_4BIT_LEVELS)
            shared.levels[thread_index()] = load_global(problem.codes.levels + thread_index());
        __syncthreads();

        const int row = warp_index() / 2 * warp_side, col = warp_index() % 2 * warp_side;
        const bool has_results = job.out.has(row, col);
        const int steps = divide_up(job.k, depth);
        operand_loader<a_tile, ampere> of_a;
        operand_loader<b_tile, ampere> of_b;
        warp_sums sums = {};
        /* Round i requests step i, and multiplies the step before it. */
#pragma unroll 1
        for (int i = 0; i <= steps; i++) {
            stage &next = shared.steps[i % stages], &current = shared.steps[(i + 1) % stages];
            if (i > 0) {
                /* With two stages, the last round's barrier has seen every warp out of this one. */
                if constexpr (ampere)
                    wait_for_copies();
                else
                    __syncthreads();
                of_a.deliver(current.a);
                if (is_quantized)
                    of_b.template deliver_codes<dtype>(current.b, problem.codes, shared.levels);
                else
                    of_b.deliver(current.b);
                __syncthreads();
            }
            if (i < steps) {
                of_a.request(next.a, problem.a, job.a);
                if (is_quantized)
                    of_b.request_codes(problem.codes, job.b);
                else
                    of_b.request(next.b, problem.b, job.b);
                job.a.advance(a_along_k, depth);
                job.b.advance(b_along_k, depth);
            }
            if (i > 0 && has_results)
                add_step(sums, current, row, col);
        }
        __syncthreads();
        if (has_results)
            store(problem, job.out, sums, row, col);
    }
};

/* Every architecture's code must hold every kernel, even those that it is never asked to run. */
template <bool ampere, yk_dtype dtype, product kind>
static __global__ void YK_LAUNCH_BOUNDS(tile_threads, 2) tensor_tile_kernel(grouped_problem problem)
{
    if constexpr (tensor_tiles<ampere, dtype, kind>::compiled)
        tensor_tiles<ampere, dtype, kind>::run(problem);
    else
        __trap();
}

template <bool ampere, yk_dtype dtype, product kind>
static void launch_product(yk_device *device, const char *name, const grouped_problem &problem)
{
    constexpr size_t size = sizeof(typename tensor_tiles<ampere, dtype, kind>::memory);
    static_assert(size <= (ampere ? 80 << 10 : YK_CUDA_TURING_SHARED_MEMORY / 2), "two blocks fit");
    launch(device, name, tensor_tile_kernel<ampere, dtype, kind>,
           {blocks_for(problem), tile_threads, size}, problem);
}

template <bool ampere, yk_dtype dtype>
static void launch_for(yk_device *device, const char *name, const grouped_problem &problem)
{
    if (problem.a_transposed)
        launch_product<ampere, dtype, product::weight_grad>(device, name, problem);
    else if (problem.b_transposed)
        launch_product<ampere, dtype, product::forward>(device, name, problem);
    else
        launch_product<ampere, dtype, product::input_grad>(device, name, problem);
}

void launch_tensor_tiles(yk_device *device, const char *name, const grouped_problem &problem)
{
    if (yk_cuda(device)->turing)
        launch_for<false, YK_F16>(device, name, problem);
    else if (problem.a.dtype == YK_BF16)
        launch_for<true, YK_BF16>(device, name, problem);
    else
        launch_for<true, YK_F16>(device, name, problem);
}

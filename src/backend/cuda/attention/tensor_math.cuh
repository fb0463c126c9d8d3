/* Attention's matmuls on the tensor cores, for 16-bit matrices whose rows start on 16 bytes.
 * `width` is head_dim, rounded up with zeros. See tiles.cuh for the interface. */
#ifndef YK_BACKEND_CUDA_ATTENTION_TENSOR_MATH_CUH
#define YK_BACKEND_CUDA_ATTENTION_TENSOR_MATH_CUH

#include "backend/cuda/attention/tensor_tiling.cuh"

template <generation chip, yk_dtype dtype, int width, making goal, bool with_positions>
struct tensor_math {
    static constexpr bool ampere = chip == generation::ampere;
    static constexpr bool compiled = !ampere || YK_COMPILING_FOR_AMPERE;
    static_assert(ampere || dtype == YK_F16, "Turing has no bf16");

    static constexpr rows_are side = side_of(goal);
    static constexpr tensor_tiling tiling = tiling_for(chip, width, goal, with_positions);
    static constexpr int warp_rows = tiling.warp_rows, tile_rows = tiling.tile_rows;
    static constexpr int step = tiling.step, least_blocks = tiling.least_blocks;
    static constexpr int held_operands = tiling.held_operands;
    static constexpr int warps = tiling.warps, splits = tiling.splits, stages = ampere ? 2 : 1;
    /* Turing's tiles pass through registers, which half as many threads would not have. */
    static constexpr int fewest_warps = ampere && splits == 1 ? warps / 2 : warps;
    static constexpr int out_cols = width / splits, slices = 1;
    static constexpr bool disentangled = with_positions;
    static constexpr bool can_bias = !disentangled && width <= widest_biased_width;
    static constexpr bool can_cap = !disentangled && width >= narrowest_capped_width;

    static constexpr int bands = warp_rows / band_rows, lane_rows = warp_rows / 8;
    static constexpr int lane_vectors = out_cols / chunk_size / lanes_per_row;

    /* The padding spreads the eight tokens of one ldmatrix over all the banks. */
    template <int cols> struct alignas(16) padded {
        uint16_t at[cols + chunk_size];

        YK_DEVICE uint4 &vector_at(int col)
        {
            return *reinterpret_cast<uint4 *>(&at[col]);
        }
    };
    using token = padded<width>;
    using own_token = padded<out_cols>; /* a warp's columns of one of its own tokens */

    static YK_DEVICE yk_dtype dtype_of(const yk_matrix & /* matrix */)
    {
        return dtype;
    }

    static YK_DEVICE int first_own_col()
    {
        return int(unsigned(warp_index()) % splits) * out_cols;
    }

    /* A stride in bytes fits 32 bits, so an address costs one multiply-add. */
    static YK_DEVICE uint4 *vector_in(const slab &of, int row, int col)
    {
        auto *column = static_cast<uint16_t *>(of.matrix.data) + uint32_t(of.first_col + col);
        const uint32_t stride = uint32_t(of.matrix.stride) * uint32_t(sizeof(uint16_t));
        const uint64_t offset = uint64_t(uint32_t(of.first_row + row)) * stride;
        return reinterpret_cast<uint4 *>(reinterpret_cast<char *>(column) + offset);
    }

    static YK_DEVICE uint4 vector_or_zeros(const slab &from, int row, int col)
    {
        return row < from.rows && col < from.cols ? load_global(vector_in(from, row, col))
                                                  : uint4{};
    }

    /* Ampere copies straight into shared memory. Turing holds the tile in registers meanwhile, or
     * if that would take too many, reads it only when it is due. */
    struct loader {
        static constexpr int vectors_per_row = width / chunk_size;
        static constexpr int rows_at_once = warps * warp_size / vectors_per_row;
        static constexpr int passes = tile_rows / rows_at_once;
        static_assert(tile_rows % rows_at_once == 0, "every thread moves as many vectors");
        static constexpr bool holds = !ampere && passes <= 4;
        uint4 held[holds ? passes : 1];
        slab due;

        /* A thread's first vector. Its others are `rows_at_once` rows apart. */
        struct place {
            int row, col;
        };

        static YK_DEVICE place own_place()
        {
            const unsigned thread = reread_thread_index();
            return {int(thread / vectors_per_row), int(thread % vectors_per_row) * chunk_size};
        }

        static YK_DEVICE void copy_rows(token *to, const slab &from, place at)
        {
            const bool has_col = at.col < from.cols;
            YK_UNROLLED(pass, passes) {
                const int row = at.row + pass * rows_at_once;
                /* What is absent is not read, but has an address in the slab all the same. */
                const uint4 *source =
                    vector_in(from, smaller(row, from.rows - 1), has_col ? at.col : 0);
                copy_async(&to[row].at[at.col], source, row < from.rows && has_col);
            }
        }

        YK_DEVICE void request(token *to, const slab &from)
        {
            const place at = own_place();
            if constexpr (ampere) {
                copy_rows(to, from, at);
                /* A small block does the other half's too. */
                if (fewest_warps < warps && blockDim.x < warps * warp_size)
                    copy_rows(to, from, {at.row + rows_at_once / 2, at.col});
            } else if constexpr (holds) {
                YK_UNROLLED(pass, passes)
                    held[pass] = vector_or_zeros(from, at.row + pass * rows_at_once, at.col);
            } else {
                due = from;
            }
        }

        YK_DEVICE void deliver(token *to) const
        {
            const place at = own_place();
            YK_UNROLLED(pass, passes) {
                const int row = at.row + pass * rows_at_once;
                if constexpr (holds)
                    to[row].vector_at(at.col) = held[pass];
                else
                    to[row].vector_at(at.col) = vector_or_zeros(due, row, at.col);
            }
        }
    };

    /* The operands that are not held in registers. The first band also serves to change between the
     * layout of global memory and that of a fragment. */
    using own_memory =
        own_token[larger((operands_of(goal) - held_operands) * warp_rows, band_rows)];

    /* The four lanes of a fragment's row move its token, a vector each in turn. */
    struct fetched {
        uint4 vectors[lane_rows][lane_vectors];
    };

    static YK_DEVICE int col_of_vector(int i)
    {
        return (i * lanes_per_row + place_in_row()) * chunk_size;
    }

    static YK_DEVICE fetched fetch(const slab &from)
    {
        fetched own;
        YK_UNROLLED(r, lane_rows)
            YK_UNROLLED(i, lane_vectors)
                own.vectors[r][i] =
                    vector_or_zeros(from, token_at<side>(r), first_own_col() + col_of_vector(i));
        return own;
    }

    static YK_DEVICE chunk to_fp32(uint4 vector)
    {
        return unpack({{vector.x, vector.y, vector.z, vector.w}}, dtype);
    }

    static YK_DEVICE float row_dot(const fetched &a, const fetched &b, int r)
    {
        float sum = 0;
        YK_UNROLLED(i, lane_vectors) {
            const chunk x = to_fp32(a.vectors[r][i]), y = to_fp32(b.vectors[r][i]);
            YK_UNROLLED(j, chunk_size)
                sum += x[j] * y[j];
        }
        return sum;
    }

    /* Each kind of operand gives the mma's `a` for one band and columns 16 k to 16 k + 15. */
    struct shared_operand {
        const own_token *tokens;

        YK_DEVICE void get(uint32_t (&a)[4], int band, int k) const
        {
            const int lane = lane_index();
            load_matrices(a, &tokens[band * band_rows + lane % 16].at[k * 16 + lane / 16 * 8]);
        }
    };

    struct held_operand {
        uint32_t words[bands][out_cols / 16][4];

        YK_DEVICE void get(uint32_t (&a)[4], int band, int k) const
        {
            YK_UNROLLED(i, 4)
                a[i] = words[band][k][i];
        }
    };

    static YK_DEVICE void put_band(own_token *to, const fetched &own, int band)
    {
        __syncwarp();
        YK_UNROLLED(half, 2)
            YK_UNROLLED(i, lane_vectors)
                to[row_at(half)].vector_at(col_of_vector(i)) = own.vectors[band * 2 + half][i];
        __syncwarp();
    }

    template <int index> static YK_DEVICE auto keep(const fetched &own, own_memory &memory)
    {
        if constexpr (index < held_operands) {
            held_operand operand;
            YK_UNROLLED(band, bands) {
                put_band(memory, own, band);
                YK_UNROLLED(k, out_cols / 16)
                    shared_operand{memory}.get(operand.words[band][k], 0, k);
            }
            return operand;
        } else {
            constexpr int first = (index - held_operands) * warp_rows;
            own_token *tokens = &memory[first];
            YK_UNROLLED(band, bands)
                put_band(tokens + ptrdiff_t(band) * band_rows, own, band);
            return shared_operand{tokens};
        }
    }

    static YK_DEVICE uint32_t pack_pair(float low, float high)
    {
        return dtype == YK_BF16 ? pack_bf16(low, high) : pack_f16(low, high);
    }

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

    /* Adds to columns 16 n to 16 n + 15. One `b` serves every band, which is what a taller warp
     * saves. */
    template <int cols>
    static YK_DEVICE void multiply_bands(fragment<warp_rows, cols> &c, int n,
                                         const uint32_t (&a)[bands][4], const uint32_t (&b)[4])
    {
        YK_UNROLLED(band, bands) {
            multiply(c.tiles[band][2 * n], a[band], b);
            multiply(c.tiles[band][2 * n + 1], a[band], b + 2);
        }
    }

    template <class Operand>
    static YK_DEVICE fragment<warp_rows, step> dot(const Operand &own, const token *other,
                                                   int /* head_dim */)
    {
        const int lane = lane_index();
        fragment<warp_rows, step> products = {};
        YK_UNROLLED(k, out_cols / 16) {
            uint32_t a[bands][4], b[4];
            YK_UNROLLED(band, bands)
                own.get(a[band], band, k);
            YK_UNROLLED(n, step / 16) {
                /* The tokens are b's columns, which is how mma wants them. */
                load_matrices(b, &other[n * 16 + lane / 16 * 8 + lane % 8]
                                      .at[first_own_col() + k * 16 + (lane & 8)]);
                multiply_bands(products, n, a, b);
            }
        }
        return products;
    }

    static YK_DEVICE void accumulate(fragment<warp_rows, out_cols> &sums,
                                     const fragment<warp_rows, step> &weights, const token *other)
    {
        const int lane = lane_index();
        YK_UNROLLED(k, step / 16) {
            /* Sixteen columns of accumulators have the layout of one `a` operand. */
            uint32_t a[bands][4], b[4];
            YK_UNROLLED(band, bands)
                YK_UNROLLED(i, 4) {
                    const int r = band * 2 + i % 2, c = k * 4 + i / 2 * 2;
                    a[band][i] = pack_pair(weights.at(r, c), weights.at(r, c + 1));
                }
            YK_UNROLLED(n, out_cols / 16) {
                load_matrices_transposed(
                    b, &other[k * 16 + lane % 16].at[first_own_col() + n * 16 + lane / 16 * 8]);
                multiply_bands(sums, n, a, b);
                /* For Turing the compiler would load every `b` first, and spill. */
                if (!ampere && n % 4 == 3)
                    __syncwarp();
            }
        }
    }

    /* Goes through shared memory, to write whole vectors. */
    static YK_DEVICE void store(const slab &to, const fragment<warp_rows, out_cols> &sums,
                                own_memory &memory)
    {
        constexpr int vectors_per_row = out_cols / chunk_size,
                      rows_at_once = warp_size / vectors_per_row;
        const int lane = reread_lane_index(), col = lane % vectors_per_row * chunk_size;
        YK_UNROLLED(band, bands) {
            __syncwarp();
            YK_UNROLLED(half, 2)
                YK_UNROLLED(pair, sums.lane_cols / 2) {
                    const int r = band * 2 + half, c = pair * 2;
                    *reinterpret_cast<uint32_t *>(
                        &memory[token_at<side>(half, lane)].at[col_at(c, lane)]) =
                        pack_pair(sums.at(r, c), sums.at(r, c + 1));
                }
            __syncwarp();
            YK_UNROLLED(pass, band_rows / rows_at_once) {
                const int in_band = pass * rows_at_once + lane / vectors_per_row;
                const int row = band * band_rows + in_band;
                const uint4 vector = memory[in_band].vector_at(col);
                uint4 *target = vector_in(to, row, first_own_col() + col);
                if (row < to.rows && first_own_col() + col < to.cols)
                    store_global(target, vector);
            }
        }
    }
};

#endif

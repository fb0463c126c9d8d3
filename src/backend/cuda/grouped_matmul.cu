/* Grouped matmuls: the choice of a kernel, and the kernel that needs no tensor cores. */
#include "backend/cuda/experts/grid.cuh"

/* A thread brings one chunk of a and one of b for each step, and sums 8 x 8 results. */
constexpr int float_depth = 16, float_threads = tile_side * float_depth / chunk_size;

struct alignas(16) float_line {
    float at[tile_side + 4];
};

struct float_tiles {
    float_line a[float_depth], b[float_depth];
};

/* Where a thread's chunk lies in a step's tile. `along_k` says that the chunk runs along k. */
struct float_mover {
    bool along_k;
    int row, col;

    YK_DEVICE explicit float_mover(bool is_along_k) : along_k(is_along_k)
    {
        const int row_chunks = (along_k ? float_depth : tile_side) / chunk_size;
        row = thread_index() / row_chunks;
        col = thread_index() % row_chunks * chunk_size;
    }
    YK_DEVICE void put(float_line *tile, const chunk &x) const
    {
        float *first = along_k ? &tile[col].at[row] : &tile[row].at[col];
        const ptrdiff_t step = along_k ? sizeof(float_line) / sizeof(float) : 1;
        YK_UNROLLED(i, chunk_size)
            first[i * step] = x[i];
    }
};

static YK_DEVICE chunk chunk_in(const float_line &line, int first)
{
    const float4 low = reinterpret_cast<const float4 *>(&line.at[first])[0];
    const float4 high = reinterpret_cast<const float4 *>(&line.at[first])[1];
    return {{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}};
}

static __global__ void YK_LAUNCH_BOUNDS(float_threads, 2) float_tile_kernel(grouped_problem problem)
{
    tile_job job = own_job(problem);
    if (job.is_empty(problem))
        return;
    auto &tiles = shared_memory<float_tiles>();
    const float_mover of_a(!problem.a_transposed), of_b(problem.b_transposed);
    const int row = thread_index() / (tile_side / chunk_size) * chunk_size;
    const int col = thread_index() % (tile_side / chunk_size) * chunk_size;
    chunk sums[chunk_size] = {};
    for (int done = 0; done < job.k; done += float_depth) {
        chunk a = {}, b = {};
        if (job.a.has(of_a.row, of_a.col))
            a = load_chunk(problem.a, job.a.place(of_a.row, of_a.col));
        if (job.b.has(of_b.row, of_b.col)) {
            const chunk_place at = job.b.place(of_b.row, of_b.col);
            b = problem.is_quantized() ? dequantize_chunk(problem.codes, at)
                                       : load_chunk(problem.b, at);
        }
        job.a.advance(of_a.along_k, float_depth);
        job.b.advance(of_b.along_k, float_depth);
        __syncthreads();
        of_a.put(tiles.a, a);
        of_b.put(tiles.b, b);
        __syncthreads();
        if (!job.out.has(row, col))
            continue;
#pragma unroll 4
        for (int k = 0; k < float_depth; k++) {
            a = chunk_in(tiles.a[k], row);
            b = chunk_in(tiles.b[k], col);
            YK_UNROLLED(i, chunk_size)
                YK_UNROLLED(j, chunk_size)
                    sums[i][j] += a[i] * b[j];
        }
    }
    YK_UNROLLED(i, chunk_size)
        store_sums(problem, job.out, row + i, col, sums[i]);
}

static bool has_aligned_chunks(const yk_matrix &matrix, int32_t cols)
{
    return reinterpret_cast<uintptr_t>(matrix.data) % 16 == 0 && matrix.stride % chunk_size == 0 &&
           cols % chunk_size == 0;
}

static void launch_grouped(yk_device *device, const char *name, const grouped_problem &problem)
{
    const yk_dtype dtype = problem.a.dtype;
    if (yk_cuda(device)->matmul_choice != YK_PLAINEST && dtype != YK_F32 &&
        device->can_multiply[dtype] && (problem.is_quantized() || problem.b.dtype == dtype) &&
        has_aligned_chunks(problem.a, problem.a_transposed ? problem.m : problem.k) &&
        has_aligned_chunks(problem.b, problem.b_transposed ? problem.k : problem.n))
        launch_tensor_tiles(device, name, problem);
    else
        launch(device, name, float_tile_kernel,
               {blocks_for(problem), float_threads, sizeof(float_tiles)}, problem);
}

void yk_cuda_grouped_matmul(yk_device *device, const yk_grouped_matmul_args *args)
{
    grouped_problem problem = {};
    problem.out = args->out;
    problem.a = args->a;
    problem.b = {args->b.values, args->b.shape.dtype, args->b.shape.cols};
    problem.codes = args->b;
    problem.groups = args->groups;
    problem.n = int32_t(args->n);
    problem.k = int32_t(args->k);
    problem.b_transposed = args->b_transposed;
    problem.accumulate = args->accumulate;
    launch_grouped(device, "grouped_matmul", problem);
}

void yk_cuda_grouped_gradient(yk_device *device, const yk_grouped_gradient_args *args)
{
    grouped_problem problem = {};
    problem.out = args->out;
    problem.a = args->a;
    problem.b = args->b;
    problem.groups = args->groups;
    problem.m = int32_t(args->m);
    problem.n = int32_t(args->n);
    problem.a_transposed = true;
    problem.accumulate = args->accumulate;
    launch_grouped(device, "grouped_gradient", problem);
}

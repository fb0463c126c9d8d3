/* DeBERTa's attention. Matmuls make the tables of positions.cuh, which lie in the scratch and are
 * made again going backward, and turn the tables' gradients into the tokens' and the positions'. */
#include "backend/cuda/attention/family.cuh"

namespace
{

/* One term, named for the side whose tokens meet the position vectors. */
struct position_term {
    rows_are side;
    yk_matrix tokens, positions; /* the second is absent if the term is */
    /* In the scratch, with a row for each of the tables' columns. The gradient is in fp32. */
    yk_matrix by_distance, by_distance_grad;
};

struct disentangled_plan {
    yk_attention_args attention;
    position_term terms[2]; /* by rows_are */
    position_tables tables;
    size_t table_size, scratch_size;
};

} // namespace

static disentangled_plan plan_scratch(yk_device *device, const yk_disentangled_args &args)
{
    disentangled_plan plan = {};
    plan.attention = args.attention;
    plan.attention.max_kv_count = args.attention.max_q_count; /* padding sees every token */
    plan.terms[0] = {rows_are::queries, args.attention.q, args.position_keys, {}, {}};
    plan.terms[1] = {rows_are::keys, args.attention.k, args.position_queries, {}, {}};
    plan.tables.reach = args.reach;
    plan.tables.stride = divide_up(2 * args.reach + 1, chunk_size) * chunk_size;

    const yk_dtype dtype = args.attention.q.dtype;
    const int64_t cols = int64_t(args.attention.heads) * args.attention.head_dim;
    plan.table_size = size_t(args.attention.heads) * args.attention.q_tokens * plan.tables.stride *
                      yk_dtype_size(dtype);
    plan.scratch_size = yk_cuda_attention_scratch_size(device, &plan.attention);
    const auto take = [&](size_t size) {
        const size_t start =
            divide_up(plan.scratch_size, YK_DEVICE_ALIGNMENT) * YK_DEVICE_ALIGNMENT;
        plan.scratch_size = start + size;
        return args.attention.scratch ? static_cast<char *>(args.attention.scratch) + start
                                      : nullptr;
    };
    for (position_term &term : plan.terms) {
        if (!term.positions.data)
            continue;
        const size_t elements = size_t(plan.tables.stride * cols);
        term.by_distance = {take(elements * yk_dtype_size(dtype)), dtype, cols};
        term.by_distance_grad = {take(elements * sizeof(float)), YK_F32, cols};
        plan.tables.products[int(term.side)] = take(plan.table_size);
        plan.tables.grads[int(term.side)] = take(plan.table_size);
    }
    return plan;
}

size_t yk_cuda_disentangled_scratch_size(yk_device *device, const yk_disentangled_args *args)
{
    return plan_scratch(device, *args).scratch_size;
}

/* The keys' table counts distances from the key, so it has them in the other order. This turns an
 * index into `buckets` into a column of that side's table, and back. */
static YK_DEVICE int mirrored(const yk_disentangled_args &args, rows_are side, int index)
{
    return side == rows_are::queries ? index : 2 * args.reach - index;
}

static YK_DEVICE int bucket_at(const yk_disentangled_args &args, int index)
{
    return load_global(args.buckets + index) - args.first_bucket;
}

/* The rows that only round the tables' width up are zeros. */
static __global__ void spread_positions_kernel(yk_disentangled_args args, position_term term,
                                               int rows)
{
    const chunk_place at = own_chunk(term.by_distance.stride);
    if (at.row >= rows)
        return;
    chunk x = {};
    if (at.row <= 2 * int64_t(args.reach))
        x = load_chunk(term.positions,
                       {bucket_at(args, mirrored(args, term.side, int(at.row))), at.col, at.cols});
    store_chunk(term.by_distance, at, x);
}

/* A bucket's distances are a run, whose start a binary search finds. */
static __global__ void sum_positions_kernel(yk_disentangled_args args, position_term term,
                                            yk_matrix grad)
{
    const chunk_place at = own_chunk(term.by_distance_grad.stride);
    if (at.row >= args.bucket_count)
        return;
    const int distances = 2 * args.reach + 1;
    int index = 0;
    for (int end = distances; index < end;) {
        const int middle = (index + end) / 2;
        if (bucket_at(args, middle) > at.row)
            index = middle + 1;
        else
            end = middle;
    }
    chunk sum = {};
    for (; index < distances && bucket_at(args, index) == at.row; index++)
        sum +=
            load_chunk(term.by_distance_grad, {mirrored(args, term.side, index), at.col, at.cols});
    store_chunk(grad, at, sum);
}

static yk_matrix first_head_of(const disentangled_plan &plan, void *table)
{
    return {table, plan.attention.q.dtype, plan.tables.stride};
}

/* From one head's part of a table to the next. */
static int64_t table_step(const disentangled_plan &plan)
{
    return int64_t(plan.attention.q_tokens) * plan.tables.stride;
}

static void make_products(yk_device *device, const yk_disentangled_args &args,
                          const disentangled_plan &plan)
{
    const int head_dim = plan.attention.head_dim;
    for (const position_term &term : plan.terms) {
        if (!term.positions.data)
            continue;
        launch(device, "disentangled", spread_positions_kernel,
               thread_per_chunk(plan.tables.stride, term.by_distance.stride), args, term,
               plan.tables.stride);
        yk_matmul_args product = {};
        product.out = first_head_of(plan, plan.tables.products[int(term.side)]);
        product.a = term.tokens;
        product.b = term.by_distance;
        product.m = plan.attention.q_tokens;
        product.n = plan.tables.stride;
        product.k = head_dim;
        product.b_transposed = true;
        yk_cuda_batched_matmul(device, &product,
                               {plan.attention.heads, table_step(plan), head_dim, head_dim});
    }
}

static void add_tokens_grad(yk_device *device, const disentangled_plan &plan,
                            const position_term &term, yk_matrix grad)
{
    const int head_dim = plan.attention.head_dim;
    yk_matmul_args product = {};
    product.out = grad;
    product.a = first_head_of(plan, plan.tables.grads[int(term.side)]);
    product.b = term.by_distance;
    product.m = plan.attention.q_tokens;
    product.n = head_dim;
    product.k = plan.tables.stride;
    product.accumulate = true;
    yk_cuda_batched_matmul(device, &product,
                           {plan.attention.heads, head_dim, table_step(plan), head_dim});
}

static void make_positions_grad(yk_device *device, const yk_disentangled_args &args,
                                const disentangled_plan &plan, const position_term &term,
                                yk_matrix grad)
{
    const int head_dim = plan.attention.head_dim;
    yk_matmul_args product = {};
    product.out = term.by_distance_grad;
    product.a = first_head_of(plan, plan.tables.grads[int(term.side)]);
    product.b = term.tokens;
    product.m = plan.tables.stride;
    product.n = head_dim;
    product.k = plan.attention.q_tokens;
    product.a_transposed = true;
    yk_cuda_batched_matmul(device, &product,
                           {plan.attention.heads, head_dim, table_step(plan), head_dim});
    launch(device, "disentangled_backward", sum_positions_kernel,
           thread_per_chunk(args.bucket_count, term.by_distance_grad.stride), args, term, grad);
}

/* The kernels index a row's part of a table in 32 bits. */
static bool can_run(yk_device *device, const disentangled_plan &plan)
{
    if (plan.attention.head_dim > YK_MAX_DISENTANGLED_HEAD_DIM)
        return yk_cuda_fail(device,
                            "disentangled attention's head_dim is %d, and may be at most %d",
                            plan.attention.head_dim, int(YK_MAX_DISENTANGLED_HEAD_DIM));
    if (int64_t(plan.attention.max_q_count) * plan.tables.stride > INT32_MAX)
        return yk_cuda_fail(
            device, "a row of %d tokens is too long for disentangled attention; lower --max_length",
            plan.attention.max_q_count);
    return has_attention_work(device, plan.attention);
}

void yk_cuda_disentangled(yk_device *device, const yk_disentangled_args *args)
{
    const disentangled_plan plan = plan_scratch(device, *args);
    if (!can_run(device, plan))
        return;
    make_products(device, *args, plan);
    run_attention(device, plan.attention, &plan.tables);
}

void yk_cuda_disentangled_backward(yk_device *device, const yk_disentangled_backward_args *args)
{
    const disentangled_plan plan = plan_scratch(device, args->forward);
    if (!can_run(device, plan))
        return;
    make_products(device, args->forward, plan);
    for (void *grads : plan.tables.grads)
        if (grads)
            yk_cuda_zero(device, grads, plan.table_size);
    run_attention_backward(
        device, {plan.attention, args->out_grad, args->q_grad, args->k_grad, args->v_grad, nullptr},
        &plan.tables);
    for (const position_term &term : plan.terms) {
        const bool of_queries = term.side == rows_are::queries;
        const yk_matrix grad = of_queries ? args->position_keys_grad : args->position_queries_grad;
        if (term.positions.data)
            add_tokens_grad(device, plan, term, of_queries ? args->q_grad : args->k_grad);
        if (grad.data)
            make_positions_grad(device, args->forward, plan, term, grad);
    }
}

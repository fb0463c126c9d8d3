/* DeBERTa's attention: the bands of attention_band.h, with two more terms in their scores.
 *
 * The terms mirror each other. In each, a token of its `own` side (the queries, or the keys) meets
 * the position vector of its distance to a token of the other side. So a tile of own tokens is
 * multiplied by the vectors of just the distances that it has. Each row of that product is stored
 * one column further right than the row above, which lines the products up by the other token. */
#include <omp.h>

#include "backend/cpu/simd/attention_band.h"
#include "backend/cpu/simd/kernels.h"

enum { OF_QUERIES, OF_KEYS, TERMS }; /* by their own side */

/* One head's position vectors for one term, by the other token's index less the own token's. */
typedef struct {
    float *plain, *grad; /* [distances, width] */
    float *transposed;   /* [width, distances] */
} position_vectors;

/* A task is one head in every `groups`-th row. */
typedef struct {
    const yk_disentangled_args *args;
    const yk_disentangled_backward_args *grads; /* NULL in the forward pass */
    yk_attention_args attention;
    int head;
    workspace w;
    int64_t distances,
        origin; /* a vector for each, with zeros to fill tiles; and distance 0's place */
    position_vectors terms[TERMS];
    float *pairs; /* a term or its gradient, by own token and other token: see pairs_stride() */
} disentangled_task;

typedef struct {
    int32_t first, count;
} token_run;

/* Leaves room on either side of a row for the distances that its tile has, and it has not. */
static int64_t pairs_stride(int64_t others)
{
    return yk_round_up(others + TILE_ROWS, TILE_COLS) + 2 * (int64_t)TILE_ROWS;
}

static yk_matrix positions_of(const yk_disentangled_args *args, int term)
{
    return term == OF_QUERIES ? args->position_keys : args->position_queries;
}

static yk_matrix positions_grad_of(const yk_disentangled_backward_args *grads, int term)
{
    if (!grads)
        return (yk_matrix){0};
    return term == OF_QUERIES ? grads->position_keys_grad : grads->position_queries_grad;
}

/* Returns how many floats the task takes. `memory` may be NULL. */
static size_t lay_out_task(disentangled_task *task, const yk_disentangled_args *args, float *memory)
{
    const int64_t longest = args->attention.max_q_count;
    task->args = args;
    task->attention = args->attention;
    task->attention.max_kv_count = (int32_t)longest; /* every token is a key of the padding */
    size_t used = lay_out(&task->w, &task->attention, memory);
    task->origin = longest + TILE_ROWS;
    task->distances = yk_round_up(2 * task->origin + TILE_COLS, 32) + 16;
    for (position_vectors *term = task->terms; term < task->terms + TERMS; term++) {
        float **parts[] = {&term->plain, &term->grad, &term->transposed};
        for (size_t i = 0; i < YK_COUNT(parts); i++) {
            *parts[i] = memory ? memory + used : NULL;
            used += task->distances * task->w.width;
        }
    }
    task->pairs = memory ? memory + used + 16 : NULL;
    return used +
           yk_round_up(
               16 + YK_MAX(BAND * pairs_stride(longest), task->w.length * pairs_stride(BAND)), 16);
}

/* Each group of rows has its own sums of the positions' gradients. Their number does not follow the
 * threads', since it changes the order of a sum. */
static int groups_of_rows(const yk_attention_args *args)
{
    enum { MOST_GROUPS = 8, LEAST_TOKENS = 128 };
    return YK_MAX(YK_MIN(YK_MIN(args->row_count, MOST_GROUPS), args->q_tokens / LEAST_TOKENS), 1);
}

/* After the threads' tasks, the scratch has [terms, heads, groups] sums of [buckets, width]. */
static size_t floats_before_sums(const yk_device *device, const yk_disentangled_args *args,
                                 int term, int head, int group)
{
    disentangled_task task;
    const size_t tasks = lay_out_task(&task, args, NULL) * (size_t)yk_cpu_threads(device);
    const size_t before =
        ((size_t)term * args->attention.heads + head) * groups_of_rows(&args->attention) + group;
    return tasks + before * args->bucket_count * task.w.width;
}

size_t SIMD(disentangled_scratch_size)(yk_device *device, const yk_disentangled_args *args)
{
    return sizeof(float) * floats_before_sums(device, args, TERMS, 0, 0);
}

static float *sums_of(const yk_device *device, const yk_disentangled_args *args, int term, int head,
                      int group)
{
    return (float *)args->attention.scratch + floats_before_sums(device, args, term, head, group);
}

static int64_t bucket_at(const yk_disentangled_args *args, int term, int64_t other_less_own)
{
    const int64_t distance = term == OF_QUERIES ? other_less_own : -other_less_own;
    return args->buckets[args->reach + YK_MAX(YK_MIN(distance, args->reach), -args->reach)] -
           args->first_bucket;
}

static void pack_positions(const disentangled_task *task, int term)
{
    const position_vectors *vectors = &task->terms[term];
    const int64_t width = task->w.width, longest = task->attention.max_q_count;
    const yk_matrix positions =
        head_of(&task->attention, positions_of(task->args, term), 0, task->head);
    memset(vectors->plain, 0, sizeof(float) * task->distances * width);
    for (int64_t distance = 1 - longest; distance < longest; distance++)
        pack_rows(vectors->plain + (task->origin + distance) * width, width,
                  row_of(positions, bucket_at(task->args, term, distance)), 1,
                  task->attention.head_dim, width);
    pack_transposed(vectors->transposed, task->distances,
                    (yk_matrix){.data = vectors->plain, .dtype = YK_F32, .stride = width},
                    task->distances, width, task->distances);
    if (positions_grad_of(task->grads, term).data)
        memset(vectors->grad, 0, sizeof(float) * task->distances * width);
}

/* The own tokens from `offset` on that fill a tile, and their distances to the others. */
typedef struct {
    int64_t first_distance, distance_count; /* among the position vectors */
    float *pairs;                           /* by own token and distance */
    int64_t stride;
} skewed_tile;

static skewed_tile skewed_tile_at(const disentangled_task *task, token_run own, token_run others,
                                  int64_t offset)
{
    const int64_t stride = pairs_stride(others.count),
                  last_own = own.first + offset + TILE_ROWS - 1;
    return (skewed_tile){.first_distance = task->origin + others.first - last_own,
                         .distance_count = others.count + TILE_ROWS - 1,
                         .pairs = task->pairs + offset * stride - (TILE_ROWS - 1),
                         .stride = stride + 1};
}

/* Fills task->pairs. `tokens` are the own tokens' vectors. */
static void multiply_pairs(const disentangled_task *task, int term, tile_operand tokens,
                           token_run own, token_run others)
{
    for (int64_t offset = 0; offset < own.count; offset += TILE_ROWS) {
        const skewed_tile tile = skewed_tile_at(task, own, others, offset);
        multiply(tile.pairs, tile.stride, tokens,
                 task->terms[term].transposed + tile.first_distance, task->distances, TILE_ROWS,
                 tile.distance_count, task->attention.head_dim, false);
        tokens.data += TILE_ROWS * tokens.row_step;
    }
}

/* From the gradients in task->pairs, adds to those of the own tokens and the position vectors. */
static void differentiate_pairs(const disentangled_task *task, int term, const float *tokens,
                                float *tokens_grad, token_run own, token_run others)
{
    const position_vectors *vectors = &task->terms[term];
    const int64_t width = task->w.width, dim = task->attention.head_dim;
    for (int64_t offset = 0; offset < own.count; offset += TILE_ROWS) {
        const skewed_tile tile = skewed_tile_at(task, own, others, offset);
        multiply(tokens_grad + offset * width, width,
                 (tile_operand){.data = tile.pairs, .row_step = tile.stride, .k_step = 1},
                 vectors->plain + tile.first_distance * width, width, TILE_ROWS, dim,
                 tile.distance_count, true);
        if (positions_grad_of(task->grads, term).data)
            multiply(vectors->grad + tile.first_distance * width, width,
                     (tile_operand){.data = tile.pairs, .row_step = 1, .k_step = tile.stride},
                     tokens + offset * width, width, tile.distance_count, dim,
                     YK_MIN(TILE_ROWS, own.count - offset), true);
    }
}

static void transpose_pairs(float *to, int64_t to_stride, float *from, int64_t from_stride,
                            int64_t rows, int64_t cols)
{
    pack_transposed(to, to_stride,
                    (yk_matrix){.data = from, .dtype = YK_F32, .stride = from_stride}, rows,
                    yk_round_up(cols, LANES), yk_round_up(rows, LANES));
}

static void add_terms(const disentangled_task *task, band b)
{
    const workspace *w = &task->w;
    const token_run queries = {b.first, b.count}, keys = {0, b.keys};
    if (task->args->position_keys.data) {
        multiply_pairs(task, OF_QUERIES,
                       (tile_operand){.data = w->queries, .row_step = w->width, .k_step = 1},
                       queries, keys);
        for (int64_t i = 0; i < b.count; i++)
            add_floats(w->scores + i * w->length, task->pairs + i * pairs_stride(b.keys), b.keys);
    }
    if (task->args->position_queries.data) {
        multiply_pairs(task, OF_KEYS,
                       (tile_operand){.data = w->keys_t, .row_step = 1, .k_step = w->length}, keys,
                       queries);
        /* The scores' gradients are yet to be made, so their memory is free. */
        transpose_pairs(w->score_grads, w->length, task->pairs, pairs_stride(b.count), b.keys,
                        b.count);
        for (int64_t i = 0; i < b.count; i++)
            add_floats(w->scores + i * w->length, w->score_grads + i * w->length, b.keys);
    }
}

static void clear_pairs(const disentangled_task *task, int64_t own, int64_t others)
{
    memset(task->pairs - TILE_ROWS, 0,
           sizeof(float) * (TILE_ROWS + yk_round_up(own, TILE_ROWS) * pairs_stride(others)));
}

/* Adds to the queries' gradients in w->result, and to the keys' and the positions'. */
static void differentiate_terms(const disentangled_task *task, band b)
{
    const workspace *w = &task->w;
    const token_run queries = {b.first, b.count}, keys = {0, b.keys};
    if (task->args->position_keys.data) {
        clear_pairs(task, b.count, b.keys);
        for (int64_t i = 0; i < b.count; i++)
            memcpy(task->pairs + i * pairs_stride(b.keys), w->score_grads + i * w->length,
                   sizeof(float) * b.keys);
        differentiate_pairs(task, OF_QUERIES, w->queries, w->result, queries, keys);
    }
    if (task->args->position_queries.data) {
        clear_pairs(task, b.keys, b.count);
        transpose_pairs(task->pairs, pairs_stride(b.count), w->score_grads, w->length, b.count,
                        b.keys);
        differentiate_pairs(task, OF_KEYS, w->plain, w->k_grad, keys, queries);
    }
}

static bool is_padding(token_run shown, int64_t token)
{
    return token < shown.first || token >= shown.first + shown.count;
}

static void hide_padding(const workspace *w, band b, token_run shown)
{
    for (int64_t i = 0; shown.count < b.keys && i < b.count; i++)
        for (int64_t key = 0; key < b.keys; key++)
            if (is_padding(shown, b.first + i) || is_padding(shown, key))
                w->scores[i * w->length + key] = is_padding(shown, b.first + i) ? 0 : -INFINITY;
}

static void run_disentangled_band(const disentangled_task *task, band b, token_run shown)
{
    const yk_attention_args *args = &task->attention;
    const workspace *w = &task->w;
    score(args, w, b, args->q, w->queries, w->keys_t, w->scores);
    add_terms(task, b);
    hide_padding(w, b, shown);
    if (!task->grads) {
        attend_band(args, w, b);
        return;
    }
    differentiate_band(args, w, b, task->grads->out_grad);
    for (int64_t i = 0; i < b.count; i++)
        if (is_padding(shown, b.first + i)) /* its scores are constants */
            memset(w->score_grads + i * w->length, 0, sizeof(float) * b.keys);
    mix(args, w, b, w->score_grads);
    differentiate_terms(task, b);
    store_result(args, w, b, task->grads->q_grad);
    add_kv_grads(args, w, b);
}

static void run_disentangled_row(const disentangled_task *task, yk_attention_row row)
{
    const yk_attention_args *args = &task->attention;
    const token_run shown = {row.q_before, row.kv_count};
    row.kv_start = row.q_start;
    row.kv_count = row.q_count;
    row.q_before = 0;
    pack_row(args, &task->w, row, task->head, task->grads != NULL);
    if (task->grads)
        clear_kv_grads(&task->w, row);
    for (int32_t first = 0; first < row.q_count; first += BAND)
        run_disentangled_band(task, band_at(args, row, task->head, first), shown);
    if (task->grads)
        store_kv_grads(args, &task->w, row, task->head, task->grads->k_grad, task->grads->v_grad);
}

static void sum_by_bucket(const disentangled_task *task, int term, float *sums)
{
    const int64_t width = task->w.width, longest = task->attention.max_q_count;
    memset(sums, 0, sizeof(float) * task->args->bucket_count * width);
    for (int64_t distance = 1 - longest; distance < longest; distance++)
        add_floats(sums + bucket_at(task->args, term, distance) * width,
                   task->terms[term].grad + (task->origin + distance) * width, width);
}

static void run_group(const yk_device *device, const yk_disentangled_args *args,
                      const yk_disentangled_backward_args *grads, int head, int group)
{
    disentangled_task task = {.grads = grads, .head = head};
    const size_t size = lay_out_task(&task, args, NULL);
    lay_out_task(&task, args, (float *)args->attention.scratch + size * omp_get_thread_num());
    for (int term = 0; term < TERMS; term++)
        if (positions_of(args, term).data)
            pack_positions(&task, term);
    const int groups = groups_of_rows(&args->attention);
    for (int32_t row = group; row < args->attention.row_count; row += groups)
        run_disentangled_row(&task, args->attention.rows[row]);
    for (int term = 0; term < TERMS; term++)
        if (positions_grad_of(grads, term).data)
            sum_by_bucket(&task, term, sums_of(device, args, term, head, group));
}

static void run_groups(const yk_device *device, const yk_disentangled_args *args,
                       const yk_disentangled_backward_args *grads)
{
    const int groups = groups_of_rows(&args->attention);
#pragma omp parallel for collapse(2) schedule(dynamic) num_threads(yk_cpu_threads(device))
    for (int head = 0; head < args->attention.heads; head++)
        for (int group = 0; group < groups; group++)
            run_group(device, args, grads, head, group);
}

static void store_positions_grad(const yk_device *device,
                                 const yk_disentangled_backward_args *grads, int term, int head)
{
    const yk_disentangled_args *args = &grads->forward;
    workspace w;
    lay_out(&w, &args->attention, NULL);
    float *total = sums_of(device, args, term, head, 0);
    for (int group = 1; group < groups_of_rows(&args->attention); group++)
        add_floats(total, sums_of(device, args, term, head, group), args->bucket_count * w.width);
    unpack_rows(head_of(&args->attention, positions_grad_of(grads, term), 0, head), total, w.width,
                args->bucket_count, args->attention.head_dim);
}

void SIMD(disentangled)(yk_device *device, const yk_disentangled_args *args)
{
    run_groups(device, args, NULL);
}

void SIMD(disentangled_backward)(yk_device *device, const yk_disentangled_backward_args *args)
{
    run_groups(device, &args->forward, args);
#pragma omp parallel for collapse(2) num_threads(yk_cpu_threads(device))
    for (int term = 0; term < TERMS; term++)
        for (int head = 0; head < args->forward.attention.heads; head++)
            if (positions_grad_of(args, term).data)
                store_positions_grad(device, args, term, head);
}

/* Attention for one row and key-value head per task, a band of queries at a time, so that memory
 * is linear in the row's length. The backward pass recomputes each band's probabilities. */
#include <omp.h>

#include "backend/cpu/simd/kernels.h"
#include "backend/cpu/simd/softmax.h"
#include "backend/cpu/simd/tile.h"

enum { BAND = 48 }; /* a multiple of TILE_ROWS */

/* One thread's fp32 copies, padded to whole tiles. */
typedef struct {
    int64_t width, length;              /* strides along a head, and along the keys */
    float *keys_t, *values_t;           /* [width, length] */
    float *plain, *k_grad, *v_grad;     /* [length, width]; plain: values, or keys going backward */
    float *scores, *score_grads;        /* [BAND, length] */
    float *slopes;                      /* [length]: of the soft cap, at one query's scores */
    float *queries, *out_grad, *result; /* [BAND, width] */
    float *bias, *bias_grad; /* one head's, for each distance in the row: see line_of() */
} workspace;

/* The queries in hand. */
typedef struct {
    yk_attention_row row;
    int32_t head, first, count;
    int32_t first_key, keys; /* from the tile that the first of them sees to the last one's end */
} band;

/* Returns how many floats it takes. `memory` may be NULL. */
static size_t lay_out(workspace *w, const yk_attention_args *args, float *memory)
{
    w->width = yk_round_up(args->head_dim, TILE_COLS);
    w->length = yk_round_up(args->max_kv_count + TILE_ROWS, 32) + 16;
    float **parts[] = {&w->keys_t, &w->values_t,    &w->plain,   &w->k_grad,   &w->v_grad,
                       &w->scores, &w->score_grads, &w->queries, &w->out_grad, &w->result};
    size_t used = 0;
    for (size_t i = 0; i < YK_COUNT(parts); i++) {
        *parts[i] = memory ? memory + used : NULL;
        used += i < 5 ? w->width * w->length : BAND * (i < 7 ? w->length : w->width);
    }
    w->slopes = memory ? memory + used : NULL;
    used += w->length;
    int64_t line = args->bias ? yk_round_up(args->max_q_count, 16) + w->length : 0;
    w->bias = memory ? memory + used : NULL;
    w->bias_grad = memory ? w->bias + line : NULL;
    return used + 2 * line;
}

static int64_t bias_size(const yk_attention_args *args)
{
    return args->bias ? (2 * (int64_t)args->bias_reach + 1) * args->heads : 0;
}

/* After the threads' workspaces, each row has its own sums of the bias's gradient. */
static size_t all_workspaces(const yk_device *device, const yk_attention_args *args)
{
    workspace w;
    return lay_out(&w, args, NULL) * (size_t)yk_cpu_threads(device);
}

size_t SIMD(attention_scratch_size)(yk_device *device, const yk_attention_args *args)
{
    return sizeof(float) * (all_workspaces(device, args) + bias_size(args) * args->row_count);
}

static workspace own_workspace(const yk_attention_args *args)
{
    workspace w;
    lay_out(&w, args, (float *)args->scratch + lay_out(&w, args, NULL) * omp_get_thread_num());
    return w;
}

/* Rounds m and n up to whole tiles. */
static void multiply(float *out, int64_t out_stride, tile_operand a, const float *b,
                     int64_t b_stride, int64_t m, int64_t n, int64_t k, bool accumulate)
{
    for (int64_t col = 0; col < n; col += TILE_COLS) {
        for (int64_t row = 0; row < m; row += TILE_ROWS) {
            float *tile = out + row * out_stride + col;
            tile_operand rows = {
                .data = a.data + row * a.row_step, .row_step = a.row_step, .k_step = a.k_step};
            vec sums[TILE_ROWS][2] = {0};
            add_products(sums, rows, b + col, b_stride, k);
            store_tile(tile, out_stride, sums, accumulate ? tile : NULL, out_stride);
        }
    }
}

static yk_matrix head_of(const yk_attention_args *args, yk_matrix matrix, int64_t token, int head)
{
    return yk_matrix_from(matrix, token, (int64_t)head * args->head_dim);
}

static void unpack_rows(yk_matrix to, const float *from, int64_t stride, int64_t rows, int64_t cols)
{
    for (int64_t row = 0; row < rows; row++)
        FOR_VECTORS (col, left, cols)
            store(row_of(to, row), col, left, load_floats(from + row * stride + col));
}

static int32_t position_of(const yk_attention_args *args, yk_attention_row row, int32_t query)
{
    return args->causal ? YK_MAX(row.kv_count - row.q_count, 0) + query : query - row.q_before;
}

static int32_t keys_seen(const yk_attention_args *args, yk_attention_row row, int32_t query)
{
    if (!args->causal && args->window <= 0)
        return row.kv_count;
    int64_t ahead = args->causal ? 1 : args->window;
    return (int32_t)YK_MIN(position_of(args, row, query) + ahead, row.kv_count);
}

static int32_t first_key_seen(const yk_attention_args *args, yk_attention_row row, int32_t query)
{
    int32_t position = position_of(args, row, query);
    return args->window > 0 && position >= args->window ? position + 1 - args->window : 0;
}

static band band_at(const yk_attention_args *args, yk_attention_row row, int head, int32_t first)
{
    int32_t count = YK_MIN(BAND, row.q_count - first);
    int32_t first_key = first_key_seen(args, row, first) / TILE_COLS * TILE_COLS;
    return (band){.row = row,
                  .head = head,
                  .first = first,
                  .count = count,
                  .first_key = first_key,
                  .keys = keys_seen(args, row, first + count - 1) - first_key};
}

/* A line of biases starts at the last query's first key. This is where query i's keys start. */
static int64_t line_of(band b, int32_t i)
{
    return b.row.q_count - 1 - (b.first + i) + b.first_key;
}

/* Which element of the bias belongs at one place of a line. */
static int64_t bias_index(const yk_attention_args *args, yk_attention_row row, int head, int32_t at)
{
    int32_t distance = at - position_of(args, row, row.q_count - 1), reach = args->bias_reach;
    return (int64_t)(YK_MAX(YK_MIN(distance, reach), -reach) + reach) * args->heads + head;
}

/* The cap in the units of a stored score, which has yet to be multiplied by the scale. */
static float unscaled_cap(const yk_attention_args *args)
{
    return args->softcap / args->scale;
}

/* Caps query i's scores or adds the bias to them, and hides the keys before its window. Returns how
 * many of the band's keys it sees. */
static int32_t adjust_scores(const yk_attention_args *args, const workspace *w, band b, int32_t i)
{
    float *scores = w->scores + i * w->length;
    int32_t seen = keys_seen(args, b.row, b.first + i) - b.first_key;
    if (args->softcap > 0) {
        const float cap = unscaled_cap(args), inverse = 1 / cap;
        FOR_VECTORS (col, left, seen)
            store_floats(scores + col, cap * tanh_of(load_floats(scores + col) * inverse));
    }
    FOR_VECTORS (col, left, args->bias ? seen : 0)
        store_floats(scores + col,
                     load_floats(scores + col) + load_floats(w->bias + line_of(b, i) + col));
    for (int32_t key = first_key_seen(args, b.row, b.first + i) - b.first_key; key-- > 0;)
        scores[key] = -INFINITY;
    return seen;
}

static float *log_sum_of(const yk_attention_args *args, band b, int32_t i)
{
    return args->log_sums + (int64_t)b.head * args->q_tokens + b.row.q_start + b.first + i;
}

static uint32_t dropout_line(const yk_attention_args *args, band b, int32_t i)
{
    return yk_random_line(args->dropout.key, b.row.place, position_of(args, b.row, b.first + i),
                          b.head);
}

/* Copies the band's rows of `matrix` into `packed`, and multiplies them by `transposed`. */
static void score(const yk_attention_args *args, const workspace *w, band b, yk_matrix matrix,
                  float *packed, const float *transposed, float *scores)
{
    pack_rows(packed, w->width, head_of(args, matrix, b.row.q_start + b.first, b.head), b.count,
              args->head_dim, w->width);
    multiply(scores, w->length, (tile_operand){.data = packed, .row_step = w->width, .k_step = 1},
             transposed + b.first_key, w->length, b.count, b.keys, args->head_dim, false);
}

/* Multiplies `weights` by w->plain into the band's rows of `matrix`. */
static void mix(const yk_attention_args *args, const workspace *w, band b, const float *weights,
                yk_matrix matrix)
{
    multiply(w->result, w->width,
             (tile_operand){.data = weights, .row_step = w->length, .k_step = 1},
             w->plain + b.first_key * w->width, w->width, b.count, args->head_dim, b.keys, false);
    unpack_rows(head_of(args, matrix, b.row.q_start + b.first, b.head), w->result, w->width,
                b.count, args->head_dim);
}

/* The matmuls run over all the band's keys, and on to the end of a tile. */
static void hide_later_keys(float *scores, band b, int32_t seen)
{
    memset(scores + seen, 0, sizeof(float) * (b.keys + TILE_ROWS - seen));
}

static void forward_band(const yk_attention_args *args, const workspace *w, band b)
{
    score(args, w, b, args->q, w->queries, w->keys_t, w->scores);
    yk_dropout dropout = args->dropout;
    for (int32_t i = 0; i < b.count; i++) {
        float *scores = w->scores + i * w->length;
        int32_t seen = adjust_scores(args, w, b, i);
        softmax_parts softmax = exponentiate(scores, seen, w->length, args->scale);
        *log_sum_of(args, b, i) = softmax.largest * args->scale + logf(softmax.sum);
        uint32_t line = dropout.threshold ? dropout_line(args, b, i) : 0;
        float share = 1 / softmax.sum;
        FOR_VECTORS (col, left, seen) {
            vec weights = load_floats(scores + col) * share;
            if (dropout.threshold)
                weights *= dropout_factors(dropout, line, b.first_key + col);
            store_floats(scores + col, weights);
        }
        hide_later_keys(scores, b, seen);
    }
    mix(args, w, b, w->scores, args->out);
}

/* Turns query i's scores into its weights after dropout, and their gradients into the scores'. */
static void softmax_backward(const yk_attention_args *args, const workspace *w, band b, int32_t i)
{
    float *scores = w->scores + i * w->length, *grads = w->score_grads + i * w->length;
    int32_t seen = adjust_scores(args, w, b, i);
    float log_sum = *log_sum_of(args, b, i), scale = args->scale;
    yk_dropout dropout = args->dropout;
    uint32_t line = dropout.threshold ? dropout_line(args, b, i) : 0;
    const bool is_capped = args->softcap > 0;
    FOR_VECTORS (col, left, is_capped ? seen : 0) {
        vec ratio = load_floats(scores + col) * (1 / unscaled_cap(args));
        store_floats(w->slopes + col, larger(1 - ratio * ratio, splat(0))); /* 0 if it is hidden */
    }
    vec expected = splat(0);
    FOR_VECTORS (col, left, seen) {
        vec weights = exponential(load_floats(scores + col) * scale - log_sum);
        vec grad = load_floats(grads + col);
        if (dropout.threshold)
            grad *= dropout_factors(dropout, line, b.first_key + col);
        expected += first_lanes(weights * grad, left, 0);
        store_floats(scores + col, weights);
        store_floats(grads + col, grad);
    }
    float mean_grad = sum_of_lanes(expected);
    FOR_VECTORS (col, left, seen) {
        vec weights = load_floats(scores + col);
        vec grad = weights * (load_floats(grads + col) - mean_grad);
        if (is_capped)
            grad *= load_floats(w->slopes + col);
        store_floats(grads + col, grad * scale);
        if (args->bias) {
            float *sums = w->bias_grad + line_of(b, i) + col;
            store_floats(sums, load_floats(sums) + first_lanes(grad, left, 0));
        }
        if (dropout.threshold)
            store_floats(scores + col, weights * dropout_factors(dropout, line, b.first_key + col));
    }
    hide_later_keys(scores, b, seen);
    hide_later_keys(grads, b, seen);
}

static void backward_band(const yk_attention_backward_args *grads, const workspace *w, band b)
{
    const yk_attention_args *args = &grads->forward;
    score(args, w, b, args->q, w->queries, w->keys_t, w->scores);
    score(args, w, b, grads->out_grad, w->out_grad, w->values_t, w->score_grads);
    for (int32_t i = 0; i < b.count; i++)
        softmax_backward(args, w, b, i);
    mix(args, w, b, w->score_grads, grads->q_grad);
    if (!grads->k_grad.data)
        return;
    multiply(w->k_grad + b.first_key * w->width, w->width,
             (tile_operand){.data = w->score_grads, .row_step = 1, .k_step = w->length}, w->queries,
             w->width, b.keys, args->head_dim, b.count, true);
    multiply(w->v_grad + b.first_key * w->width, w->width,
             (tile_operand){.data = w->scores, .row_step = 1, .k_step = w->length}, w->out_grad,
             w->width, b.keys, args->head_dim, b.count, true);
}

static void run_head(const yk_attention_args *args, const yk_attention_backward_args *grads,
                     const workspace *w, yk_attention_row row, int head, float *bias_sums)
{
    int32_t line = args->bias ? row.q_count + row.kv_count - 1 : 0;
    for (int32_t at = 0; at < line; at++) {
        w->bias[at] = args->bias[bias_index(args, row, head, at)] / args->scale;
        w->bias_grad[at] = 0;
    }
    for (int32_t first = 0; first < row.q_count; first += BAND) {
        if (grads)
            backward_band(grads, w, band_at(args, row, head, first));
        else
            forward_band(args, w, band_at(args, row, head, first));
    }
    for (int32_t at = 0; bias_sums && at < line; at++)
        bias_sums[bias_index(args, row, head, at)] += w->bias_grad[at];
}

/* `grads` is NULL in the forward pass. */
static void run_task(const yk_attention_args *args, const yk_attention_backward_args *grads,
                     yk_attention_row row, int kv_head, float *bias_sums)
{
    workspace w = own_workspace(args);
    yk_matrix keys = head_of(args, args->k, row.kv_start, kv_head);
    yk_matrix values = head_of(args, args->v, row.kv_start, kv_head);
    int64_t dim = args->head_dim, padded_keys = yk_round_up(row.kv_count, TILE_COLS);
    pack_transposed(w.keys_t, w.length, keys, row.kv_count, dim, padded_keys);
    pack_rows(w.plain, w.width, grads ? keys : values, row.kv_count, dim, w.width);
    const bool has_kv_grads = grads && grads->k_grad.data;
    if (grads)
        pack_transposed(w.values_t, w.length, values, row.kv_count, dim, padded_keys);
    if (has_kv_grads) {
        memset(w.k_grad, 0, sizeof(float) * (row.kv_count + TILE_ROWS) * w.width);
        memset(w.v_grad, 0, sizeof(float) * (row.kv_count + TILE_ROWS) * w.width);
    }

    int group = args->heads / args->kv_heads;
    for (int head = kv_head * group; head < (kv_head + 1) * group; head++)
        run_head(args, grads, &w, row, head, bias_sums);
    if (!has_kv_grads)
        return;
    unpack_rows(head_of(args, grads->k_grad, row.kv_start, kv_head), w.k_grad, w.width,
                row.kv_count, dim);
    unpack_rows(head_of(args, grads->v_grad, row.kv_start, kv_head), w.v_grad, w.width,
                row.kv_count, dim);
}

/* Tasks that run at once have different rows, since the heads of one row are neighbours in memory,
 * and their cores would take cache lines from each other. */
static void run_tasks(yk_device *device, const yk_attention_args *args,
                      const yk_attention_backward_args *grads, float *bias_sums)
{
#pragma omp parallel for collapse(2) schedule(dynamic) num_threads(yk_cpu_threads(device))
    for (int kv_head = 0; kv_head < args->kv_heads; kv_head++)
        for (int32_t row = 0; row < args->row_count; row++)
            run_task(args, grads, args->rows[row], kv_head,
                     bias_sums ? bias_sums + row * bias_size(args) : NULL);
}

void SIMD(attention)(yk_device *device, const yk_attention_args *args)
{
    run_tasks(device, args, NULL, NULL);
}

void SIMD(attention_backward)(yk_device *device, const yk_attention_backward_args *args)
{
    const yk_attention_args *forward = &args->forward;
    int64_t size = bias_size(forward);
    float *sums =
        args->bias_grad ? (float *)forward->scratch + all_workspaces(device, forward) : NULL;
    if (sums)
        memset(sums, 0, sizeof *sums * size * forward->row_count);
    run_tasks(device, forward, args, sums);
    const yk_column_sum_args total = {.sums = args->bias_grad,
                                      .x = {sums, YK_F32, size},
                                      .rows = forward->row_count,
                                      .cols = size};
    if (sums)
        device->backend->column_sum(device, &total);
}

/* One chunk of the gated delta rule, as both of its passes compute it.
 *
 * Within a chunk the recurrence unrolls into products of matrices, which have a row for each token.
 * Let S be the state before the chunk, and D[i, j] the decay from after token j to after token i;
 * e[i] is the decay from the chunk's start, and f[i] that until its end. Then, with * elementwise:
 *
 *     L = beta * D * (K K^T), below the diagonal      P = D * (Q K^T), up to the diagonal
 *     U = (I + L)^-1 (beta * (V - e * K S))           what each token writes to the state
 *     out = e * Q S + P U                             next S = e[last] * S + K^T (f * U)
 *
 * A row's first chunk has no S and its last needs no next one, so a short row never meets a state.
 */
#ifndef YK_SIMD_DELTA_CHUNK_H
#define YK_SIMD_DELTA_CHUNK_H

#include <omp.h>

#include "backend/cpu/simd/denormals.h"
#include "backend/cpu/simd/kernels.h"
#include "backend/cpu/simd/panel.h"

enum { DELTA_CHUNK = 64 };

/* A thread's memory. The chunk is padded with tokens that change nothing. */
typedef struct {
    const yk_delta_rule_args *args;
    int64_t key_cols, value_cols; /* padded */
    int32_t group;                /* the heads that share a key head */
    int64_t first, count, rows;   /* the chunk's tokens, and their count with the padding */

    panel q, k, k_transposed, qk, kk;
    float q_scales[DELTA_CHUNK], k_scales[DELTA_CHUNK]; /* that gave them a length of 1 */

    panel decays, minus_l, p, u, scaled;
    float beta[DELTA_CHUNK], log_decay[DELTA_CHUNK];
    float from_start[DELTA_CHUNK]; /* e */
    panel states;                  /* of the group's heads, or else their gradients */

    /* Only for the backward pass. */
    panel q_grad, k_grad, qk_grad, kk_grad, out_grad, u_grad, p_grad, l_grad, transposed,
        from_state;
    float *starts; /* the states at the starts of chunks, which all threads share */
} delta_chunk;

/* Rows get a cache line more, or those of a column would compete for the same few cache sets. */
INLINE int64_t delta_stride(int64_t cols)
{
    return cols + 16;
}

INLINE int64_t delta_state_floats(const delta_chunk *c)
{
    return c->key_cols * delta_stride(c->value_cols);
}

/* Lays a thread's panels out in `memory`, and returns their floats. NULL only counts. */
static inline int64_t place_delta_panels(delta_chunk *c, const yk_delta_rule_args *args,
                                         bool backward, float *memory)
{
    const int64_t keys = yk_round_up(args->key_dim, TILE_COLS), n = DELTA_CHUNK;
    const int64_t values = yk_round_up(args->value_dim, TILE_COLS);
    const int64_t grads = backward ? n : 0;
    c->args = args;
    c->key_cols = keys;
    c->value_cols = values;
    c->group = args->heads / args->key_heads;
    const struct {
        panel *panel;
        int64_t rows, cols;
    } all[] = {{&c->q, n, keys},
               {&c->k, n, keys},
               {&c->k_transposed, keys, n},
               {&c->qk, n, n},
               {&c->kk, n, n},
               {&c->decays, n, n},
               {&c->minus_l, n, n},
               {&c->p, n, n},
               {&c->u, n, values},
               {&c->scaled, n, values},
               {&c->states, c->group * keys, values},
               {&c->q_grad, grads, keys},
               {&c->k_grad, grads, keys},
               {&c->qk_grad, grads, n},
               {&c->kk_grad, grads, n},
               {&c->out_grad, grads, values},
               {&c->u_grad, grads, values},
               {&c->p_grad, grads, n},
               {&c->l_grad, grads, n},
               {&c->from_state, grads, keys},
               {&c->transposed, backward ? values : 0, YK_MAX(keys, n)}};
    int64_t used = 0;
    for (size_t i = 0; i < YK_COUNT(all); i++) {
        *all[i].panel =
            (panel){.data = memory ? memory + used : NULL, .stride = delta_stride(all[i].cols)};
        used += all[i].rows * delta_stride(all[i].cols);
    }
    return yk_round_up(used, 16);
}

/* A task is one key head of one row. */
INLINE int most_delta_threads(const yk_device *device, const yk_delta_rule_args *args)
{
    const int64_t tasks = (int64_t)args->over.row_count * args->key_heads;
    return (int)YK_MAX(YK_MIN(yk_cpu_threads(device), tasks), 1);
}

/* The scratch has each thread's panels, and then the states at the starts of chunks. */
static inline void open_delta_thread(delta_chunk *c, const yk_device *device,
                                     const yk_delta_rule_args *args, bool backward)
{
    float *scratch = args->scratch;
    const int64_t each = place_delta_panels(c, args, backward, NULL);
    place_delta_panels(c, args, backward, scratch + each * omp_get_thread_num());
    c->starts = scratch + each * most_delta_threads(device, args);
}

INLINE int delta_threads(const yk_device *device, const yk_delta_rule_args *args)
{
    const int64_t work = args->over.tokens + (args->over.states.data ? args->key_dim : 0);
    const int wanted = threads_for(device, 8 * work * args->heads * args->value_dim);
    return YK_MIN(wanted, most_delta_threads(device, args));
}

INLINE panel own_state(const delta_chunk *c, int32_t head)
{
    return (panel){.data = panel_row(c->states, head % c->group * c->key_cols),
                   .stride = c->states.stride};
}

/* f. */
INLINE const float *until_end(const delta_chunk *c)
{
    return panel_row(c->decays, c->rows - 1);
}

/* One head's columns of the chunk's tokens. */
INLINE yk_matrix chunk_part(const delta_chunk *c, yk_matrix matrix, int32_t head, int32_t dim)
{
    return yk_matrix_from(matrix, c->first, (int64_t)head * dim);
}

static inline void load_chunk_part(const delta_chunk *c, panel to, yk_matrix matrix, int32_t head,
                                   int32_t dim)
{
    const int64_t cols = yk_round_up(dim, TILE_COLS);
    pack_rows(to.data, to.stride, chunk_part(c, matrix, head, dim), c->count, dim, cols);
    memset(panel_row(to, c->count), 0, (size_t)((c->rows - c->count) * to.stride) * sizeof(float));
}

static inline void store_panel(yk_matrix to, panel from, int64_t rows, int64_t cols)
{
    for (int64_t row = 0; row < rows; row++)
        FOR_VECTORS (col, left, cols)
            store(row_of(to, row), col, left, load_floats(panel_row(from, row) + col));
}

static inline void transpose_panel(panel to, panel from, int64_t rows, int64_t cols)
{
    pack_transposed(to.data, to.stride, panel_matrix(from), rows, cols,
                    yk_round_up(rows, TILE_COLS));
}

static inline void normalize_rows(const delta_chunk *c, panel x, float *scales, float length)
{
    for (int64_t i = 0; i < c->count; i++) {
        float *row = panel_row(x, i);
        scales[i] = 1 / sqrtf(dot_floats(row, row, c->key_cols) + YK_L2_NORM_EPS);
        scale_floats(row, row, scales[i] * length, c->key_cols);
    }
}

INLINE float query_length(const yk_delta_rule_args *args)
{
    return 1 / sqrtf((float)args->key_dim);
}

/* out = x y^T, up to the diagonal, from y's transpose. */
INLINE void multiply_tokens(const delta_chunk *c, panel out, panel x, panel transposed,
                            int64_t depth)
{
    multiply_panels((panel_product){.out = out,
                                    .a = as_is(x),
                                    .b = transposed,
                                    .rows = c->rows,
                                    .cols = c->rows,
                                    .depth = depth,
                                    .triangle = LOWER_OUT});
}

/* Moves to the chunk that starts `offset` tokens into a row, and computes what a group shares. */
static inline void start_delta_chunk(delta_chunk *c, yk_recurrent_row row, int64_t offset,
                                     int32_t key_head)
{
    const yk_delta_rule_args *args = c->args;
    c->first = row.start + offset;
    c->count = YK_MIN(DELTA_CHUNK, row.count - offset);
    c->rows = yk_round_up(c->count, PANEL_ROWS);
    load_chunk_part(c, c->q, args->q, key_head, args->key_dim);
    load_chunk_part(c, c->k, args->k, key_head, args->key_dim);
    normalize_rows(c, c->q, c->q_scales, query_length(args));
    normalize_rows(c, c->k, c->k_scales, 1);
    transpose_panel(c->k_transposed, c->k, c->rows, c->key_cols);
    multiply_tokens(c, c->qk, c->q, c->k_transposed, args->key_dim);
    multiply_tokens(c, c->kk, c->k, c->k_transposed, args->key_dim);
}

INLINE float element_at(yk_matrix matrix, int64_t row, int64_t col)
{
    const yk_matrix at = yk_matrix_from(matrix, row, col);
    return at.dtype == YK_F32 ? *(const float *)at.data : load_slowly(at, 1)[0];
}

INLINE float scalar_sigmoid(float x)
{
    return 1 / (1 + expf(-x));
}

/* What softplus takes, for the chunk's token i. */
INLINE float raw_step(const delta_chunk *c, int32_t head, int64_t i)
{
    const yk_delta_rule_args *args = c->args;
    return element_at(args->gates, c->first + i, args->heads + head) + args->step_biases[head];
}

static inline void read_gates(delta_chunk *c, int32_t head)
{
    const float rate = expf(c->args->log_rates[head]);
    for (int64_t i = 0; i < c->count; i++) {
        const float step = raw_step(c, head, i);
        c->beta[i] = scalar_sigmoid(element_at(c->args->gates, c->first + i, head));
        c->log_decay[i] = -rate * (step > 20 ? step : log1pf(expf(step)));
    }
    for (int64_t i = c->count; i < c->rows; i++)
        c->beta[i] = c->log_decay[i] = 0;
}

/* D, e, -L and P. Decays are running products, which keep the digits that differences of a running
 * sum of logarithms would lose. A row is written as far as the vector with its diagonal. */
static inline void weigh_by_decays(delta_chunk *c)
{
    float from_start = 1;
    for (int64_t i = 0; i < c->rows; i++) {
        const float decay = expf(c->log_decay[i]);
        from_start *= decay;
        c->from_start[i] = from_start;
        for (int64_t j = 0; j <= i; j += LANES) {
            const ivec before = lane_numbers() < (int32_t)(i - j);
            vec d = choose(lane_numbers() == (int32_t)(i - j), splat(1), splat(0));
            if (j < i)
                d = choose(before, load_floats(panel_row(c->decays, i - 1) + j) * decay, d);
            const vec qk = first_lanes(load_floats(panel_row(c->qk, i) + j), i - j + 1, 0);
            const vec l = load_floats(panel_row(c->kk, i) + j) * d * -c->beta[i];
            store_floats(panel_row(c->decays, i) + j, d);
            store_floats(panel_row(c->p, i) + j, qk * d);
            store_floats(panel_row(c->minus_l, i) + j, choose(before, l, splat(0)));
        }
    }
}

/* out = scales * (x S), for x with a row for each token. */
INLINE panel_product times_state(const delta_chunk *c, panel out, panel x, panel state,
                                 const float *scales)
{
    return (panel_product){.out = out,
                           .a = as_is(x),
                           .b = state,
                           .rows = c->rows,
                           .cols = c->value_cols,
                           .depth = c->args->key_dim,
                           .scales = scales};
}

/* U, by forward substitution in blocks. `state` is absent if it is zeros. */
static inline void solve_delta_head(delta_chunk *c, int32_t head, panel state)
{
    read_gates(c, head);
    weigh_by_decays(c);
    load_chunk_part(c, c->u, c->args->v, head, c->args->value_dim);
    if (state.data)
        multiply_panels(times_state(c, c->scaled, c->k, state, c->from_start));
    for (int64_t i = 0; i < c->count; i++) {
        float *u = panel_row(c->u, i);
        if (state.data)
            add_scaled_floats(u, panel_row(c->scaled, i), -1, c->value_cols);
        scale_floats(u, u, c->beta[i], c->value_cols);
    }
    for (int64_t first = 0; first < c->rows; first += PANEL_ROWS) {
        add_panel_product((panel_product){
            .out = {.data = panel_row(c->u, first), .stride = c->u.stride},
            .a = as_is((panel){.data = panel_row(c->minus_l, first), .stride = c->minus_l.stride}),
            .b = c->u,
            .rows = first ? PANEL_ROWS : 0,
            .cols = c->value_cols,
            .depth = first});
        for (int64_t i = first + 1; i < first + PANEL_ROWS; i++)
            for (int64_t j = first; j < i; j++)
                add_scaled_floats(panel_row(c->u, i), panel_row(c->u, j),
                                  panel_row(c->minus_l, i)[j], c->value_cols);
    }
}

/* out = kept * old + x^T (scales * y), which has a state's shape. */
static inline void add_outer_products(delta_chunk *c, panel out, panel old, float kept, panel x,
                                      panel y, const float *scales)
{
    for (int64_t i = 0; i < c->count; i++)
        scale_floats(panel_row(c->scaled, i), panel_row(y, i), scales[i], c->value_cols);
    multiply_panels((panel_product){.out = out,
                                    .a = flipped(x),
                                    .b = c->scaled,
                                    .rows = c->key_cols,
                                    .cols = c->value_cols,
                                    .depth = c->count,
                                    .old = old,
                                    .kept = kept});
}

/* `next` may be `state`. */
INLINE void advance_state(delta_chunk *c, panel next, panel state)
{
    add_outer_products(c, next, state, c->from_start[c->rows - 1], c->k, c->u, until_end(c));
}

#endif

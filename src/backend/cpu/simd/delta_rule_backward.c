/* The gated delta rule's backward pass, in the terms of delta_chunk.h. It first computes the state
 * at each chunk's start again, and then goes through the chunks from the last to the first. With W
 * for the right-hand side that U is solved from, and S' for the next state:
 *
 *     dW = (I + L)^-T (P^T dOut + f * K dS')          dV = beta * dW
 *     dP = dOut U^T                                   dL = -dW U^T
 *     dS = e[last] * dS' + Q^T (e * dOut) - K^T (e * dV) */
#include "backend/cpu/simd/delta_chunk.h"

/* The state before the chunk that starts at a token. A row's first chunk has none, so no two of the
 * others start within the same DELTA_CHUNK tokens. */
static panel state_before(const delta_chunk *c, yk_recurrent_row row, int64_t token, int32_t head)
{
    if (token == row.start)
        return (panel){0};
    const int64_t index = (token / DELTA_CHUNK - 1) * c->args->heads + head;
    return (panel){.data = c->starts + index * delta_state_floats(c), .stride = c->states.stride};
}

static void recompute_states(delta_chunk *c, yk_recurrent_row row, int32_t key_head)
{
    for (int64_t offset = 0; offset + DELTA_CHUNK < row.count; offset += DELTA_CHUNK) {
        start_delta_chunk(c, row, offset, key_head);
        for (int32_t head = key_head * c->group; head < (key_head + 1) * c->group; head++) {
            const panel state = state_before(c, row, c->first, head);
            solve_delta_head(c, head, state);
            advance_state(c, state_before(c, row, c->first + DELTA_CHUNK, head), state);
        }
    }
}

/* Leaves dW in u_grad, by back substitution in blocks. `next_grad` is absent if it is zeros. */
static void solve_for_grads(delta_chunk *c, panel next_grad)
{
    multiply_panels((panel_product){.out = c->u_grad,
                                    .a = flipped(c->p),
                                    .b = c->out_grad,
                                    .rows = c->rows,
                                    .cols = c->value_cols,
                                    .depth = c->rows,
                                    .triangle = UPPER_A});
    if (next_grad.data)
        add_panel_product(times_state(c, c->u_grad, c->k, next_grad, until_end(c)));
    for (int64_t end = c->rows; end > 0; end -= PANEL_ROWS) {
        const int64_t first = end - PANEL_ROWS, stride = c->u_grad.stride;
        const panel below = {.data = panel_row(c->minus_l, end) + first,
                             .stride = c->minus_l.stride};
        add_panel_product(
            (panel_product){.out = {.data = panel_row(c->u_grad, first), .stride = stride},
                            .a = flipped(below),
                            .b = {.data = panel_row(c->u_grad, end), .stride = stride},
                            .rows = end < c->rows ? PANEL_ROWS : 0,
                            .cols = c->value_cols,
                            .depth = c->rows - end});
        for (int64_t i = end - 1; i > first; i--)
            for (int64_t j = first; j < i; j++)
                add_scaled_floats(panel_row(c->u_grad, j), panel_row(c->u_grad, i),
                                  panel_row(c->minus_l, i)[j], c->value_cols);
    }
}

/* Adds to the gradients of Q K^T and K K^T, and starts those of the tokens' log decays. Token t's
 * decay is a factor of each D[i, j] with j < t <= i. */
static void grads_within_chunk(delta_chunk *c, float *log_decay_grads)
{
    transpose_panel(c->transposed, c->u, c->rows, c->value_cols);
    multiply_tokens(c, c->p_grad, c->out_grad, c->transposed, c->args->value_dim);
    multiply_tokens(c, c->l_grad, c->u_grad, c->transposed, c->args->value_dim); /* of -L */
    vec column_sums[DELTA_CHUNK / LANES] = {0};
    for (int64_t i = c->rows - 1; i >= 0; i--) {
        vec total = splat(0);
        for (int64_t j = 0; j <= i; j += LANES) {
            float *qk_grad = panel_row(c->qk_grad, i) + j, *kk_grad = panel_row(c->kk_grad, i) + j;
            const vec d = load_floats(panel_row(c->decays, i) + j);
            const vec p_grad = first_lanes(load_floats(panel_row(c->p_grad, i) + j), i - j + 1, 0);
            const vec l_grad = first_lanes(load_floats(panel_row(c->l_grad, i) + j), i - j, 0);
            store_floats(qk_grad, load_floats(qk_grad) + p_grad * d);
            store_floats(kk_grad, load_floats(kk_grad) - l_grad * d * c->beta[i]);
            column_sums[j / LANES] += p_grad * load_floats(panel_row(c->p, i) + j) +
                                      l_grad * load_floats(panel_row(c->minus_l, i) + j);
            total += first_lanes(column_sums[j / LANES], i - j, 0);
        }
        log_decay_grads[i] = sum_of_lanes(total);
    }
}

/* grad += scales * (y S^T), from S's transpose. dots[i] gets the product of that with x[i], which
 * is the gradient of the scale's logarithm. */
static void add_grad_through_state(delta_chunk *c, panel grad, panel x, panel y,
                                   const float *scales, float *dots)
{
    multiply_panels((panel_product){.out = c->from_state,
                                    .a = as_is(y),
                                    .b = c->transposed,
                                    .rows = c->rows,
                                    .cols = c->key_cols,
                                    .depth = c->args->value_dim,
                                    .scales = scales});
    for (int64_t i = 0; i < c->count; i++) {
        add_scaled_floats(panel_row(grad, i), panel_row(c->from_state, i), 1, c->key_cols);
        dots[i] += dot_floats(panel_row(x, i), panel_row(c->from_state, i), c->key_cols);
    }
}

/* What the chunk gave to the next state. Token t's decay is a factor of each f[i] with i < t. */
static void grads_from_next_state(delta_chunk *c, panel state, panel next_grad,
                                  float *log_decay_grads)
{
    float dots[DELTA_CHUNK] = {0}, sum = 0;
    transpose_panel(c->transposed, next_grad, c->key_cols, c->value_cols);
    add_grad_through_state(c, c->k_grad, c->k, c->u, until_end(c), dots);
    for (int64_t row = 0; state.data && row < c->args->key_dim; row++)
        sum += dot_floats(panel_row(state, row), panel_row(next_grad, row), c->value_cols);
    sum *= c->from_start[c->rows - 1];
    for (int64_t i = 0; i < c->count; i++) {
        log_decay_grads[i] += sum;
        sum += dots[i];
    }
}

/* What the chunk took from its state. Token t's decay is a factor of each e[i] with t <= i.
 * `state_grad` may be `next_grad`. */
static void grads_from_state(delta_chunk *c, panel state, panel state_grad, panel next_grad,
                             float *log_decay_grads)
{
    float dots[DELTA_CHUNK] = {0}, key_scales[DELTA_CHUNK] = {0}, sum = 0;
    for (int64_t i = 0; i < c->count; i++)
        key_scales[i] = -c->from_start[i] * c->beta[i];
    transpose_panel(c->transposed, state, c->key_cols, c->value_cols);
    add_grad_through_state(c, c->q_grad, c->q, c->out_grad, c->from_start, dots);
    add_grad_through_state(c, c->k_grad, c->k, c->u_grad, key_scales, dots);
    for (int64_t i = c->count - 1; i >= 0; i--) {
        sum += dots[i];
        log_decay_grads[i] += sum;
    }
    add_outer_products(c, state_grad, next_grad, c->from_start[c->rows - 1], c->q, c->out_grad,
                       c->from_start);
    add_outer_products(c, state_grad, state_grad, 1, c->k, c->u_grad, key_scales);
}

static void set_element(yk_matrix matrix, int64_t row, int64_t col, float value)
{
    const yk_matrix at = yk_matrix_from(matrix, row, col);
    if (at.dtype == YK_F32)
        *(float *)at.data = value;
    else
        store_slowly(at, 1, splat(value));
}

/* U[i] is proportional to beta[i], so the gradient of beta's logarithm is dW[i] . U[i]. */
static void write_head_grads(delta_chunk *c, const yk_delta_rule_backward_args *args, int32_t head,
                             const float *log_decay_grads)
{
    const yk_delta_rule_args *forward = c->args;
    const float rate = expf(forward->log_rates[head]);
    const yk_matrix v_grad = chunk_part(c, args->v_grad, head, forward->value_dim);
    for (int64_t i = 0; i < c->count; i++) {
        const int64_t token = c->first + i;
        FOR_VECTORS (col, left, forward->value_dim)
            store(row_of(v_grad, i), col, left,
                  load_floats(panel_row(c->u_grad, i) + col) * c->beta[i]);
        set_element(args->gates_grad, token, head, panel_row(c->l_grad, i)[i] * (1 - c->beta[i]));
        set_element(args->gates_grad, token, forward->heads + head,
                    log_decay_grads[i] * -rate * scalar_sigmoid(raw_step(c, head, i)));
        if (args->log_rate_grads.data)
            set_element(args->log_rate_grads, token, head, log_decay_grads[i] * c->log_decay[i]);
    }
}

static void delta_backward_head(delta_chunk *c, const yk_delta_rule_backward_args *args,
                                yk_recurrent_row row, int32_t head)
{
    const bool is_last = c->first + c->count == row.start + row.count;
    const panel state = state_before(c, row, c->first, head);
    const panel next_grad = is_last ? (panel){0} : own_state(c, head);
    float log_decay_grads[DELTA_CHUNK] = {0};
    solve_delta_head(c, head, state);
    load_chunk_part(c, c->out_grad, args->out_grad, head, c->args->value_dim);
    solve_for_grads(c, next_grad);
    grads_within_chunk(c, log_decay_grads);
    if (next_grad.data)
        grads_from_next_state(c, state, next_grad, log_decay_grads);
    if (state.data)
        grads_from_state(c, state, own_state(c, head), next_grad, log_decay_grads);
    write_head_grads(c, args, head, log_decay_grads);
}

/* grad += a x, where `a` is a triangle of tokens. */
static void add_token_product(const delta_chunk *c, panel grad, panel a, panel_triangle triangle,
                              panel x)
{
    add_panel_product((panel_product){.out = grad,
                                      .a = triangle == LOWER_A ? as_is(a) : flipped(a),
                                      .b = x,
                                      .rows = c->rows,
                                      .cols = c->key_cols,
                                      .depth = c->rows,
                                      .triangle = triangle});
}

/* Goes back through normalize_rows(), whose result was x. */
static void write_unnormalized_grad(const delta_chunk *c, yk_matrix to, panel grad, panel x,
                                    const float *scales, float length)
{
    for (int64_t i = 0; i < c->count; i++) {
        const float *own_grad = panel_row(grad, i), *own = panel_row(x, i);
        const float along = dot_floats(own_grad, own, c->key_cols) / (length * length);
        FOR_VECTORS (col, left, c->args->key_dim)
            store(row_of(to, i), col, left,
                  (load_floats(own_grad + col) - along * load_floats(own + col)) *
                      (scales[i] * length));
    }
}

static void delta_backward_chunk(delta_chunk *c, const yk_delta_rule_backward_args *args,
                                 yk_recurrent_row row, int32_t key_head)
{
    const int32_t key_dim = c->args->key_dim;
    const panel sums[] = {c->q_grad, c->k_grad, c->qk_grad, c->kk_grad};
    for (size_t i = 0; i < YK_COUNT(sums); i++)
        memset(sums[i].data, 0, (size_t)(c->rows * sums[i].stride) * sizeof(float));
    for (int32_t i = 0; i < c->group; i++)
        delta_backward_head(c, args, row, key_head * c->group + i);
    add_token_product(c, c->q_grad, c->qk_grad, LOWER_A, c->k);
    add_token_product(c, c->k_grad, c->qk_grad, UPPER_A, c->q);
    add_token_product(c, c->k_grad, c->kk_grad, LOWER_A, c->k);
    add_token_product(c, c->k_grad, c->kk_grad, UPPER_A, c->k);
    write_unnormalized_grad(c, chunk_part(c, args->q_grad, key_head, key_dim), c->q_grad, c->q,
                            c->q_scales, query_length(c->args));
    write_unnormalized_grad(c, chunk_part(c, args->k_grad, key_head, key_dim), c->k_grad, c->k,
                            c->k_scales, 1);
}

void SIMD(delta_rule_backward)(yk_device *device, const yk_delta_rule_backward_args *args)
{
    const yk_delta_rule_args *forward = &args->forward;
    const int64_t tasks = (int64_t)forward->over.row_count * forward->key_heads;
#pragma omp parallel num_threads(delta_threads(device, forward))
    {
        const unsigned usual_mode = flush_denormals();
        delta_chunk c;
        open_delta_thread(&c, device, forward, true);
#pragma omp for schedule(dynamic) nowait
        for (int64_t task = 0; task < tasks; task++) {
            const yk_recurrent_row row = forward->over.rows[task / forward->key_heads];
            const int32_t key_head = (int32_t)(task % forward->key_heads);
            recompute_states(&c, row, key_head);
            for (int64_t chunk = (row.count - 1) / DELTA_CHUNK; chunk >= 0; chunk--) {
                start_delta_chunk(&c, row, chunk * DELTA_CHUNK, key_head);
                delta_backward_chunk(&c, args, row, key_head);
            }
        }
        restore_denormals(usual_mode);
    }
}

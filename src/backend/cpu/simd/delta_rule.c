/* The gated delta rule's forward pass. A thread takes one key head of one row at a time. */
#include "backend/cpu/simd/delta_chunk.h"

size_t SIMD(delta_rule_scratch_size)(yk_device *device, const yk_delta_rule_args *args,
                                     bool backward)
{
    delta_chunk c;
    const int64_t panels =
        place_delta_panels(&c, args, backward, NULL) * most_delta_threads(device, args);
    const int64_t starts = backward ? args->over.tokens / DELTA_CHUNK * (int64_t)args->heads : 0;
    return (size_t)(panels + starts * delta_state_floats(&c)) * sizeof(float);
}

static yk_matrix state_in_slot(const yk_delta_rule_args *args, yk_recurrent_row row, int32_t head)
{
    yk_matrix state = yk_matrix_from(args->over.states, row.slot,
                                     (int64_t)head * args->key_dim * args->value_dim);
    state.stride = args->value_dim;
    return state;
}

static void write_delta_outputs(delta_chunk *c, int32_t head, panel state)
{
    const yk_delta_rule_args *args = c->args;
    multiply_panels((panel_product){.out = c->scaled,
                                    .a = as_is(c->p),
                                    .b = c->u,
                                    .rows = c->rows,
                                    .cols = c->value_cols,
                                    .triangle = LOWER_A});
    if (state.data)
        add_panel_product(times_state(c, c->scaled, c->q, state, c->from_start));
    store_panel(chunk_part(c, args->out, head, args->value_dim), c->scaled, c->count,
                args->value_dim);
}

static void delta_forward_head(delta_chunk *c, yk_recurrent_row row, int32_t head)
{
    const yk_delta_rule_args *args = c->args;
    const bool is_last = c->first + c->count == row.start + row.count;
    const panel own = own_state(c, head);
    const panel state = c->first > row.start || row.continues ? own : (panel){0};
    if (row.continues) {
        pack_rows(own.data, own.stride, state_in_slot(args, row, head), args->key_dim,
                  args->value_dim, c->value_cols);
        memset(panel_row(own, args->key_dim), 0,
               (size_t)((c->key_cols - args->key_dim) * own.stride) * sizeof(float));
    }
    solve_delta_head(c, head, state);
    write_delta_outputs(c, head, state);
    if (!is_last || args->over.states.data)
        advance_state(c, own, state);
    if (is_last && args->over.states.data)
        store_panel(state_in_slot(args, row, head), own, args->key_dim, args->value_dim);
}

void SIMD(delta_rule)(yk_device *device, const yk_delta_rule_args *args)
{
    const int64_t tasks = (int64_t)args->over.row_count * args->key_heads;
#pragma omp parallel num_threads(delta_threads(device, args))
    {
        const unsigned usual_mode = flush_denormals(); /* decays come very close to 0 */
        delta_chunk c;
        open_delta_thread(&c, device, args, false);
#pragma omp for schedule(dynamic) nowait
        for (int64_t task = 0; task < tasks; task++) {
            const yk_recurrent_row row = args->over.rows[task / args->key_heads];
            const int32_t key_head = (int32_t)(task % args->key_heads);
            for (int64_t offset = 0; offset < row.count; offset += DELTA_CHUNK) {
                start_delta_chunk(&c, row, offset, key_head);
                for (int32_t i = 0; i < c.group; i++)
                    delta_forward_head(&c, row, key_head * c.group + i);
            }
        }
        restore_denormals(usual_mode);
    }
}

#include "parallel/pipeline.h"

#include "comm/send_receive.h"

static yk_extent extent_of(const yk_batch *batch, const yk_boundary *boundary, int carried)
{
    if (boundary->follows_last_block && batch->targets.narrow_last_block)
        return batch->targets.tokens.size;
    return boundary->carried[carried].rows == YK_INPUT_TOKENS ? batch->input.ids.size
                                                              : batch->decoder.ids.size;
}

static yk_carried_rows rows_of(const yk_batch *batch, const yk_tensor *x)
{
    return x->rows.capacity == batch->input.ids.size.capacity ? YK_INPUT_TOKENS : YK_DECODER_TOKENS;
}

/* NULL if it is absent. */
static yk_tensor *carried_tensor(const yk_tape *t, const yk_batch *batch, yk_tensor *stream, int i)
{
    return i == YK_STREAM    ? stream
           : i == YK_ENCODED ? batch->encoded
                             : t->shared[i - YK_FIRST_SHARED];
}

yk_boundary yk_boundary_of(const yk_tape *t, const yk_batch *batch, yk_tensor *x)
{
    yk_boundary boundary = {.dropout_sites = t->dropout_sites};
    for (int i = 0; i < YK_CARRIED; i++) {
        const yk_tensor *carried = carried_tensor(t, batch, x, i);
        if (!carried)
            continue;
        boundary.carried[i].rows = rows_of(batch, carried);
        boundary.carried[i].cols = carried->cols;
        boundary.carried[i].dtype = carried->value.dtype;
        boundary.carried[i].grad_dtype = carried->grad_dtype;
        boundary.carried[i].needs_grad = carried->needs_grad;
    }
    return boundary;
}

/* `matrix` is x's value or its gradient. */
static size_t size_of(const yk_tensor *x, yk_matrix matrix)
{
    return (size_t)(x->rows.count * x->cols) * yk_dtype_size(matrix.dtype);
}

static void send_matrix(const yk_stage_ends *ends, yk_tape *t, yk_direction direction,
                        const yk_tensor *x, yk_matrix matrix)
{
    if (yk_tape_is_live(t))
        t->status = yk_stage_send(ends->rank, direction, t->params->device, matrix.data,
                                  size_of(x, matrix));
}

static void receive_matrix(const yk_stage_ends *ends, yk_tape *t, yk_direction direction,
                           const yk_tensor *x, yk_matrix matrix)
{
    if (yk_tape_is_live(t))
        t->status = yk_stage_receive(ends->rank, direction, t->params->device, matrix.data,
                                     size_of(x, matrix));
}

yk_tensor *yk_pipeline_receive(yk_stage_ends *ends, yk_tape *t, yk_batch *batch,
                               const yk_boundary *boundary)
{
    *ends = (yk_stage_ends){.rank = ends->rank};
    t->dropout_sites = boundary->dropout_sites;
    for (int i = 0; i < YK_CARRIED; i++) {
        if (boundary->carried[i].rows == YK_ABSENT)
            continue;
        yk_tensor *x = yk_tape_tensor(t, extent_of(batch, boundary, i), boundary->carried[i].cols,
                                      boundary->carried[i].dtype);
        x->grad_dtype = boundary->carried[i].grad_dtype;
        x->needs_grad = boundary->carried[i].needs_grad;
        x->pinned = i != YK_STREAM;
        receive_matrix(ends, t, YK_ONWARD, x, x->value);
        ends->received[i] = x;
    }
    for (int i = 0; i < YK_SHARED_SLOTS; i++)
        t->shared[i] = ends->received[YK_FIRST_SHARED + i];
    batch->encoded = ends->received[YK_ENCODED];
    return ends->received[YK_STREAM];
}

void yk_pipeline_send(yk_stage_ends *ends, yk_tape *t, const yk_batch *batch,
                      const yk_boundary *boundary, yk_tensor *x)
{
    for (int i = 0; i < YK_CARRIED; i++) {
        if (boundary->carried[i].rows == YK_ABSENT)
            continue;
        ends->sent[i] = carried_tensor(t, batch, x, i);
        send_matrix(ends, t, YK_ONWARD, ends->sent[i], ends->sent[i]->value);
    }
}

void yk_pipeline_receive_grads(const yk_stage_ends *ends, yk_tape *t)
{
    for (int i = 0; i < YK_CARRIED; i++) {
        yk_tensor *x = ends->sent[i];
        bool accumulate;
        if (x && x->needs_grad)
            receive_matrix(ends, t, YK_BACKWARD, x, yk_tape_grad_of(t, x, &accumulate));
    }
}

void yk_pipeline_send_grads(const yk_stage_ends *ends, yk_tape *t)
{
    for (int i = 0; i < YK_CARRIED; i++) {
        yk_tensor *x = ends->received[i];
        if (x && x->needs_grad)
            send_matrix(ends, t, YK_BACKWARD, x, yk_tape_zeroed_grad_of(t, x));
    }
}

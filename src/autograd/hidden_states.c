/* Ends a forward pass at the hidden states, for a loss that the host computes from them. */
#include "autograd/ops.h"

typedef struct {
    yk_tensor *x;
} hidden_states;

static void hidden_states_backward(yk_tape *t, yk_tensor *out, const void *memo)
{
    const hidden_states *op = memo;
    bool accumulate;
    yk_matrix grad = yk_tape_grad_of(t, op->x, &accumulate);
    if (yk_tape_is_live(t))
        yk_output_port_write(t->mode.port, t->params->device, grad, out->rows.count, t->loss_grad);
}

yk_tensor *yk_output_hidden_states(yk_tape *t, yk_tensor *x)
{
    yk_output_port *port = t->mode.port;
    yk_tensor *out = yk_tape_tensor(t, x->rows, 0, YK_F32);
    if (yk_tape_is_live(t) && port->values)
        yk_output_port_read(port, t->params->device, x->value, x->rows.count, 1);
    const hidden_states op = {.x = x};
    yk_tape_record(out, x->needs_grad, hidden_states_backward, op);
    return out;
}

/* The causal convolution. A thread walks along a row's tokens in one strip of columns, and keeps
 * the last few inputs in a ring. */
#include "backend/cpu/simd/kernels.h"

enum { CONV_COLS = 256, CONV_VECTORS = CONV_COLS / LANES, CONV_RING = YK_MAX_TAPS };

typedef struct {
    int64_t first, cols;
    vec weights[YK_MAX_TAPS][CONV_VECTORS], bias[CONV_VECTORS];
    vec inputs[CONV_RING][CONV_VECTORS], sum_grads[CONV_RING][CONV_VECTORS]; /* by token */
    vec weight_grads[YK_MAX_TAPS][CONV_VECTORS], bias_grads[CONV_VECTORS];
} conv_strip;

/* What the compiler may take for granted. `is_plain` is fp32 in whole vectors. */
typedef struct {
    int32_t taps;
    bool silu, gated, is_plain;
} conv_form;

/* A token's place in the rings. Those before the row have negative numbers. */
INLINE int64_t ring_place(int64_t token)
{
    return (token + CONV_RING) & (CONV_RING - 1);
}

INLINE yk_matrix strip_of(yk_matrix matrix, const conv_strip *s, int64_t token, conv_form form)
{
    if (form.is_plain)
        matrix.dtype = YK_F32;
    return yk_matrix_from(matrix, token, s->first);
}

/* A strip's rows lie too far apart for the hardware to see the next one coming. */
INLINE void prefetch_later_token(yk_matrix row, int64_t col)
{
    __builtin_prefetch(yk_matrix_from(row, 2, col).data);
}

INLINE vec silu_gate(vec x)
{
    return 1 / (1 + exponential(-larger(splat(-80), x)));
}

static void open_strip(conv_strip *s, const yk_causal_conv_args *args, int64_t index)
{
    s->first = index * CONV_COLS;
    s->cols = YK_MIN(CONV_COLS, args->cols - s->first);
    memset(s->weights, 0, (size_t)args->taps * sizeof *s->weights);
    const float *weight = args->weight + s->first * args->taps;
    for (int64_t col = 0; col < s->cols; col++)
        for (int32_t tap = 0; tap < args->taps; tap++)
            s->weights[tap][col / LANES][col % LANES] = *weight++;
    FOR_VECTORS (col, left, s->cols)
        s->bias[col / LANES] =
            args->bias ? load(floats(args->bias), s->first + col, left) : splat(0);
}

/* The `age`-th input before the next token, in the row's state. */
static yk_matrix input_in_state(const yk_causal_conv_args *args, const conv_strip *s,
                                yk_recurrent_row row, int32_t age)
{
    return yk_matrix_from(args->over.states, row.slot,
                          (args->taps - 1 - age) * args->cols + s->first);
}

static void start_inputs(conv_strip *s, const yk_causal_conv_args *args, yk_recurrent_row row)
{
    for (int32_t age = 1; age < args->taps; age++)
        FOR_VECTORS (col, left, s->cols)
            s->inputs[ring_place(-age)][col / LANES] =
                row.continues ? load(input_in_state(args, s, row, age), col, left) : splat(0);
}

static void save_inputs_as_state(const conv_strip *s, const yk_causal_conv_args *args,
                                 yk_recurrent_row row)
{
    for (int32_t age = 1; age < args->taps; age++)
        FOR_VECTORS (col, left, s->cols)
            store(input_in_state(args, s, row, age), col, left,
                  s->inputs[ring_place(row.count - age)][col / LANES]);
}

/* Puts token t's input into the ring, and returns its sum. */
INLINE vec convolve(conv_strip *s, int64_t t, int64_t at, vec input, int32_t taps)
{
    vec sum = s->bias[at] + s->weights[taps - 1][at] * input;
    UNROLL
    for (int32_t age = 1; age < taps; age++)
        sum += s->weights[taps - 1 - age][at] * s->inputs[ring_place(t - age)][at];
    s->inputs[ring_place(t)][at] = input;
    return sum;
}

INLINE void conv_forward_row(conv_strip *s, const yk_causal_conv_args *args, yk_recurrent_row row,
                             conv_form form)
{
    for (int64_t t = 0; t < row.count; t++) {
        const int64_t token = row.start + t;
        const yk_matrix x = strip_of(args->x, s, token, form);
        const yk_matrix out = strip_of(args->out, s, token, form);
        const yk_matrix in_gate = form.gated ? strip_of(args->in_gate, s, token, form) : x;
        const yk_matrix out_gate = form.gated ? strip_of(args->out_gate, s, token, form) : x;
        FOR_VECTORS (col, rest, s->cols) {
            const int64_t left = form.is_plain ? LANES : rest;
            vec input = load(x, col, left);
            prefetch_later_token(x, col);
            prefetch_later_token(out, col);
            if (form.gated)
                input *= load(in_gate, col, left);
            vec sum = convolve(s, t, col / LANES, input, form.taps);
            if (form.silu)
                sum *= silu_gate(sum);
            store(out, col, left, form.gated ? sum * load(out_gate, col, left) : sum);
        }
    }
}

/* Computes token t's sum again, and puts its gradient into the ring. */
INLINE void conv_sum_grad(conv_strip *s, const yk_causal_conv_backward_args *args, int64_t start,
                          int64_t t, conv_form form)
{
    const yk_causal_conv_args *forward = &args->forward;
    const int64_t token = start + t;
    const yk_matrix x = strip_of(forward->x, s, token, form);
    const yk_matrix out_grad = strip_of(args->out_grad, s, token, form);
    const yk_matrix in_gate = form.gated ? strip_of(forward->in_gate, s, token, form) : x;
    const yk_matrix out_gate = form.gated ? strip_of(forward->out_gate, s, token, form) : x;
    const yk_matrix gate_grad = form.gated ? strip_of(args->out_gate_grad, s, token, form) : x;
    FOR_VECTORS (col, rest, s->cols) {
        const int64_t left = form.is_plain ? LANES : rest;
        vec input = load(x, col, left), grad = load(out_grad, col, left);
        prefetch_later_token(x, col);
        prefetch_later_token(out_grad, col);
        if (form.gated)
            input *= load(in_gate, col, left);
        const vec sum = convolve(s, t, col / LANES, input, form.taps);
        const vec open = form.silu ? silu_gate(sum) : splat(1);
        if (form.gated) {
            store(gate_grad, col, left, grad * sum * open);
            grad *= load(out_gate, col, left);
        }
        if (form.silu)
            grad *= open + sum * open * (1 - open);
        s->sum_grads[ring_place(t)][col / LANES] = grad;
    }
}

INLINE void conv_weight_grads(conv_strip *s, int64_t t, int32_t taps)
{
    for (int64_t at = 0; at * LANES < s->cols; at++) {
        const vec grad = s->sum_grads[ring_place(t)][at];
        s->bias_grads[at] += grad;
        UNROLL
        for (int32_t age = 0; age < taps; age++)
            s->weight_grads[taps - 1 - age][at] += grad * s->inputs[ring_place(t - age)][at];
    }
}

/* The ring must have the gradients of all the sums that token t is in. */
INLINE void conv_input_grad(const conv_strip *s, const yk_causal_conv_backward_args *args,
                            int64_t start, int64_t t, conv_form form)
{
    const int64_t token = start + t;
    const yk_matrix x = strip_of(args->forward.x, s, token, form);
    const yk_matrix x_grad = strip_of(args->x_grad, s, token, form);
    const yk_matrix in_gate = form.gated ? strip_of(args->forward.in_gate, s, token, form) : x;
    const yk_matrix gate_grad = form.gated ? strip_of(args->in_gate_grad, s, token, form) : x;
    FOR_VECTORS (col, rest, s->cols) {
        const int64_t left = form.is_plain ? LANES : rest, at = col / LANES;
        vec grad = splat(0);
        prefetch_later_token(x_grad, col);
        UNROLL
        for (int32_t age = 0; age < form.taps; age++)
            grad += s->weights[form.taps - 1 - age][at] * s->sum_grads[ring_place(t + age)][at];
        if (form.gated) {
            store(gate_grad, col, left, grad * load(x, col, left));
            grad *= load(in_gate, col, left);
        }
        store(x_grad, col, left, grad);
    }
}

INLINE void conv_backward_row(conv_strip *s, const yk_causal_conv_backward_args *args,
                              yk_recurrent_row row, conv_form form)
{
    const int64_t lag = form.taps - 1;
    for (int64_t t = 0; t < row.count + lag; t++) {
        if (t < row.count)
            conv_sum_grad(s, args, row.start, t, form);
        else
            memset(s->sum_grads[ring_place(t)], 0, sizeof *s->sum_grads);
        if (t < row.count && (args->weight_grad || args->bias_grad))
            conv_weight_grads(s, t, form.taps);
        if (t >= lag)
            conv_input_grad(s, args, row.start, t - lag, form);
    }
}

/* A forward pass has no `out_grad`. */
INLINE void conv_row_as(conv_strip *s, const yk_causal_conv_backward_args *args,
                        yk_recurrent_row row, conv_form form)
{
    if (args->out_grad.data)
        conv_backward_row(s, args, row, form);
    else
        conv_forward_row(s, &args->forward, row, form);
}

static bool is_plain_conv(const yk_causal_conv_backward_args *args)
{
    const yk_causal_conv_args *f = &args->forward;
    const yk_matrix all[] = {f->out,         f->x,         f->in_gate,         f->out_gate,
                             args->out_grad, args->x_grad, args->in_gate_grad, args->out_gate_grad};
    for (size_t i = 0; i < YK_COUNT(all); i++)
        if (all[i].dtype != YK_F32)
            return false;
    return f->cols % LANES == 0;
}

/* Qwen3.5's form and LFM2's have code of their own. */
static void conv_row(conv_strip *s, const yk_causal_conv_backward_args *args, yk_recurrent_row row)
{
    const yk_causal_conv_args *f = &args->forward;
    const bool gated = f->in_gate.data != NULL, is_plain = is_plain_conv(args);
    start_inputs(s, f, row);
    if (is_plain && f->taps == 4 && f->silu && !gated)
        conv_row_as(s, args, row, (conv_form){.taps = 4, .silu = true, .is_plain = true});
    else if (is_plain && f->taps == 3 && !f->silu && gated)
        conv_row_as(s, args, row, (conv_form){.taps = 3, .gated = true, .is_plain = true});
    else
        conv_row_as(s, args, row, (conv_form){.taps = f->taps, .silu = f->silu, .gated = gated});
    if (f->over.states.data)
        save_inputs_as_state(s, f, row);
}

/* Each thread gets a run of the pairs of a strip and a row, and so opens few strips. */
static void conv_by_rows(yk_device *device, const yk_causal_conv_backward_args *args)
{
    const yk_recurrence *over = &args->forward.over;
    const int64_t tasks = yk_ceil_div(args->forward.cols, CONV_COLS) * over->row_count;
#pragma omp parallel num_threads(threads_for(device, over->tokens * args->forward.cols))
    {
        conv_strip s;
        int64_t opened = -1;
#pragma omp for schedule(static) nowait
        for (int64_t task = 0; task < tasks; task++) {
            if (opened != task / over->row_count) {
                opened = task / over->row_count;
                open_strip(&s, &args->forward, opened);
            }
            conv_row(&s, args, over->rows[task % over->row_count]);
        }
    }
}

/* One thread has all of a strip's rows, which fixes the order of the weights' sums. */
static void conv_trained_strip(const yk_causal_conv_backward_args *args, int64_t index)
{
    const yk_causal_conv_args *f = &args->forward;
    conv_strip s = {0};
    open_strip(&s, f, index);
    for (int32_t row = 0; row < f->over.row_count; row++)
        conv_row(&s, args, f->over.rows[row]);
    for (int64_t col = 0; col < s.cols; col++) {
        for (int32_t tap = 0; tap < f->taps && args->weight_grad; tap++)
            args->weight_grad[(s.first + col) * f->taps + tap] +=
                s.weight_grads[tap][col / LANES][col % LANES];
        if (args->bias_grad)
            args->bias_grad[s.first + col] += s.bias_grads[col / LANES][col % LANES];
    }
}

void SIMD(causal_conv)(yk_device *device, const yk_causal_conv_args *args)
{
    conv_by_rows(device, &(yk_causal_conv_backward_args){.forward = *args});
}

void SIMD(causal_conv_backward)(yk_device *device, const yk_causal_conv_backward_args *args)
{
    const int64_t cols = args->forward.cols, strips = yk_ceil_div(cols, CONV_COLS);
    if (!args->weight_grad && !args->bias_grad) {
        conv_by_rows(device, args);
        return;
    }
#pragma omp parallel for num_threads(threads_for(device, args->forward.over.tokens *cols))
    for (int64_t strip = 0; strip < strips; strip++)
        conv_trained_strip(args, strip);
}

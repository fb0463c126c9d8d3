/* The causal convolution and the gated delta rule, against their token-by-token definitions. */
#include "harness.h"

typedef struct {
    yk_recurrent_row *rows;
    yk_recurrence over;
    array *states; /* or NULL */
} row_case;

static row_case some_rows(int64_t longest, int64_t state_cols)
{
    const int32_t count = 1 + (int32_t)below(4);
    const bool decodes = state_cols && below(3) == 0;
    row_case r = {.rows = for_this_case(count, sizeof *r.rows), .over.row_count = count};
    for (int32_t i = 0; i < count; i++) {
        const int32_t length = decodes ? 1 : (int32_t)some_size(longest, 3000);
        r.rows[i] = (yk_recurrent_row){.start = r.over.tokens,
                                       .count = length,
                                       .slot = count - i,
                                       .continues = state_cols && length == 1 && below(4)};
        r.over.tokens += length;
        r.over.max_count = YK_MAX(r.over.max_count, length);
    }
    r.over.rows = on_device(r.rows, count * sizeof *r.rows);
    r.states = state_cols ? make_array(count + 1, state_cols, YK_F32, 1, ANY_LAYOUT) : NULL;
    r.over.states = matrix_of(r.states);
    return r;
}

static double logistic(double x)
{
    return 1 / (1 + exp(-x));
}

static void set(array *a, int64_t row, int64_t col, double value, double slack)
{
    if (!a)
        return;
    AT(a, row, col) = value;
    SLACK(a, row, col) = slack;
}

typedef struct {
    row_case r;
    array *x, *in_gate, *out_gate, *weight, *bias;
    yk_causal_conv_args args;
} conv_case;

/* Half are the forms of real models, in fp32 and whole vectors. */
static array *conv_array(const conv_case *c, bool is_plain, double spread)
{
    return is_plain ? make_array(c->r.over.tokens, c->args.cols, YK_F32, spread, ALIGNED)
                    : any_array(c->r.over.tokens, c->args.cols, spread);
}

static conv_case some_conv(bool is_plain, bool has_states)
{
    const bool gated = maybe();
    conv_case c = {.args = {.cols = is_plain ? 16 * some_size(18, 400) : some_size(300, 6500),
                            .taps = is_plain ? 4 - gated : 1 + (int32_t)below(YK_MAX_TAPS),
                            .silu = is_plain ? !gated : maybe()}};
    c.r = some_rows(c.args.cols > 80 ? 20 : 140, has_states ? (c.args.taps - 1) * c.args.cols : 0);
    c.x = conv_array(&c, is_plain, 2);
    c.in_gate = gated ? conv_array(&c, is_plain, 1) : NULL;
    c.out_gate = gated ? conv_array(&c, is_plain, 1) : NULL;
    c.weight = float_array(1, c.args.cols * c.args.taps, 1);
    c.bias = maybe() ? float_array(1, c.args.cols, 1) : NULL;
    c.args.x = c.x->matrix;
    c.args.in_gate = matrix_of(c.in_gate);
    c.args.out_gate = matrix_of(c.out_gate);
    c.args.weight = c.weight->matrix.data;
    c.args.bias = matrix_of(c.bias).data;
    c.args.over = c.r.over;
    return c;
}

static double gate_at(const array *gate, int64_t token, int64_t col)
{
    return gate ? AT(gate, token, col) : 1;
}

/* t counts within the row, and is negative before it. */
static double conv_input(const conv_case *c, yk_recurrent_row row, int64_t t, int64_t col)
{
    if (t >= 0)
        return AT(c->x, row.start + t, col) * gate_at(c->in_gate, row.start + t, col);
    return row.continues ? AT(c->r.states, row.slot, (c->args.taps - 1 + t) * c->args.cols + col)
                         : 0;
}

static double conv_sum(const conv_case *c, yk_recurrent_row row, int64_t t, int64_t col)
{
    const int32_t taps = c->args.taps;
    double sum = c->bias ? AT(c->bias, 0, col) : 0;
    for (int32_t j = 0; j < taps; j++)
        sum += AT(c->weight, 0, col * taps + j) * conv_input(c, row, t - (taps - 1) + j, col);
    return sum;
}

#define CONV_SLACK (128 * ROUNDING)

CHECK(causal_conv, 24)
{
    const bool is_plain = maybe();
    conv_case c = some_conv(is_plain, maybe());
    array *out = conv_array(&c, is_plain, NAN);
    c.args.out = out->matrix;
    device->backend->causal_conv(device, &c.args);
    for (int32_t i = 0; i < c.r.over.row_count; i++) {
        const yk_recurrent_row row = c.r.rows[i];
        for (int64_t col = 0; col < c.args.cols; col++) {
            for (int64_t t = 0; t < row.count; t++) {
                const double sum = conv_sum(&c, row, t, col);
                const double value = c.args.silu ? sum * logistic(sum) : sum;
                set(out, row.start + t, col, value * gate_at(c.out_gate, row.start + t, col),
                    CONV_SLACK);
            }
            for (int32_t j = 0; j < c.args.taps - 1; j++)
                set(c.r.states, row.slot, j * c.args.cols + col,
                    conv_input(&c, row, row.count - (c.args.taps - 1) + j, col), 0);
        }
    }
    expect(out);
    if (c.r.states)
        expect(c.r.states);
}

typedef struct {
    array *out, *x, *in_gate, *out_gate, *weight, *bias;
} conv_grads;

static void add_term(array *sums, int64_t col, double term)
{
    if (sums)
        set(sums, 0, col, AT(sums, 0, col) + term, SLACK(sums, 0, col) + CONV_SLACK / 4);
}

static void conv_column_grads(const conv_case *c, const conv_grads *grads, yk_recurrent_row row,
                              int64_t col, double *input_grads)
{
    const int32_t taps = c->args.taps;
    memset(input_grads, 0, (size_t)row.count * sizeof *input_grads);
    for (int64_t t = 0; t < row.count; t++) {
        const int64_t token = row.start + t;
        const double sum = conv_sum(c, row, t, col), open = c->args.silu ? logistic(sum) : 1;
        const double grad = AT(grads->out, token, col) * gate_at(c->out_gate, token, col) *
                            (open + sum * open * (1 - open));
        set(grads->out_gate, token, col, AT(grads->out, token, col) * sum * open, CONV_SLACK);
        add_term(grads->bias, col, grad);
        for (int64_t j = YK_MAX(taps - 1 - t, 0); j < taps; j++) {
            input_grads[t - (taps - 1) + j] += grad * AT(c->weight, 0, col * taps + j);
            add_term(grads->weight, col * taps + j,
                     grad * conv_input(c, row, t - (taps - 1) + j, col));
        }
    }
    for (int64_t t = 0; t < row.count; t++) {
        const int64_t token = row.start + t;
        set(grads->x, token, col, input_grads[t] * gate_at(c->in_gate, token, col), CONV_SLACK);
        set(grads->in_gate, token, col, input_grads[t] * AT(c->x, token, col), CONV_SLACK);
    }
}

CHECK(causal_conv_backward, 24)
{
    const bool is_plain = maybe();
    const conv_case c = some_conv(is_plain, false);
    conv_grads grads = {.out = conv_array(&c, is_plain, 1)};
    grads.x = conv_array(&c, is_plain, NAN);
    grads.in_gate = c.in_gate ? conv_array(&c, is_plain, NAN) : NULL;
    grads.out_gate = c.in_gate ? conv_array(&c, is_plain, NAN) : NULL;
    grads.weight = below(3) ? float_array(1, c.weight->cols, 1) : NULL;
    grads.bias = maybe() ? float_array(1, c.args.cols, 1) : NULL;
    RUN(causal_conv_backward, c.args, grads.out->matrix, grads.x->matrix, matrix_of(grads.in_gate),
        matrix_of(grads.out_gate), matrix_of(grads.weight).data, matrix_of(grads.bias).data);
    double *input_grads = for_this_case(c.r.over.max_count, sizeof *input_grads);
    for (int32_t i = 0; i < c.r.over.row_count; i++)
        for (int64_t col = 0; col < c.args.cols; col++)
            conv_column_grads(&c, &grads, c.r.rows[i], col, input_grads);
    expect(grads.x);
    if (c.in_gate) {
        expect(grads.in_gate);
        expect(grads.out_gate);
    }
    if (grads.weight)
        expect(grads.weight);
    if (grads.bias)
        expect(grads.bias);
}

typedef struct {
    row_case r;
    array *q, *k, *v, *gates, *log_rates, *step_biases;
    yk_delta_rule_args args;
    double noise; /* of a result, as a share of the size of its terms */
} delta_case;

/* Heads forget within a token or remember whole rows. Keys may lie close together, as real ones
 * do, which makes a chunk's tokens correct each other. */
static delta_case some_delta(bool backward)
{
    const bool is_wide = below(4) == 0;
    delta_case c = {0};
    yk_delta_rule_args *args = &c.args;
    args->key_heads = is_wide && !large ? 1 : (int32_t)some_size(2, 4);
    args->heads = args->key_heads * (1 + (int32_t)below(2));
    args->key_dim = is_wide ? YK_MAX_DELTA_KEY_DIM - 29 * maybe() : (int32_t)some_size(40, 128);
    args->value_dim = is_wide ? 128 + 7 * maybe() : (int32_t)some_size(70, 256);
    const int64_t values = (int64_t)args->heads * args->value_dim;
    c.r = some_rows(is_wide ? 140 : 200, !backward && maybe() ? args->key_dim * values : 0);
    const int64_t tokens = c.r.over.tokens, keys = (int64_t)args->key_heads * args->key_dim;
    c.q = any_array(tokens, keys, 1);
    c.k = any_array(tokens, keys, 1);
    c.v = any_array(tokens, values, 1);
    c.gates = any_array(tokens, 2 * (int64_t)args->heads, 3);
    c.log_rates = float_array(1, args->heads, 5);
    c.step_biases = float_array(1, args->heads, 1);
    const double shift = maybe();
    FOR_ELEMENTS (row, col, c.k)
        AT(c.k, row, col) += shift;
    FOR_ELEMENTS (row, col, c.log_rates)
        AT(c.log_rates, row, col) -= 3;
    upload(c.k);
    upload(c.log_rates);
    args->q = c.q->matrix;
    args->k = c.k->matrix;
    args->v = c.v->matrix;
    args->gates = c.gates->matrix;
    args->log_rates = c.log_rates->matrix.data;
    args->step_biases = c.step_biases->matrix.data;
    args->over = c.r.over;
    args->scratch =
        on_device(NULL, device->backend->delta_rule_scratch_size(device, args, backward));
    const bool may_round = args->q.dtype == YK_BF16 && !device->is_host;
    c.noise = 128 * ROUNDING + (may_round ? 6 * rounding_of(YK_BF16) : 0);
    return c;
}

/* One head of one token. */
typedef struct {
    double q[YK_MAX_DELTA_KEY_DIM], k[YK_MAX_DELTA_KEY_DIM], q_scale, k_scale;
    double beta, rate, step, log_decay, decay;
    int64_t token, key_col, value_col;
} delta_token;

static double normalize(double *out, const double *x, int32_t count, double length)
{
    double squares = YK_L2_NORM_EPS;
    for (int32_t i = 0; i < count; i++)
        squares += x[i] * x[i];
    for (int32_t i = 0; i < count; i++)
        out[i] = x[i] * length / sqrt(squares);
    return length / sqrt(squares);
}

static delta_token token_of(const delta_case *c, int64_t token, int32_t head)
{
    const yk_delta_rule_args *args = &c->args;
    delta_token t = {.token = token,
                     .key_col = (int64_t)(head / (args->heads / args->key_heads)) * args->key_dim,
                     .value_col = (int64_t)head * args->value_dim,
                     .beta = logistic(AT(c->gates, token, head)),
                     .rate = exp(AT(c->log_rates, 0, head)),
                     .step = AT(c->gates, token, args->heads + head) + AT(c->step_biases, 0, head)};
    t.q_scale = normalize(t.q, &AT(c->q, token, t.key_col), args->key_dim, 1 / sqrt(args->key_dim));
    t.k_scale = normalize(t.k, &AT(c->k, token, t.key_col), args->key_dim, 1);
    t.log_decay = -t.rate * log1p(exp(t.step));
    t.decay = exp(t.log_decay);
    return t;
}

/* A sum, and the root of the sum of its terms' squares, by which rounding errors go. */
typedef struct {
    double sum, size;
} dot_product;

static dot_product dot(const double *a, int64_t a_step, const double *b, int64_t count)
{
    double sum = 0, squares = 0;
    for (int64_t i = 0; i < count; i++) {
        sum += a[i * a_step] * b[i];
        squares += a[i * a_step] * b[i] * a[i * a_step] * b[i];
    }
    return (dot_product){.sum = sum, .size = fmax(sqrt(squares), fabs(sum))};
}

/* Moves the state over one token, which writes `update` to it. */
static void step_state(const delta_case *c, const delta_token *t, double *state, double *update)
{
    const int64_t keys = c->args.key_dim, values = c->args.value_dim;
    for (int64_t col = 0; col < values; col++)
        update[col] = t->beta * (AT(c->v, t->token, t->value_col + col) -
                                 t->decay * dot(state + col, values, t->k, keys).sum);
    for (int64_t row = 0; row < keys; row++)
        for (int64_t col = 0; col < values; col++)
            state[row * values + col] =
                t->decay * state[row * values + col] + t->k[row] * update[col];
}

/* A chunk mixes its tokens' errors, so each element gets the largest slack of any. */
static void share_slack(array *a)
{
    double most = 0;
    FOR_ELEMENTS (row, col, a)
        most = fmax(most, SLACK(a, row, col));
    FOR_ELEMENTS (row, col, a)
        SLACK(a, row, col) = most;
}

static void delta_head_outputs(const delta_case *c, array *out, yk_recurrent_row row, int32_t head)
{
    const int64_t keys = c->args.key_dim, values = c->args.value_dim, size = keys * values;
    double *state = for_this_case(size + values, sizeof *state);
    if (row.continues)
        memcpy(state, &AT(c->r.states, row.slot, head * size), (size_t)size * sizeof *state);
    for (int64_t token = row.start; token < row.start + row.count; token++) {
        const delta_token t = token_of(c, token, head);
        step_state(c, &t, state, state + size);
        for (int64_t col = 0; col < values; col++) {
            const dot_product read = dot(state + col, values, t.q, keys);
            set(out, token, t.value_col + col, read.sum, c->noise * read.size);
        }
    }
    for (int64_t i = 0; i < size; i++)
        set(c->r.states, row.slot, head * size + i, state[i], c->noise * fabs(state[i]));
}

CHECK(delta_rule, 20)
{
    delta_case c = some_delta(false);
    array *out = any_array(c.v->rows, c.v->cols, NAN);
    c.args.out = out->matrix;
    device->backend->delta_rule(device, &c.args);
    for (int32_t i = 0; i < c.r.over.row_count; i++)
        for (int32_t head = 0; head < c.args.heads; head++)
            delta_head_outputs(&c, out, c.r.rows[i], head);
    share_slack(out);
    expect(out);
    if (c.r.states) {
        share_slack(c.r.states);
        expect(c.r.states);
    }
}

typedef struct {
    array *out, *q, *k, *v, *gates, *log_rates;
} delta_grads;

/* Adds the gradient of what normalize() took. */
static void add_unnormalized(array *to, const delta_token *t, const double *grad, const double *x,
                             int32_t count, double length, double scale, double slack)
{
    const double along = dot(grad, 1, x, count).sum / (length * length);
    for (int32_t i = 0; i < count; i++) {
        AT(to, t->token, t->key_col + i) += scale * (grad[i] - along * x[i]);
        SLACK(to, t->token, t->key_col + i) += scale * slack;
    }
}

/* `before` and `after` are the token's states. `grad` is the gradient of the second, and becomes
 * that of the first. */
static void delta_token_grads(const delta_case *c, const delta_grads *grads, const delta_token *t,
                              int32_t head, const double *before, const double *after, double *grad)
{
    const int32_t keys = c->args.key_dim, values = c->args.value_dim;
    const double *out_grad = &AT(grads->out, t->token, t->value_col);
    const double *update = after + (int64_t)keys * values;
    double *v_grad = &AT(grads->v, t->token, t->value_col);
    double q_grad[YK_MAX_DELTA_KEY_DIM], k_grad[YK_MAX_DELTA_KEY_DIM];
    double q_size = 0, k_size = 0, v_size = 0, decay_grad = 0;
    for (int64_t row = 0; row < keys; row++)
        for (int64_t col = 0; col < values; col++)
            grad[row * values + col] += t->q[row] * out_grad[col];
    for (int64_t col = 0; col < values; col++) {
        const dot_product update_grad = dot(grad + col, values, t->k, keys);
        set(grads->v, t->token, t->value_col + col, t->beta * update_grad.sum,
            c->noise * update_grad.size);
        v_size = fmax(v_size, update_grad.size);
    }
    for (int64_t row = 0; row < keys; row++) {
        const dot_product read = dot(after + row * values, 1, out_grad, values);
        const dot_product written = dot(grad + row * values, 1, update, values);
        const dot_product erased = dot(before + row * values, 1, v_grad, values);
        q_grad[row] = read.sum;
        k_grad[row] = written.sum - t->decay * erased.sum;
        q_size = fmax(q_size, read.size);
        k_size = fmax(k_size, written.size + t->decay * erased.size);
        for (int64_t col = 0; col < values; col++) {
            grad[row * values + col] =
                t->decay * (grad[row * values + col] - t->k[row] * v_grad[col]);
            decay_grad += grad[row * values + col] * before[row * values + col];
        }
    }
    add_unnormalized(grads->q, t, q_grad, t->q, keys, 1 / sqrt(keys), t->q_scale,
                     c->noise * q_size);
    add_unnormalized(grads->k, t, k_grad, t->k, keys, 1, t->k_scale, c->noise * k_size);
    const double slack = c->noise * v_size * sqrt(dot(update, 1, update, values).sum);
    const double step_slope = -t->rate * logistic(t->step);
    set(grads->gates, t->token, head, dot(v_grad, 1, update, values).sum * (1 - t->beta) / t->beta,
        slack);
    set(grads->gates, t->token, c->args.heads + head, decay_grad * step_slope,
        (slack + c->noise * fabs(decay_grad)) * -step_slope);
    set(grads->log_rates, t->token, head, decay_grad * t->log_decay,
        (slack + c->noise * fabs(decay_grad)) * -t->log_decay);
}

static void delta_head_grads(const delta_case *c, const delta_grads *grads, yk_recurrent_row row,
                             int32_t head)
{
    /* Each state is followed by the update that made it. */
    const int64_t size = (int64_t)c->args.key_dim * c->args.value_dim;
    const int64_t step = size + c->args.value_dim;
    YK_AUTO_FREE double *states = yk_alloc((size_t)((row.count + 2) * step), sizeof *states);
    assert_non_null(states);
    for (int64_t i = 0; i < row.count; i++) {
        const delta_token t = token_of(c, row.start + i, head);
        double *state = memcpy(states + (i + 1) * step, states + i * step, size * sizeof *states);
        step_state(c, &t, state, state + size);
    }
    for (int64_t i = row.count - 1; i >= 0; i--) {
        const delta_token t = token_of(c, row.start + i, head);
        delta_token_grads(c, grads, &t, head, states + i * step, states + (i + 1) * step,
                          states + (row.count + 1) * step);
    }
}

CHECK(delta_rule_backward, 20)
{
    const delta_case c = some_delta(true);
    const int64_t tokens = c.r.over.tokens;
    delta_grads grads = {.out = any_array(tokens, c.v->cols, 1)};
    grads.q = any_array(tokens, c.q->cols, NAN);
    grads.k = any_array(tokens, c.k->cols, NAN);
    grads.v = any_array(tokens, c.v->cols, NAN);
    grads.gates = any_array(tokens, c.gates->cols, NAN);
    grads.log_rates = below(3) ? any_array(tokens, c.args.heads, NAN) : NULL;
    RUN(delta_rule_backward, c.args, grads.out->matrix, grads.q->matrix, grads.k->matrix,
        grads.v->matrix, grads.gates->matrix, matrix_of(grads.log_rates));
    FOR_ELEMENTS (row, col, grads.q)
        AT(grads.q, row, col) = AT(grads.k, row, col) = 0;
    for (int32_t i = 0; i < c.r.over.row_count; i++)
        for (int32_t head = 0; head < c.args.heads; head++)
            delta_head_grads(&c, &grads, c.r.rows[i], head);
    array *all[] = {grads.q, grads.k, grads.v, grads.gates, grads.log_rates};
    const char *names[] = {"q_grad", "k_grad", "v_grad", "gates_grad", "log_rate_grads"};
    for (size_t i = 0; i < YK_COUNT(all) && all[i]; i++) {
        share_slack(all[i]);
        expect_array(all[i], names[i]);
    }
}

int check_recurrent_kernels(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(causal_conv),
        cmocka_unit_test(causal_conv_backward),
        cmocka_unit_test(delta_rule),
        cmocka_unit_test(delta_rule_backward),
    };
    return cmocka_run_group_tests_name("recurrent kernels", tests, NULL, NULL);
}

#include "harness.h"

enum { MOST_ROWS = 4, LONGEST = 160 };

typedef struct {
    yk_dtype dtype;
    layout shape;
    int32_t heads, head_dim, reach;
    bool has_position_keys, has_position_queries, frozen_positions;
    struct {
        int32_t before, shown, after;
    } lengths[MOST_ROWS]; /* zeros after the last row */
} recipe;

/* An input and its gradient, either of which may be NULL. */
typedef struct {
    array *value, *grad;
} operand;

typedef struct {
    yk_disentangled_args args;
    yk_attention_row rows[MOST_ROWS];
    int32_t *buckets;
    operand q, k, v, position_keys, position_queries;
    array *out, *out_grad, *log_sums;
    int64_t col; /* of the head in hand */
} problem;

static void lay_out_rows(problem *p, const recipe *r)
{
    yk_attention_args *args = &p->args.attention;
    for (int i = 0; i < MOST_ROWS && r->lengths[i].shown; i++) {
        const int32_t before = r->lengths[i].before, shown = r->lengths[i].shown;
        p->rows[args->row_count++] =
            (yk_attention_row){.q_start = args->q_tokens,
                               .q_count = before + shown + r->lengths[i].after,
                               .kv_start = args->q_tokens + before,
                               .kv_count = shown,
                               .place = (int32_t)below(100),
                               .q_before = before};
        args->q_tokens += p->rows[i].q_count;
        args->max_q_count = YK_MAX(args->max_q_count, p->rows[i].q_count);
        args->max_kv_count = YK_MAX(args->max_kv_count, shown);
    }
    args->rows = on_device(p->rows, args->row_count * sizeof *p->rows);
}

/* Some buckets have several distances, and some have none. */
static void draw_buckets(problem *p, int32_t reach)
{
    p->args.reach = reach;
    p->args.first_bucket = (int32_t)below(5);
    p->buckets = for_this_case(2 * reach + 1, sizeof *p->buckets);
    int32_t bucket = p->args.first_bucket;
    for (int32_t i = 2 * reach; i >= 0; i--) {
        bucket += (int32_t)below(3);
        p->buckets[i] = bucket;
    }
    p->args.bucket_count = bucket - p->args.first_bucket + 1;
    p->args.buckets = on_device(p->buckets, (2 * reach + 1) * sizeof *p->buckets);
}

/* An output holds NaN on the device, and its expected values start from zero. */
static array *make_output(const recipe *r, int64_t rows)
{
    array *a = make_array(rows, (int64_t)r->heads * r->head_dim, r->dtype, NAN, r->shape);
    FOR_ELEMENTS (row, col, a)
        AT(a, row, col) = 0;
    return a;
}

static operand make_operand(const recipe *r, int64_t rows, bool has_grad)
{
    operand x = {.value = make_array(rows, (int64_t)r->heads * r->head_dim, r->dtype, 1, r->shape)};
    x.grad = has_grad ? make_output(r, rows) : NULL;
    return x;
}

static void set_up(problem *p, const recipe *r)
{
    yk_attention_args *args = &p->args.attention;
    lay_out_rows(p, r);
    draw_buckets(p, r->reach);
    p->q = make_operand(r, args->q_tokens, true);
    p->k = make_operand(r, args->q_tokens, true);
    p->v = make_operand(r, args->q_tokens, true);
    if (r->has_position_keys)
        p->position_keys = make_operand(r, p->args.bucket_count, !r->frozen_positions);
    if (r->has_position_queries)
        p->position_queries = make_operand(r, p->args.bucket_count, !r->frozen_positions);
    p->out = make_output(r, args->q_tokens);
    p->out_grad = make_operand(r, args->q_tokens, false).value;
    p->log_sums = make_array(r->heads, args->q_tokens, YK_F32, NAN, DENSE);
    args->out = p->out->matrix;
    args->q = p->q.value->matrix;
    args->k = p->k.value->matrix;
    args->v = p->v.value->matrix;
    args->log_sums = p->log_sums->matrix.data;
    args->heads = args->kv_heads = r->heads;
    args->head_dim = r->head_dim;
    args->scale = 2 / sqrtf((float)r->head_dim);
    args->dropout = some_dropout();
    p->args.position_keys = matrix_of(p->position_keys.value);
    p->args.position_queries = matrix_of(p->position_queries.value);
}

/* 0 if `b` is absent. */
static double dot(const problem *p, const array *a, int64_t a_row, const array *b, int64_t b_row)
{
    double sum = 0;
    for (int64_t col = p->col; b && col < p->col + p->args.attention.head_dim; col++)
        sum += AT(a, a_row, col) * AT(b, b_row, col);
    return sum;
}

typedef struct {
    double value, doubt;
} factor;

/* Does nothing if either array is absent. fp16 rounds a tiny factor by an absolute step. */
static void add_scaled(const problem *p, array *to, int64_t to_row, const array *from,
                       int64_t from_row, factor by)
{
    by.doubt += p->args.attention.q.dtype == YK_F16 ? 0x1p-23 : 1e-20;
    for (int64_t col = p->col; to && from && col < p->col + p->args.attention.head_dim; col++) {
        AT(to, to_row, col) += by.value * AT(from, from_row, col);
        SLACK(to, to_row, col) += by.doubt * fabs(AT(from, from_row, col));
    }
}

static void differentiate_dot(const problem *p, operand a, int64_t a_row, operand b, int64_t b_row,
                              factor grad)
{
    add_scaled(p, a.grad, a_row, b.value, b_row, grad);
    add_scaled(p, b.grad, b_row, a.value, a_row, grad);
}

static int64_t bucket_of(const problem *p, int32_t query, int32_t key)
{
    const int32_t reach = p->args.reach;
    return p->buckets[reach + YK_MAX(YK_MIN(key - query, reach), -reach)] - p->args.first_bucket;
}

static bool is_shown(yk_attention_row row, int32_t token)
{
    return token >= row.kv_start && token < row.kv_start + row.kv_count;
}

/* Fills in a query's softmax. Returns the most that rounding its terms can move a score by. */
static double weigh(problem *p, yk_attention_row row, int32_t head, int32_t query, double *weights)
{
    const yk_attention_args *args = &p->args.attention;
    double sum = 0, largest_terms = 0;
    for (int32_t i = 0; i < row.q_count; i++) {
        const int32_t key = row.q_start + i;
        const int64_t bucket = bucket_of(p, query, key);
        const double to_position = dot(p, p->q.value, query, p->position_keys.value, bucket);
        const double from_position = dot(p, p->k.value, key, p->position_queries.value, bucket);
        const double score =
            dot(p, p->q.value, query, p->k.value, key) + to_position + from_position;
        weights[i] = !is_shown(row, query) ? 1 : is_shown(row, key) ? exp(args->scale * score) : 0;
        sum += weights[i];
        largest_terms = fmax(largest_terms, fabs(to_position) + fabs(from_position));
    }
    for (int32_t i = 0; i < row.q_count; i++)
        weights[i] /= sum;
    const double doubt = largest_terms * args->scale * rounding_of(args->q.dtype);
    AT(p->log_sums, head, query) = log(sum);
    SLACK(p->log_sums, head, query) = 256 * ROUNDING + doubt;
    return doubt;
}

static void expect_query(problem *p, yk_attention_row row, int32_t head, int32_t query)
{
    const yk_attention_args *args = &p->args.attention;
    const double rounding = rounding_of(args->q.dtype);
    double weights[LONGEST], weight_grads[LONGEST];
    p->col = (int64_t)head * args->head_dim;
    const double error = 256 * ROUNDING + rounding + 2 * weigh(p, row, head, query, weights);

    /* A kernel may take the mean gradient from `out`, which was rounded: hence its doubt. */
    double mean_grad = 0, mean_doubt = 0;
    for (int32_t i = 0; i < row.q_count; i++) {
        const int32_t key = row.q_start + i;
        const double mask = dropout_factor(args->dropout, row.place, query - row.q_start, head, i);
        const factor kept = {weights[i] * mask, weights[i] * mask * error};
        add_scaled(p, p->out, query, p->v.value, key, kept);
        add_scaled(p, p->v.grad, key, p->out_grad, query, kept);
        weight_grads[i] = mask * dot(p, p->out_grad, query, p->v.value, key);
        mean_grad += weights[i] * weight_grads[i];
        mean_doubt += kept.doubt * sqrt(args->head_dim);
    }
    for (int32_t i = 0; i < row.q_count && is_shown(row, query); i++) {
        const int32_t key = row.q_start + i;
        factor grad = {.value = args->scale * weights[i] * (weight_grads[i] - mean_grad)};
        grad.doubt = (error + rounding) * fabs(grad.value) + args->scale * weights[i] * mean_doubt;
        differentiate_dot(p, p->q, query, p->k, key, grad);
        differentiate_dot(p, p->q, query, p->position_keys, bucket_of(p, query, key), grad);
        differentiate_dot(p, p->k, key, p->position_queries, bucket_of(p, query, key), grad);
    }
}

static void check_both_ways(const recipe *r)
{
    problem p = {0};
    set_up(&p, r);
    const size_t scratch_size = device->backend->disentangled_scratch_size(device, &p.args);
    p.args.attention.scratch = on_device(NULL, scratch_size);
    device->backend->disentangled(device, &p.args);
    p.args.attention.scratch = on_device(NULL, scratch_size);
    RUN(disentangled_backward, p.args, p.out_grad->matrix, p.q.grad->matrix, p.k.grad->matrix,
        p.v.grad->matrix, matrix_of(p.position_keys.grad), matrix_of(p.position_queries.grad));

    for (const yk_attention_row *row = p.rows; row < p.rows + p.args.attention.row_count; row++)
        for (int32_t head = 0; head < r->heads; head++)
            for (int32_t i = 0; i < row->q_count; i++)
                expect_query(&p, *row, head, row->q_start + i);
    expect(p.out);
    expect(p.log_sums);
    expect(p.q.grad);
    expect(p.k.grad);
    expect(p.v.grad);
    if (p.position_keys.grad)
        expect(p.position_keys.grad);
    if (p.position_queries.grad)
        expect(p.position_queries.grad);
}

/* Any dtype, layout and size of head, with either term or both or none, and with padding. */
CHECK(disentangled_attention_of_any_kind, 16)
{
    static const int32_t head_dims[] = {8, 16, 64, 5, 72, YK_MAX_DISENTANGLED_HEAD_DIM};
    recipe r = {0};
    r.dtype = some_dtype();
    r.shape = below(4) ? ALIGNED : ANY_LAYOUT;
    r.heads = 1 + (int32_t)below(2);
    r.head_dim = head_dims[below(YK_COUNT(head_dims))];
    r.reach = (int32_t)some_size(60, LONGEST);
    r.has_position_keys = below(4);
    r.has_position_queries = below(4);
    r.frozen_positions = !below(4);
    for (int64_t i = below(3); i >= 0; i--) {
        r.lengths[i].shown = (int32_t)some_size(r.head_dim > 64 ? 20 : 55, LONGEST - 40);
        r.lengths[i].before = below(3) ? 0 : (int32_t)below(20);
        r.lengths[i].after = below(3) ? 0 : (int32_t)below(20);
    }
    check_both_ways(&r);
}

/* DeBERTa's heads in each dtype. The rows are longer than the reach and than a GPU's block, the
 * padding hides a whole tile, and there are enough tokens for a CPU to sum in two groups. */
CHECK(disentangled_attention_as_deberta_uses_it, 3)
{
    static int turn;
    recipe r = {.dtype = (yk_dtype)(turn++ % 3),
                .shape = ALIGNED,
                .heads = 1,
                .head_dim = 64,
                .reach = 70,
                .has_position_keys = true,
                .has_position_queries = true,
                .lengths = {{0, 129, 0}, {0, 1, 0}, {35, 29, 2}, {0, 64, 0}}};
    if (device->can_store[r.dtype])
        check_both_ways(&r);
}

int check_disentangled_attention(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(disentangled_attention_of_any_kind),
                                       cmocka_unit_test(disentangled_attention_as_deberta_uses_it)};
    return cmocka_run_group_tests_name("disentangled attention", tests, NULL, NULL);
}

#include "autograd/disentangled.h"

#include <math.h>

int64_t yk_relative_table_rows(yk_relative_positions positions)
{
    return 2 * (int64_t)(positions.buckets ? positions.buckets : positions.reach);
}

/* The table's row for a key that lies `distance` tokens after its query. The logarithms are in
 * fp32, as they are in `transformers`. */
static int32_t table_row_at(yk_relative_positions positions, int32_t distance)
{
    const int32_t exact = positions.buckets / 2, rows = (int32_t)yk_relative_table_rows(positions);
    int32_t steps = abs(distance);
    if (positions.buckets && steps > exact) {
        const float share = logf((float)steps / (float)exact) /
                            logf((float)((double)(positions.reach - 1) / exact));
        steps = exact + (int32_t)ceilf(share * (float)(exact - 1));
    }
    return YK_MAX(YK_MIN(rows / 2 + (distance < 0 ? steps : -steps), rows - 1), 0);
}

/* The constant holds the row of each distance from -reach to reach, and then 0, 1, 2 and so on. */
static int64_t distance_words(yk_relative_positions positions)
{
    return 2 * (int64_t)positions.reach + 1;
}

int64_t yk_relative_index_size(yk_relative_positions positions)
{
    return distance_words(positions) + yk_relative_table_rows(positions) + 1;
}

void yk_relative_index(int32_t *words, yk_relative_positions positions)
{
    for (int32_t distance = -positions.reach; distance <= positions.reach; distance++)
        *words++ = table_row_at(positions, distance);
    for (int32_t number = 0; number <= yk_relative_table_rows(positions); number++)
        *words++ = number;
}

/* The distances within rows of up to some length, and the run of the table that they have. */
typedef struct {
    int32_t reach, first_row, row_count;
} table_run;

static table_run run_for(yk_relative_positions positions, int64_t longest)
{
    const int32_t reach = (int32_t)YK_MAX(YK_MIN(longest - 1, positions.reach), 1);
    const int32_t first = table_row_at(positions, reach);
    return (table_run){.reach = reach,
                       .first_row = first,
                       .row_count = table_row_at(positions, -reach) - first + 1};
}

yk_tensor *yk_relative_embeddings(yk_tape *t, const yk_param *table,
                                  yk_relative_positions positions, const yk_sequences *tokens)
{
    const table_run run = run_for(positions, tokens->longest.count);
    const int32_t *words = yk_master(t, positions.index).data;
    const int32_t *numbers = yk_tape_is_live(t) ? words + distance_words(positions) : words;
    const int32_t *rows = yk_tape_is_live(t) ? numbers + run.first_row : numbers;
    const yk_index index = {
        .size = {.count = run.row_count,
                 .capacity = run_for(positions, tokens->longest.capacity).row_count,
                 .places = rows,
                 .positions = rows},
        .values = rows,
        .group_values = rows,
        .group_starts = numbers,
        .members = numbers,
        .groups = run.row_count,
        .sole_value = -1};
    return yk_embedding(t, (yk_lookup[YK_MAX_LOOKUPS]){{.table = table, .index = &index}});
}

typedef struct {
    yk_tensor *qkv;
    yk_position_terms terms;
    yk_attention_args attention;
    const int32_t *buckets;
    table_run run;
    int64_t scratch_floats;
} disentangled_op;

/* Part 0 of a token is its queries, 1 its keys and 2 its values. */
static yk_matrix part_of(const disentangled_op *op, yk_matrix qkv, int64_t part)
{
    return yk_matrix_from(qkv, 0, part * op->attention.heads * op->attention.head_dim);
}

static yk_disentangled_args kernel_args(const disentangled_op *op)
{
    yk_disentangled_args args = {.attention = op->attention,
                                 .buckets = op->buckets,
                                 .reach = op->run.reach,
                                 .first_bucket = op->run.first_row,
                                 .bucket_count = op->run.row_count};
    if (op->terms.keys)
        args.position_keys = yk_matrix_from(op->terms.keys->value, 0, op->terms.first_key_col);
    if (op->terms.queries)
        args.position_queries = op->terms.queries->value;
    return args;
}

static bool terms_need_grads(yk_position_terms terms)
{
    return (terms.keys && terms.keys->needs_grad) || (terms.queries && terms.queries->needs_grad);
}

/* The kernel writes only some columns of a tensor that holds other projections too. */
static yk_matrix zeroed_like(yk_tape *t, const yk_tensor *x)
{
    if (!x)
        return (yk_matrix){0};
    const yk_matrix zeros = yk_tape_alloc(t, x->rows, x->cols, x->value.dtype);
    YK_RUN(t, zero, zeros.data, x->rows.count * x->cols * yk_dtype_size(zeros.dtype));
    return zeros;
}

static void disentangled_backward(yk_tape *t, yk_tensor *out, const void *memo)
{
    const disentangled_op *op = memo;
    const yk_position_terms terms =
        terms_need_grads(op->terms) ? op->terms : (yk_position_terms){0};
    const bool is_shared = terms.keys == terms.queries;
    yk_matrix qkv_grad = yk_tape_alloc(t, op->qkv->rows, op->qkv->cols, out->value.dtype);
    yk_matrix queries_grad = zeroed_like(t, terms.queries);
    yk_matrix keys_grad = is_shared ? queries_grad : zeroed_like(t, terms.keys);
    yk_disentangled_backward_args args = {.forward = kernel_args(op),
                                          .out_grad = out->grad,
                                          .q_grad = qkv_grad,
                                          .k_grad = part_of(op, qkv_grad, 1),
                                          .v_grad = part_of(op, qkv_grad, 2),
                                          .position_queries_grad = queries_grad};
    if (terms.keys)
        args.position_keys_grad = yk_matrix_from(keys_grad, 0, terms.first_key_col);
    const yk_matrix scratch = yk_tape_alloc(t, yk_exactly(1), op->scratch_floats, YK_F32);
    args.forward.attention.scratch = scratch.data;
    YK_RUN(t, disentangled_backward, &args);
    yk_tape_release(t, scratch);
    yk_tape_move_grad(t, op->qkv, &qkv_grad);
    if (terms.queries)
        yk_tape_move_grad(t, terms.queries, &queries_grad);
    if (terms.keys && !is_shared)
        yk_tape_move_grad(t, terms.keys, &keys_grad);
}

/* Gives the op the sizes of a micro-batch. */
static void set_sizes(disentangled_op *op, yk_relative_positions positions, int64_t rows,
                      int64_t tokens, int64_t longest)
{
    op->attention.row_count = (int32_t)rows;
    op->attention.q_tokens = (int32_t)tokens;
    op->attention.max_q_count = op->attention.max_kv_count = (int32_t)longest;
    op->run =
        op->terms.keys || op->terms.queries ? run_for(positions, longest) : (table_run){.reach = 1};
}

static void record_disentangled(yk_tape *t, disentangled_op op, yk_tensor *log_sums, yk_tensor *out,
                                double scores)
{
    yk_tape_record(out, op.qkv->needs_grad || terms_need_grads(op.terms), disentangled_backward,
                   op);
    yk_tensor *read[] = {op.qkv, op.terms.queries, op.terms.keys, log_sums, out};
    for (size_t i = 0; i < YK_COUNT(read); i++)
        if (read[i])
            yk_tape_save(out, read[i]);
    /* Attention's two matmuls and one for each term. The backward pass has twice as many. */
    const int matmuls = 2 + (op.terms.queries != NULL) + (op.terms.keys != NULL);
    t->flops +=
        2 * matmuls * (t->mode.grads && out->needs_grad ? 3 : 1) * scores * (double)out->cols;
}

yk_tensor *yk_disentangled_attention(yk_tape *t, yk_tensor *qkv, const yk_sequences *tokens,
                                     yk_attention_shape heads, yk_relative_positions positions,
                                     yk_position_terms terms)
{
    yk_device *device = t->params->device;
    yk_tensor *log_sums = yk_tape_tensor(t, qkv->rows, heads.heads, YK_F32);
    yk_tensor *out =
        yk_tape_tensor(t, qkv->rows, (int64_t)heads.heads * heads.head_dim, qkv->value.dtype);
    disentangled_op op = {.qkv = qkv,
                          .terms = terms,
                          .attention = {.out = out->value,
                                        .q = qkv->value,
                                        .log_sums = log_sums->value.data,
                                        .rows = tokens->rows,
                                        .heads = heads.heads,
                                        .kv_heads = heads.heads,
                                        .head_dim = heads.head_dim,
                                        .scale = heads.scale,
                                        .dropout = yk_tape_dropout(t, heads.dropout)}};
    op.attention.k = part_of(&op, qkv->value, 1);
    op.attention.v = part_of(&op, qkv->value, 2);

    set_sizes(&op, positions, tokens->row_count.capacity, qkv->rows.capacity,
              tokens->longest.capacity);
    const yk_disentangled_args largest = kernel_args(&op);
    op.scratch_floats = yk_ceil_div(
        (int64_t)device->backend->disentangled_scratch_size(device, &largest), sizeof(float));

    set_sizes(&op, positions, tokens->row_count.count, qkv->rows.count, tokens->longest.count);
    const int32_t *words = terms.keys || terms.queries ? yk_master(t, positions.index).data : NULL;
    if (words && yk_tape_is_live(t))
        op.buckets = words + (positions.reach - op.run.reach);
    yk_disentangled_args args = kernel_args(&op);
    const yk_matrix scratch = yk_tape_alloc(t, yk_exactly(1), op.scratch_floats, YK_F32);
    args.attention.scratch = scratch.data;
    YK_RUN(t, disentangled, &args);
    yk_tape_release(t, scratch);
    record_disentangled(t, op, log_sums, out, tokens->scores);
    return out;
}

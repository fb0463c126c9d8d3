/* Ops that pick rows by number. */
#include <math.h>

#include "autograd/gradients.h"
#include "autograd/ops.h"

static void gather(yk_tape *t, yk_tensor *out, yk_matrix table, const yk_index *index, bool add)
{
    YK_RUN(t, gather,
           &(yk_gather_args){.out = out->value,
                             .table = table,
                             .ids = index->values,
                             .rows = out->rows.count,
                             .cols = out->cols,
                             .accumulate = add});
}

static void scatter(yk_tape *t, const yk_tensor *out, yk_matrix table_grad, const yk_index *index)
{
    /* Token types are mostly all the same, and one long group would not spread over the device. */
    if (index->sole_value >= 0 && table_grad.dtype == YK_F32)
        YK_RUN(t, column_sum,
               &(yk_column_sum_args){.sums = yk_matrix_from(table_grad, index->sole_value, 0).data,
                                     .x = out->grad,
                                     .rows = out->rows.count,
                                     .cols = out->cols});
    else
        YK_RUN(t, scatter_add,
               &(yk_scatter_add_args){.table = table_grad,
                                      .x = out->grad,
                                      .group_ids = index->group_values,
                                      .group_starts = index->group_starts,
                                      .members = index->members,
                                      .groups = index->groups,
                                      .cols = out->cols});
}

/* In place, on x's value or gradient. */
static void scale(yk_tape *t, const yk_tensor *x, yk_matrix matrix, float factor)
{
    if (factor != 0 && factor != 1)
        YK_RUN(t, dropout_add,
               &(yk_dropout_add_args){.out = matrix,
                                      .x = matrix,
                                      .rows = x->rows.count,
                                      .cols = x->cols,
                                      .factor = factor});
}

static void add_noise(yk_tape *t, yk_tensor *x, yk_lookup lookup)
{
    const double strength = t->noise.strength * (lookup.scales_noise ? lookup.scale : 1);
    YK_RUN(t, add_noise,
           &(yk_add_noise_args){.x = x->value,
                                .rows = x->rows.count,
                                .cols = x->cols,
                                .key = t->noise.key,
                                .bound = (float)(strength / sqrt((double)x->cols)),
                                .places = x->rows.places,
                                .positions = x->rows.positions});
}

/* The lookups whose tables are trained. */
typedef struct {
    const yk_param *tables[YK_MAX_LOOKUPS];
    yk_index indices[YK_MAX_LOOKUPS];
    int count;
    float first_scale;
} embedding;

static void wake_rows(const yk_tape *t, const yk_param *table, const yk_index *index)
{
    for (int64_t i = 0; yk_tape_is_live(t) && t->mode.idle_blocks && i < index->size.count; i++)
        yk_wake_row(t->mode.idle_blocks, table, index->values[i]);
}

static void embedding_backward(yk_tape *t, yk_tensor *out, const void *memo)
{
    const embedding *op = memo;
    for (int i = op->count - 1; i >= 0; i--) {
        if (i == 0)
            scale(t, out, out->grad, op->first_scale);
        wake_rows(t, op->tables[i], &op->indices[i]);
        scatter(t, out, yk_grad(t, op->tables[i]), &op->indices[i]);
    }
}

yk_tensor *yk_embedding(yk_tape *t, const yk_lookup lookups[YK_MAX_LOOKUPS])
{
    yk_tensor *out = yk_tape_tensor(t, lookups[0].index->size, lookups[0].table->cols, YK_F32);
    embedding op = {.first_scale = yk_is_trained(lookups[0].table) ? lookups[0].scale : 1};
    for (int i = 0; i < YK_MAX_LOOKUPS && lookups[i].table; i++) {
        gather(t, out, yk_master(t, lookups[i].table), lookups[i].index, i > 0);
        if (i == 0)
            scale(t, out, out->value, lookups[0].scale);
        if (i == 0 && t->noise.strength > 0)
            add_noise(t, out, lookups[0]);
        if (yk_is_trained(lookups[i].table)) {
            op.tables[op.count] = lookups[i].table;
            op.indices[op.count] = *lookups[i].index;
            op.count++;
        }
    }
    yk_tape_record(out, op.count > 0, embedding_backward, op);
    return out;
}

yk_tensor *yk_further_embedding(yk_tape *t, yk_lookup lookup)
{
    const yk_noise noise = t->noise;
    t->noise = (yk_noise){0};
    yk_lookup lookups[YK_MAX_LOOKUPS] = {0};
    lookups[0] = lookup;
    yk_tensor *out = yk_embedding(t, lookups);
    t->noise = noise;
    return out;
}

typedef struct {
    yk_tensor *x;
    const yk_index *rows;
} selection;

static void select_backward(yk_tape *t, yk_tensor *out, const void *memo)
{
    const selection *op = memo;
    scatter(t, out, yk_tape_zeroed_grad_of(t, op->x), op->rows);
}

yk_tensor *yk_select(yk_tape *t, yk_tensor *x, const yk_index *rows)
{
    yk_tensor *out = yk_tape_tensor(t, rows->size, x->cols, x->value.dtype);
    gather(t, out, x->value, rows, false);
    selection op = {.x = x, .rows = rows};
    yk_tape_record(out, x->needs_grad, select_backward, op);
    return out;
}

yk_tensor *yk_narrow(yk_tape *t, yk_tensor *x)
{
    return t->needed_rows ? yk_select(t, x, t->needed_rows) : x;
}

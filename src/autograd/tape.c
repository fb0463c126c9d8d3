#include "autograd/tape.h"

#include "autograd/gradients.h"
#include "base/counter_random.h"

static void release(yk_tape *t, yk_matrix *matrix)
{
    yk_tape_give_back(t, *matrix);
    matrix->data = NULL;
}

void yk_tape_begin(yk_tape *t, yk_tape_mode pass)
{
    yk_arena_reset(&t->arena, t->arena.memory, t->arena.size);
    t->pass = pass;
    t->length = t->dropout_sites = 0;
    t->caches[YK_OWN_KEYS].used = t->caches[YK_ENCODER_KEYS].used = 0;
    t->waiting = NULL;
    t->status = YOKE_OK;
}

void yk_tape_flush(yk_tape *t)
{
    if (t->waiting && !t->waiting->is_added)
        YK_RUN(t, dropout_add, &t->waiting->args);
    t->waiting = NULL;
}

static bool is_awaited(const yk_tape *t, const yk_tensor *tensor)
{
    return t->waiting && (tensor == t->waiting->residual || tensor == t->waiting->branch);
}

void yk_tape_trim(yk_tape *t, size_t first, const yk_tensor *kept)
{
    for (size_t i = first; i < t->length; i++) {
        yk_tensor *tensor = t->tensors.items[i];
        if (tensor != kept && !tensor->pinned && !is_awaited(t, tensor) &&
            !(tensor->saved && t->pass.grads))
            release(t, &tensor->value);
    }
}

void yk_tape_unwind(yk_tape *t, size_t first, bool ends_in_loss)
{
    for (size_t last = t->length; t->length > first && !t->status; t->length--) {
        yk_tensor *tensor = t->tensors.items[t->length - 1];
        if (tensor->backward && (tensor->grad.data || (ends_in_loss && t->length == last)))
            tensor->backward(t, tensor, tensor->memo);
        release(t, &tensor->value);
        release(t, &tensor->grad);
    }
}

typedef struct {
    yk_segment segment;
    yk_tensor *x;
    uint64_t dropout_sites;
} recomputation;

static void recompute_backward(yk_tape *t, yk_tensor *out, const void *memo)
{
    const recomputation *op = memo;
    size_t first = t->length;
    double flops = t->flops;
    release(t, &out->value);
    t->dropout_sites = op->dropout_sites;
    yk_tensor *again = op->segment.run(t, op->segment.context, op->segment.index, op->x);
    t->flops = flops;
    t->waiting = NULL; /* nothing reads the result this time */
    yk_tape_trim(t, first, NULL);
    yk_tape_hand_grad(t, again, &out->grad);
    yk_tape_unwind(t, first, false);
}

yk_tensor *yk_tape_recomputed(yk_tape *t, yk_segment segment, yk_tensor *x)
{
    const recomputation op = {segment, x, t->dropout_sites};
    size_t first = t->length;
    yk_tape_flush(t);
    yk_tensor *result = segment.run(t, segment.context, segment.index, x);
    yk_tape_flush(t);
    if (t->status)
        return result;
    const yk_tensor kept = {.value = result->value,
                            .rows = result->rows,
                            .cols = result->cols,
                            .grad_dtype = result->grad_dtype};
    result->value.data = NULL;
    while (t->length > first)
        release(t, &t->tensors.items[--t->length]->value);
    yk_tensor *out = t->tensors.items[t->length++];
    *out = kept;
    x->saved = true;
    yk_tape_record(out, recompute_backward, op);
    return out;
}

int yk_tape_status(const yk_tape *t)
{
    return t->status ? t->status : yk_device_status(t->params->device);
}

void yk_tape_free(yk_tape *t)
{
    for (size_t i = 0; i < t->tensors.count; i++)
        free(t->tensors.items[i]);
    free(t->tensors.items);
    free(t->arena.taken.items);
}

yk_matrix yk_tape_take(yk_tape *t, yk_extent rows, int64_t cols, yk_dtype dtype)
{
    size_t row_size = (size_t)cols * yk_dtype_size(dtype);
    void *data = NULL;
    yk_tape_flush(t);
    if (!t->status)
        data = yk_arena_take(&t->arena, row_size * rows.capacity, row_size * rows.count);
    if (!data) {
        t->status = YOKE_ENOMEM;
        data = &t->spare;
    }
    return (yk_matrix){data, dtype, cols};
}

void yk_tape_give_back(yk_tape *t, yk_matrix matrix)
{
    if (!t->status)
        yk_arena_give_back(&t->arena, matrix.data);
}

static yk_tensor *next_tensor(yk_tape *t)
{
    if (t->length == t->tensors.count && !t->status) {
        yk_tensor *tensor = yk_alloc(1, sizeof *tensor);
        if (!tensor || yk_list_push(&t->tensors, tensor)) {
            free(tensor);
            t->status = YOKE_ENOMEM;
        }
    }
    return t->status ? &t->spare : t->tensors.items[t->length++];
}

yk_tensor *yk_tape_tensor(yk_tape *t, yk_extent rows, int64_t cols, yk_dtype dtype)
{
    yk_tensor *tensor = next_tensor(t);
    *tensor = (yk_tensor){.value = yk_tape_take(t, rows, cols, dtype),
                          .rows = rows,
                          .cols = cols,
                          .grad_dtype = dtype};
    return tensor;
}

yk_tensor *yk_tape_take_over(yk_tape *t, yk_tensor *x)
{
    yk_tape_flush(t);
    yk_tensor *tensor = next_tensor(t);
    *tensor = (yk_tensor){
        .value = x->value, .rows = x->rows, .cols = x->cols, .grad_dtype = x->grad_dtype};
    if (!t->status)
        x->value.data = NULL;
    return tensor;
}

yk_matrix yk_tape_grad_of(yk_tape *t, yk_tensor *x, bool *accumulate)
{
    *accumulate = x->grad.data != NULL;
    if (!*accumulate)
        x->grad = yk_tape_take(t, x->rows, x->cols, x->grad_dtype);
    return x->grad;
}

yk_matrix yk_tape_zeroed_grad_of(yk_tape *t, yk_tensor *x)
{
    bool accumulate;
    yk_matrix grad = yk_tape_grad_of(t, x, &accumulate);
    if (!accumulate)
        YK_RUN(t, zero, grad.data, x->rows.count * x->cols * yk_dtype_size(grad.dtype));
    return grad;
}

void yk_tape_hand_grad(yk_tape *t, yk_tensor *x, yk_matrix *grad)
{
    if (!x->grad.data && grad->dtype == x->grad_dtype) {
        x->grad = *grad;
        grad->data = NULL;
        return;
    }
    yk_dropout_add_args add = {
        .x = *grad, .residual = x->grad, .rows = x->rows.count, .cols = x->cols, .factor = 1};
    bool accumulate;
    add.out = yk_tape_grad_of(t, x, &accumulate);
    YK_RUN(t, dropout_add, &add);
    release(t, grad);
}

yk_dropout_add_args yk_tape_branch_grad(yk_tape *t, const yk_residual_sum *op)
{
    yk_dropout_add_args args = op->args;
    bool accumulate;
    args.x = op->sum->grad;
    args.residual = (yk_matrix){0};
    args.out = yk_tape_grad_of(t, op->branch, &accumulate);
    return args;
}

yk_dropout yk_tape_fixed_dropout(yk_tape *t, float rate)
{
    uint64_t key = yk_random_fold(t->pass.random_key, t->dropout_sites++);
    if (!t->pass.dropout)
        return (yk_dropout){0};
    return (yk_dropout){key, (uint32_t)(rate * 0x1p32), (float)(1 / (1 - (double)rate))};
}

yk_dropout yk_tape_dropout(yk_tape *t, float rate)
{
    if (rate < 0)
        return (yk_dropout){0};
    return yk_tape_fixed_dropout(t, t->pass.dropout_rate < 0 ? rate : (float)t->pass.dropout_rate);
}

yk_dropout_add_args yk_tape_dropout_args(yk_tape *t, const yk_tensor *out, yk_matrix x, float rate,
                                         float factor)
{
    return (yk_dropout_add_args){.out = out->value,
                                 .x = x,
                                 .rows = out->rows.count,
                                 .cols = out->cols,
                                 .factor = factor,
                                 .dropout = yk_tape_dropout(t, rate),
                                 .places = out->rows.places,
                                 .positions = out->rows.positions};
}

/* A measuring tape may run before there are buckets, and its pointers only have to be set. */
static yk_matrix within_bucket(const yk_tape *t, const yk_param *param, void *bucket_start,
                               yk_dtype dtype)
{
    if (!t->arena.memory)
        return (yk_matrix){(void *)&t->spare, dtype, param->cols};
    return yk_matrix_from((yk_matrix){bucket_start, dtype, param->cols}, 0,
                          param->offset - yk_bucket_of(t->params, param)->first);
}

static yk_matrix weights_of(const yk_tape *t, const yk_param *param, bool as_master)
{
    const yk_params *params = t->params;
    char *start = NULL;
    if (t->traces) {
        yk_param *noted = (yk_param *)param;
        noted->first_section = param->first_section < 0 ? t->section : param->first_section;
        noted->last_section = t->section;
        noted->in_blocks |= t->in_block;
        noted->read_as_master |= as_master;
        noted->read_as_working |= !as_master;
    } else if (t->arena.memory) {
        const yk_bucket *bucket = yk_bucket_of(params, param);
        start = params->memory + (as_master ? bucket->master_at : bucket->working_at);
    }
    return within_bucket(t, param, start,
                         as_master ? yk_master_dtype(params, param) : params->dtype);
}

yk_matrix yk_master(const yk_tape *t, const yk_param *param)
{
    return weights_of(t, param, true);
}

yk_matrix yk_working(const yk_tape *t, const yk_param *param)
{
    return weights_of(t, param, false);
}

static yk_matrix grad_of(const yk_tape *t, const yk_param *param)
{
    float *start = t->arena.memory ? t->pass.grads + yk_bucket_of(t->params, param)->grad_at : NULL;
    return within_bucket(t, param, start, YK_F32);
}

yk_matrix yk_grad(const yk_tape *t, const yk_param *param)
{
    if (yk_tape_is_live(t) && t->pass.stale_grads)
        yk_clear_if_stale(t->params, t->pass.grads, t->pass.stale_grads, param);
    return grad_of(t, param);
}

yk_matrix yk_whole_grad(const yk_tape *t, const yk_param *param, bool *accumulate)
{
    bool *stale = t->pass.stale_grads;
    *accumulate = !(yk_tape_is_live(t) && stale && stale[param->index]);
    if (!*accumulate)
        stale[param->index] = false;
    return grad_of(t, param);
}

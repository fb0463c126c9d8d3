#include "autograd/ops.h"

typedef struct {
    yk_tensor *q, *kv; /* the same tensor, in self-attention */
    yk_tensor *bias;   /* by distance, or NULL */
    yk_attention_args args;
    int64_t scratch_size;
} attention;

static int64_t kv_width(const yk_attention_args *args)
{
    return (int64_t)args->kv_heads * args->head_dim;
}

/* The keys and the values are the last columns of `kv`. */
static yk_matrix keys_in(const attention *op, yk_matrix kv)
{
    return yk_matrix_from(kv, 0, op->kv->cols - 2 * kv_width(&op->args));
}

static yk_matrix take_scratch(yk_tape *t, const attention *op)
{
    return yk_tape_take(t, yk_exactly(1), yk_ceil_div(op->scratch_size, sizeof(float)), YK_F32);
}

/* Adds the pass's keys and values to this op's columns of the cache, and attends to those. */
static void use_cache(yk_tape *t, attention *op, yk_kv_cache *cache, const int32_t *cache_rows)
{
    int64_t width = 2 * kv_width(&op->args), first_col = cache->used;
    cache->used += yk_round_up(width, 8);
    if (!yk_tape_is_live(t))
        return;
    yk_matrix own = yk_matrix_from(cache->matrix, 0, first_col);
    YK_RUN(t, copy, &(yk_copy_args){own, op->args.k, op->kv->rows.count, width, cache_rows});
    op->args.k = own;
}

static void attention_backward(yk_tape *t, yk_tensor *out, const void *memo)
{
    const attention *op = memo;
    bool is_cross = op->q != op->kv;
    yk_matrix q_grad = yk_tape_take(t, op->q->rows, op->q->cols, out->value.dtype);
    yk_matrix kv_grad =
        is_cross ? yk_tape_take(t, op->kv->rows, op->kv->cols, q_grad.dtype) : q_grad;
    yk_attention_backward_args args = {op->args, out->grad, q_grad, .k_grad = keys_in(op, kv_grad)};
    args.v_grad = yk_matrix_from(args.k_grad, 0, kv_width(&op->args));
    if (op->bias && op->bias->backward)
        args.bias_grad = yk_tape_zeroed_grad_of(t, op->bias).data;
    yk_matrix scratch = take_scratch(t, op);
    args.forward.scratch = scratch.data;
    YK_RUN(t, attention_backward, &args);
    yk_tape_give_back(t, scratch);
    yk_tape_hand_grad(t, op->q, &q_grad);
    if (is_cross)
        yk_tape_hand_grad(t, op->kv, &kv_grad);
}

static int64_t distance_count(int32_t reach)
{
    return 2 * (int64_t)reach + 1;
}

/* The words are each distance's bucket, then the groups that scatter_add takes: one for each
 * bucket.
 */
static yk_index distance_index(const int32_t *words, int32_t reach, int64_t bucket_count)
{
    const int32_t *members = words + distance_count(reach), *ids = members + distance_count(reach);
    return (yk_index){yk_exactly(distance_count(reach)),
                      words,
                      ids,
                      ids + bucket_count,
                      members,
                      bucket_count,
                      -1};
}

int64_t yk_distance_index_size(int32_t reach, int32_t bucket_count)
{
    return 2 * (distance_count(reach) + bucket_count) + 1;
}

void yk_distance_index(int32_t *words, int32_t reach, int32_t bucket_count)
{
    yk_index index = distance_index(words, reach, bucket_count);
    int32_t *starts = (int32_t *)index.group_starts, used = 0;
    for (int32_t bucket = 0; bucket < bucket_count; bucket++) {
        ((int32_t *)index.group_values)[bucket] = bucket;
        starts[bucket] = used;
        for (int32_t distance = 0; distance < index.size.count; distance++)
            if (words[distance] == bucket)
                ((int32_t *)index.members)[used++] = distance;
    }
    starts[bucket_count] = used;
}

static yk_tensor *bias_by_distance(yk_tape *t, yk_distance_bias bias)
{
    yk_index index = distance_index(yk_master(t, bias.buckets).data, bias.reach, bias.table->rows);
    yk_tensor *out = yk_embedding(t, (yk_lookup[YK_MAX_LOOKUPS]){{bias.table, &index}});
    out->saved = true;
    return out;
}

static yk_tensor *attend(yk_tape *t, attention op, const yk_sequences *queries,
                         const yk_sequences *keys, const yk_attention_row *rows,
                         yk_attention_shape heads)
{
    yk_device *device = t->params->device;
    op.bias = heads.bias.table ? bias_by_distance(t, heads.bias) : NULL;
    yk_tensor *log_sums = yk_tape_tensor(t, op.q->rows, heads.heads, YK_F32);
    yk_tensor *out =
        yk_tape_tensor(t, op.q->rows, (int64_t)heads.heads * heads.head_dim, op.q->value.dtype);
    op.args = (yk_attention_args){.out = out->value,
                                  .q = op.q->value,
                                  .log_sums = log_sums->value.data,
                                  .rows = rows,
                                  .row_count = (int32_t)queries->row_count.capacity,
                                  .q_tokens = (int32_t)op.q->rows.capacity,
                                  .max_q_count = (int32_t)queries->longest.capacity,
                                  .max_kv_count = (int32_t)keys->longest.capacity,
                                  .heads = heads.heads,
                                  .kv_heads = heads.kv_heads,
                                  .head_dim = heads.head_dim,
                                  .scale = heads.scale,
                                  .causal = heads.causal,
                                  .window = heads.window,
                                  .bias = op.bias ? op.bias->value.data : NULL,
                                  .bias_reach = heads.bias.reach,
                                  .dropout = yk_tape_dropout(t, heads.dropout)};
    op.scratch_size = (int64_t)device->backend->attention_scratch_size(device, &op.args);
    op.args.row_count = (int32_t)queries->row_count.count;
    op.args.q_tokens = (int32_t)op.q->rows.count;
    op.args.max_q_count = (int32_t)YK_MIN(queries->longest.count, op.q->rows.count);
    op.args.max_kv_count = (int32_t)keys->longest.count;

    op.args.k = keys_in(&op, op.kv->value);
    if (t->pass.uses_caches && heads.causal)
        use_cache(t, &op, &t->caches[YK_OWN_KEYS], queries->cache_rows);
    else if (t->pass.uses_caches && op.q != op.kv)
        use_cache(t, &op, &t->caches[YK_ENCODER_KEYS], NULL);
    op.args.v = yk_matrix_from(op.args.k, 0, kv_width(&op.args));

    yk_matrix scratch = take_scratch(t, &op);
    op.args.scratch = scratch.data;
    YK_RUN(t, attention, &op.args);
    yk_tape_give_back(t, scratch);
    op.q->saved = op.kv->saved = log_sums->saved = out->saved = true;
    yk_tape_record(out, attention_backward, op);
    return out;
}

/* Two products going forward, and four going backward. */
static void count_flops(yk_tape *t, double scores, yk_attention_shape heads)
{
    t->flops += (t->pass.grads ? 12 : 4) * scores * heads.heads * heads.head_dim;
}

yk_tensor *yk_attention(yk_tape *t, yk_tensor *qkv, const yk_sequences *tokens,
                        yk_attention_shape heads)
{
    count_flops(t, heads.causal ? tokens->scores / 2 : tokens->scores, heads);
    return attend(t, (attention){.q = qkv, .kv = qkv}, tokens, tokens, tokens->rows, heads);
}

yk_tensor *yk_cross_attention(yk_tape *t, yk_tensor *q, yk_tensor *kv, const yk_batch *batch,
                              yk_attention_shape heads)
{
    count_flops(t, batch->cross_scores, heads);
    return attend(t, (attention){.q = q, .kv = kv}, &batch->decoder, &batch->input,
                  batch->cross_rows, heads);
}

/* A decoder's usual sublayers: attention with rotary positions, and an MLP. */
#include "models/decoder/decoder.h"

static yk_affine declare_qkv(const yk_decoder *m, yk_catalog *c, const char *scope,
                             const yk_decoder_block *block)
{
    const yk_attention_shape *attention = &m->attention[block->layer_type];
    const int64_t q_width = (int64_t)attention->heads * attention->head_dim;
    const int64_t kv_width = (int64_t)attention->kv_heads * attention->head_dim;
    const float std = m->init_std;
    if (m->names.qkv)
        return YK_DECLARE_LINEAR(c, scope, m->width, m->qkv_bias,
                                 {m->names.qkv, q_width + 2 * kv_width, std});
    yk_layer_part parts[YK_MAX_PACKED] = {{m->names.query, q_width, std}};
    if (!block->borrows_keys)
        parts[1] = (yk_layer_part){m->names.key, kv_width, std};
    if (!block->borrows_keys && !block->keys_are_values)
        parts[2] = (yk_layer_part){m->names.value, kv_width, std};
    return yk_declare_packed(c, scope, m->width, m->qkv_bias, parts);
}

static void declare_attention(const yk_decoder *m, yk_catalog *c, const char *scope,
                              yk_decoder_block *block)
{
    const yk_attention_shape *attention = &m->attention[block->layer_type];
    const int64_t head_dim = attention->head_dim;
    yk_head_gains *gains = &block->head_gains;
    block->qkv = declare_qkv(m, c, scope, block);
    if (m->norms_heads)
        gains->query = yk_decoder_declare_norm(m, c, scope, m->names.query_norm, head_dim).weight;
    if (m->norms_heads && !block->borrows_keys)
        gains->key = yk_decoder_declare_norm(m, c, scope, m->names.key_norm, head_dim).weight;
    if (m->norms_values && !block->borrows_keys)
        gains->value = yk_declare_unit_gain(c, head_dim);
    block->attention_out = YK_DECLARE_LINEAR(c, scope, attention->heads * head_dim, m->out_bias,
                                             {m->names.attention_out, m->width, m->init_std});
}

yk_tensor *yk_decoder_attend(yk_tape *t, const yk_decoder *m, const yk_decoder_block *block,
                             yk_tensor *qkv, const yk_batch *batch)
{
    const yk_attention_shape attention = m->attention[block->layer_type];
    yk_attention_shape own_heads = attention;
    if (block->borrows_keys)
        own_heads.kv_heads = 0;
    if (m->norms_heads)
        qkv = yk_norm_heads(t, qkv, block->head_gains, m->eps, own_heads);
    if (block->has_rope)
        qkv = yk_rotate(t, qkv, m->rotations[block->layer_type], own_heads);
    if (block->borrows_keys)
        return yk_shared_attention(t, qkv, (int)block->layer_type, &batch->input, attention);
    yk_tensor *out = yk_attention(t, qkv, &batch->input, attention);
    if (block->lends_keys)
        yk_share_keys(t, (int)block->layer_type, qkv, attention);
    return out;
}

static yk_branch run_attention(yk_tape *t, const yk_decoder *m, const yk_decoder_block *block,
                               yk_tensor *x, const yk_batch *batch)
{
    yk_tensor *qkv = yk_linear(t, x, block->qkv);
    if (m->interleaves_qkv)
        qkv = yk_deinterleave(t, qkv, m->attention[block->layer_type].heads, 3);
    return (yk_branch){
        .x = yk_decoder_attend(t, m, block, qkv, batch), .out = block->attention_out, .factor = 1};
}

const yk_sublayer yk_decoder_attention = {.declare = declare_attention, .run = run_attention};

static void declare_mlp(const yk_decoder *m, yk_catalog *c, const char *scope,
                        yk_decoder_block *block)
{
    const int64_t inner = block->inner;
    const float std = m->init_std;
    if (m->mlp.gated && m->names.gate)
        block->up = YK_DECLARE_LINEAR(c, scope, m->width, m->mlp_bias, {m->names.gate, inner, std},
                                      {m->names.up, inner, std});
    else
        block->up = YK_DECLARE_LINEAR(c, scope, m->width, m->mlp_bias,
                                      {m->names.up, m->mlp.gated ? 2 * inner : inner, std});
    block->down = YK_DECLARE_LINEAR(c, scope, inner, m->mlp_bias, {m->names.down, m->width, std});
}

static yk_branch run_mlp(yk_tape *t, const yk_decoder *m, const yk_decoder_block *block,
                         yk_tensor *x, const yk_batch *batch)
{
    (void)batch;
    return yk_mlp_branch(t, x, block->up, block->down, m->mlp);
}

const yk_sublayer yk_decoder_mlp = {.declare = declare_mlp, .run = run_mlp};

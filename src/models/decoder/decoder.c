/* A decoder's weights and math, around its sublayers. */
#include "models/decoder/decoder.h"

const char *const yk_decoder_buffers[] = {".rotary_emb.inv_freq", ".attention.bias",
                                          ".attention.masked_bias", NULL};

yk_affine yk_decoder_declare_norm(const yk_decoder *m, yk_catalog *c, const char *scope,
                                  const char *name, int64_t width)
{
    switch (m->norm_kind) {
    case YK_LAYERNORM:
        return yk_declare_norm(c, scope, name, width);
    case YK_PLAIN_LAYERNORM:
        return (yk_affine){.weight = yk_declare_unit_gain(c, width)};
    case YK_RMSNORM_FROM_ONE:
        return (yk_affine){.weight = yk_declare_gain_from_one(c, scope, name, width)};
    default:
        return (yk_affine){.weight = yk_declare_gain(c, scope, name, width, 1)};
    }
}

/* Absent if `name` is NULL. */
static yk_affine declare_norm(const yk_decoder *m, yk_catalog *c, const char *scope,
                              const char *name)
{
    return name ? yk_decoder_declare_norm(m, c, scope, name, m->width) : (yk_affine){0};
}

static void declare_block(const yk_decoder *m, yk_catalog *c, int32_t i, yk_decoder_block *block)
{
    const yk_layer_type type = yk_decoder_layer_type(m, i);
    *block = (yk_decoder_block){
        .index = i,
        .layer_type = type,
        .mixer = type == YK_OWN_MIXER ? m->type->own_mixer : &yk_decoder_attention,
        .feed_forward = &yk_decoder_mlp,
        .inner = m->inner,
        .has_rope = m->has_rope,
    };
    if (m->type->adjust_block)
        m->type->adjust_block(m, block);

    char scope[64];
    snprintf(scope, sizeof scope, "%slayers.%d.", m->names.scope, i);
    block->mixer_norm = declare_norm(m, c, scope, m->names.mixer_norm);
    block->mixer->declare(m, c, scope, block);
    block->mixer_out_norm = declare_norm(m, c, scope, m->names.mixer_out_norm).weight;
    block->mlp_norm = declare_norm(m, c, scope, m->names.mlp_norm);
    block->feed_forward->declare(m, c, scope, block);
    block->mlp_out_norm = declare_norm(m, c, scope, m->names.mlp_out_norm).weight;
    if (m->type->declare_after_block)
        m->type->declare_after_block(m, c, scope, block);
}

static void declare_rotations(yk_decoder *m, yk_catalog *c)
{
    yk_rotation *full = &m->rotations[YK_FULL_ATTENTION];
    *full = yk_rope_declare(&m->ropes[YK_FULL_ATTENTION], c);
    const bool has_own = m->rope_sources[YK_SLIDING_ATTENTION].layer_type != NULL;
    m->rotations[YK_SLIDING_ATTENTION] =
        has_own ? yk_rope_declare(&m->ropes[YK_SLIDING_ATTENTION], c) : *full;
}

void yk_decoder_declare(void *model, yk_catalog *c)
{
    yk_decoder *m = model;
    if (m->has_rope)
        declare_rotations(m, c);
    m->tokens = yk_declare_vocabulary(c, m->names.scope, m->names.tokens, m->shape.vocab_size,
                                      m->head.width, m->init_std);
    if (m->type->declare_after_tokens)
        m->type->declare_after_tokens(m, c);
    for (int32_t i = 0; i < m->shape.blocks; i++)
        declare_block(m, c, i, &m->blocks[i]);
    m->final_norm = declare_norm(m, c, m->names.scope, m->names.final_norm);
    if (m->type->declare_after_final_norm)
        m->type->declare_after_final_norm(m, c);
    yk_declare_head(&m->head, c, m->tokens);
}

yk_tensor *yk_decoder_embed(yk_tape *t, const void *model, const yk_sequences *tokens)
{
    const yk_decoder *m = model;
    const yk_lookup lookups[YK_MAX_LOOKUPS] = {
        {.table = m->tokens, .index = &tokens->ids, .scale = m->token_scale}};
    yk_tensor *x = yk_scale(t, yk_embedding(t, lookups), m->stream_scale);
    if (m->type->after_tokens)
        x = m->type->after_tokens(t, m, x, tokens);
    return m->embedding_dropout < 0 ? x : yk_dropout_in_place(t, x, m->embedding_dropout);
}

static yk_tensor *normalize(yk_tape *t, const yk_decoder *m, yk_tensor *x, yk_affine norm)
{
    const bool is_rms = m->norm_kind == YK_RMSNORM || m->norm_kind == YK_RMSNORM_FROM_ONE;
    return is_rms ? yk_rmsnorm(t, x, norm.weight, m->eps) : yk_layernorm(t, x, norm, m->eps);
}

/* A sublayer's input. */
static yk_tensor *enter(yk_tape *t, const yk_decoder *m, yk_tensor *x, yk_affine norm)
{
    return m->form == YK_POST_NORM ? x : normalize(t, m, x, norm);
}

/* The residual stream after a sublayer. */
static yk_tensor *leave(yk_tape *t, const yk_decoder *m, yk_tensor *x, yk_branch branch,
                        yk_affine norm, const yk_param *branch_norm)
{
    if (branch_norm)
        branch = yk_branch_norm(t, branch, branch_norm, m->eps);
    branch.factor *= m->residual_scale;
    x = yk_branch_add(t, x, branch, m->residual_dropout);
    return m->form == YK_POST_NORM ? yk_layernorm_fp32(t, x, norm, m->eps) : x;
}

yk_tensor *yk_decoder_run_block(yk_tape *t, const void *model, int i, yk_tensor *x,
                                const yk_batch *batch)
{
    const yk_decoder *m = model;
    const yk_decoder_block *block = &m->blocks[i];
    yk_branch branch = block->mixer->run(t, m, block, enter(t, m, x, block->mixer_norm), batch);
    branch.x = yk_narrow(t, branch.x);
    yk_tensor *before = yk_narrow(t, x);
    x = leave(t, m, before, branch, block->mixer_norm, block->mixer_out_norm);

    yk_tensor *h = enter(t, m, m->form == YK_PARALLEL ? before : x, block->mlp_norm);
    branch = block->feed_forward->run(t, m, block, h, batch);
    if (m->type->after_feed_forward)
        branch = m->type->after_feed_forward(t, m, block, x, branch);
    x = leave(t, m, x, branch, block->mlp_norm, block->mlp_out_norm);
    return m->type->after_block ? m->type->after_block(t, m, block, x) : x;
}

yk_tensor *yk_decoder_final_norm(yk_tape *t, const void *model, yk_tensor *x)
{
    const yk_decoder *m = model;
    if (m->final_norm.weight)
        x = normalize(t, m, x, m->final_norm);
    return m->type->after_final_norm ? m->type->after_final_norm(t, m, x) : x;
}

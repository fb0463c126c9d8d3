/* BERT and its kin: learned positions, and blocks that normalise after each residual sum. */
#include <math.h>

#include "hub/names.h"
#include "models/heads.h"

/* DistilBERT has other names for the same settings and layers. */
typedef struct {
    const char *width, *inner, *blocks, *heads, *activation, *dropout, *attention_dropout;
    const char *scope, *query, *key, *value, *attention_out, *attention_norm, *up, *down, *mlp_norm;
} bert_names;

static const bert_names usual_names = {"hidden_size",
                                       "intermediate_size",
                                       "num_hidden_layers",
                                       "num_attention_heads",
                                       "hidden_act",
                                       "hidden_dropout_prob",
                                       "attention_probs_dropout_prob",
                                       "encoder.layer",
                                       "attention.self.query",
                                       "attention.self.key",
                                       "attention.self.value",
                                       "attention.output.dense",
                                       "attention.output.LayerNorm",
                                       "intermediate.dense",
                                       "output.dense",
                                       "output.LayerNorm"};

static const bert_names distilled_names = {"dim",
                                           "hidden_dim",
                                           "n_layers",
                                           "n_heads",
                                           "activation",
                                           "dropout",
                                           "attention_dropout",
                                           "transformer.layer",
                                           "attention.q_lin",
                                           "attention.k_lin",
                                           "attention.v_lin",
                                           "attention.out_lin",
                                           "sa_layer_norm",
                                           "ffn.lin1",
                                           "ffn.lin2",
                                           "output_layer_norm"};

/* The layers of the heads. */
typedef struct {
    const char *transform, *transform_norm, *output, *tied_bias, *own_bias;
    const char *pooler, *classifier;
} bert_head_names;

typedef enum { BERT, DISTILBERT, ROBERTA } bert_kind;

static const bert_head_names head_names[] = {
    [BERT] = {"cls.predictions.transform.dense", "cls.predictions.transform.LayerNorm",
              "cls.predictions.decoder.weight", "cls.predictions.bias",
              "cls.predictions.decoder.bias", "bert.pooler.dense", "classifier"},
    [DISTILBERT] = {"vocab_transform", "vocab_layer_norm", "vocab_projector.weight",
                    "vocab_projector.bias", NULL, "pre_classifier", "classifier"},
    [ROBERTA] = {"lm_head.dense", "lm_head.layer_norm", "lm_head.decoder.weight", "lm_head.bias",
                 "lm_head.decoder.bias", "classifier.dense", "classifier.out_proj"},
};

typedef struct {
    bert_kind kind;
    int32_t vocab_size;
} bert_variant;

typedef struct {
    yk_affine qkv, attention_out, attention_norm, up, down, mlp_norm;
} bert_block_weights;

typedef struct {
    yk_model_shape shape;
    bert_kind variant;
    const bert_names *names;
    int32_t width, inner, position_count;
    yk_attention_shape heads;
    yk_activation activation;
    float eps, init_std, dropout, attention_out_dropout;
    bool tied, has_sines;

    const yk_param *tokens, *positions, *types;
    yk_affine embedding_norm;
    yk_head kind;
    yk_head_layers head;
    bert_block_weights blocks[];
} bert;

static void configure_head(bert *m, yk_settings *s)
{
    m->kind = s->head;
    m->head = yk_bare_head();
    m->head.eps = m->eps;
    if (m->kind == YK_MASKED_TOKENS) {
        m->head.activation = m->variant == ROBERTA ? YK_GELU_ERF : m->activation;
        return;
    }
    m->head.activation = m->variant == DISTILBERT ? YK_RELU : YK_TANH;
    m->head.last_dropout =
        m->variant != DISTILBERT   ? yk_setting_dropout(s, "classifier_dropout", m->dropout)
        : m->kind == YK_ROW_LABELS ? yk_setting_dropout(s, "seq_classif_dropout", 0.2)
                                   : m->dropout;
    if (m->variant == ROBERTA && m->kind == YK_ROW_LABELS)
        m->head.first_dropout = m->head.last_dropout;
}

static void configure_positions(bert *m, yk_settings *s)
{
    const char *type = yk_setting_text(s, "position_embedding_type", "absolute");
    if (strcmp(type, "absolute") != 0)
        yk_settings_fail(s, YOKE_EUNSUPPORTED,
                         "the position_embedding_type \"%s\" is not supported; yoke has absolute",
                         yk_printable(type).text);
    m->has_sines = yk_setting_flag(s, "sinusoidal_pos_embds", false);
    m->shape.max_length = m->position_count = yk_setting_size(s, "max_position_embeddings", 512);
    if (!(m->shape.positions_follow_pad = m->variant == ROBERTA))
        return;
    m->shape.max_length -= m->shape.pad_id + 1;
    if (m->shape.pad_id < 0 || m->shape.max_length < 1)
        yk_settings_fail(s, YOKE_EINVALID,
                         "positions start after \"pad_token_id\", so it must be set, and below "
                         "max_position_embeddings");
}

static yk_model_shape bert_configure(void *model, yk_settings *s)
{
    bert *m = model;
    const bert_variant *v = s->variant;
    bool is_distilled = v->kind == DISTILBERT;
    const bert_names *key = m->names = is_distilled ? &distilled_names : &usual_names;
    m->variant = v->kind;
    m->shape = (yk_model_shape){
        .vocab_size = yk_setting_size(s, "vocab_size", v->vocab_size),
        .blocks = yk_setting_size(s, yk_setting_key(s, key->blocks, usual_names.blocks),
                                  is_distilled ? 6 : 12),
        .type_count = is_distilled ? 0 : yk_setting_size(s, "type_vocab_size", 2),
        .pad_id = yk_setting_id(s, "pad_token_id", v->kind == ROBERTA),
        .pad_is_fixed = true,
    };
    m->width = yk_setting_size(s, yk_setting_key(s, key->width, usual_names.width), 768);
    m->inner = yk_setting_size(s, key->inner, 3072);
    m->activation = yk_setting_activation(s, key->activation, "gelu");
    m->eps = is_distilled ? 1e-12f : yk_setting_number(s, "layer_norm_eps", 1e-12, 1);
    m->init_std = yk_setting_number(s, "initializer_range", 0.02, 100);
    m->dropout = yk_setting_dropout(s, key->dropout, 0.1);
    m->attention_out_dropout = is_distilled ? YK_NO_DROPOUT : m->dropout;
    m->tied = yk_setting_flag(s, "tie_word_embeddings", true);

    int32_t heads = yk_setting_size(s, yk_setting_key(s, key->heads, usual_names.heads), 12);
    int32_t head_dim = yk_setting_head_dim(s, NULL, m->width, heads);
    m->heads = (yk_attention_shape){heads, heads, head_dim, 1 / sqrtf((float)head_dim),
                                    .dropout = yk_setting_dropout(s, key->attention_dropout, 0.1)};
    yk_setting_refuse(s, "is_decoder");
    yk_setting_refuse(s, "add_cross_attention");
    configure_positions(m, s);
    configure_head(m, s);
    return m->shape;
}

static void declare_head(bert *m, yk_catalog *c)
{
    const bert_head_names *name = &head_names[m->variant];
    float usual = m->init_std;
    if (m->kind != YK_TOKEN_LABELS)
        m->head.dense = YK_DECLARE_LINEAR(
            c, "", m->width, true,
            {m->kind == YK_ROW_LABELS ? name->pooler : name->transform, m->width, usual});
    if (m->kind != YK_MASKED_TOKENS) {
        m->head.output = yk_declare_labels(
            c, m->kind == YK_ROW_LABELS ? name->classifier : "classifier", m->width, true, usual);
        return;
    }
    m->head.norm = yk_declare_norm(c, "", name->transform_norm, m->width);
    m->head.output.weight = yk_declare_output(c, name->output, m->tokens, m->tied, usual);
    m->head.output.bias = yk_declare_output_bias(c, name->tied_bias, m->shape.vocab_size);
    if (name->own_bias)
        yk_catalog_also_called(c, name->own_bias);
    /* Without the tie, `transformers` keeps the first bias and uses a second. */
    if (name->own_bias && !c->tied_name) {
        m->head.output.bias = yk_declare_output_bias(c, name->own_bias, m->shape.vocab_size);
        yk_catalog_also_called(c, name->tied_bias);
    }
}

static void declare_block(const bert *m, yk_catalog *c, const char *scope, bert_block_weights *w)
{
    const bert_names *name = m->names;
    int64_t width = m->width;
    float usual = m->init_std;
    w->qkv = YK_DECLARE_LINEAR(c, scope, width, true, {name->query, width, usual},
                               {name->key, width, usual}, {name->value, width, usual});
    w->attention_out =
        YK_DECLARE_LINEAR(c, scope, width, true, {name->attention_out, width, usual});
    w->attention_norm = yk_declare_norm(c, scope, name->attention_norm, width);
    w->up = YK_DECLARE_LINEAR(c, scope, width, true, {name->up, m->inner, usual});
    w->down = YK_DECLARE_LINEAR(c, scope, m->inner, true, {name->down, width, usual});
    w->mlp_norm = yk_declare_norm(c, scope, name->mlp_norm, width);
}

static void bert_declare(void *model, yk_catalog *c)
{
    bert *m = model;
    float usual = m->init_std;
    char scope[64];
    if (m->has_sines && !c->files)
        c->status = yk_fail(
            YOKE_EUNSUPPORTED,
            "random weights with \"sinusoidal_pos_embds\" are not supported; set it to false");
    snprintf(scope, sizeof scope, "%sembeddings.", c->base_prefix);
    m->tokens =
        yk_declare_vocabulary(c, scope, "word_embeddings", m->shape.vocab_size, m->width, usual);
    m->positions =
        yk_declare_table(c, scope, "position_embeddings", m->position_count, m->width, usual);
    if (m->shape.type_count)
        m->types = yk_declare_table(c, scope, "token_type_embeddings", m->shape.type_count,
                                    m->width, usual);
    m->embedding_norm = yk_declare_norm(c, scope, "LayerNorm", m->width);
    for (int i = 0; i < m->shape.blocks; i++) {
        snprintf(scope, sizeof scope, "%s%s.%d.", c->base_prefix, m->names->scope, i);
        declare_block(m, c, scope, &m->blocks[i]);
    }
    declare_head(m, c);
}

static yk_tensor *bert_embed(yk_tape *t, const void *model, const yk_sequences *tokens)
{
    const bert *m = model;
    yk_lookup lookups[YK_MAX_LOOKUPS] = {
        {m->tokens, &tokens->ids}, {m->positions, &tokens->positions}, {m->types, &tokens->types}};
    yk_tensor *x = yk_layernorm_fp32(t, yk_embedding(t, lookups), m->embedding_norm, m->eps);
    return yk_dropout_in_place(t, x, m->dropout);
}

static yk_tensor *bert_block(yk_tape *t, const void *model, int i, yk_tensor *x,
                             const yk_batch *batch)
{
    const bert *m = model;
    const bert_block_weights *w = &m->blocks[i];
    yk_tensor *h = yk_attention(t, yk_linear(t, x, w->qkv), &batch->input, m->heads);
    /* After the last attention only the targets matter, and they are few. */
    if (i + 1 == m->shape.blocks) {
        h = yk_select(t, h, &batch->targets.tokens);
        x = yk_select(t, x, &batch->targets.tokens);
    }
    x = yk_linear_add(t, x, h, w->attention_out, m->attention_out_dropout);
    x = yk_layernorm_fp32(t, x, w->attention_norm, m->eps);

    h = yk_activate(t, yk_linear(t, x, w->up), m->activation);
    x = yk_linear_add(t, x, h, w->down, m->dropout);
    return yk_layernorm_fp32(t, x, w->mlp_norm, m->eps);
}

static yk_tensor *bert_head(yk_tape *t, const void *model, yk_tensor *x, const yk_batch *batch)
{
    return yk_run_head(t, &((const bert *)model)->head, x, batch);
}

static const char *const buffers[] = {"embeddings.position_ids", "embeddings.token_type_ids",
                                      ".decoder.bias", NULL};

#define FAMILY(type, name, prefix, targets, ...)                                    \
    {                                                                               \
        .model_type = (type),                                                       \
        .classes = {[YK_MASKED_TOKENS] = name "ForMaskedLM", YK_CLASSIFIERS(name)}, \
        .base_prefix = (prefix),                                                    \
        .not_used = buffers,                                                        \
        .lora_targets = (targets),                                                  \
        .variant = &(const bert_variant){__VA_ARGS__},                              \
        .size = sizeof(bert),                                                       \
        .block_size = sizeof(bert_block_weights),                                   \
        .configure = bert_configure,                                                \
        .declare = bert_declare,                                                    \
        .embed = bert_embed,                                                        \
        .block = bert_block,                                                        \
        .head = bert_head,                                                          \
    }

const yk_family yk_bert = FAMILY("bert", "Bert", "bert.", "query,value", BERT, 30522);
const yk_family yk_distilbert =
    FAMILY("distilbert", "DistilBert", "distilbert.", "q_lin,v_lin", DISTILBERT, 30522);
const yk_family yk_roberta =
    FAMILY("roberta", "Roberta", "roberta.", "query,value", ROBERTA, 50265);
const yk_family yk_xlm_roberta =
    FAMILY("xlm-roberta", "XLMRoberta", "roberta.", "query,value", ROBERTA, 30522);

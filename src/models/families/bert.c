/* BERT and its kin: learned positions, and blocks that normalise after each residual sum. */
#include <math.h>

#include "base/printable.h"
#include "models/heads.h"

/* DistilBERT has other names for the same settings and layers. */
typedef struct {
    const char *width, *inner, *blocks, *heads, *activation, *dropout, *attention_dropout;
    const char *scope, *query, *key, *value, *attention_out, *attention_norm, *up, *down, *mlp_norm;
} bert_names;

static const bert_names usual_names = {
    .width = "hidden_size",
    .inner = "intermediate_size",
    .blocks = "num_hidden_layers",
    .heads = "num_attention_heads",
    .activation = "hidden_act",
    .dropout = "hidden_dropout_prob",
    .attention_dropout = "attention_probs_dropout_prob",
    .scope = "encoder.layer",
    .query = "attention.self.query",
    .key = "attention.self.key",
    .value = "attention.self.value",
    .attention_out = "attention.output.dense",
    .attention_norm = "attention.output.LayerNorm",
    .up = "intermediate.dense",
    .down = "output.dense",
    .mlp_norm = "output.LayerNorm",
};

static const bert_names distilled_names = {
    .width = "dim",
    .inner = "hidden_dim",
    .blocks = "n_layers",
    .heads = "n_heads",
    .activation = "activation",
    .dropout = "dropout",
    .attention_dropout = "attention_dropout",
    .scope = "transformer.layer",
    .query = "attention.q_lin",
    .key = "attention.k_lin",
    .value = "attention.v_lin",
    .attention_out = "attention.out_lin",
    .attention_norm = "sa_layer_norm",
    .up = "ffn.lin1",
    .down = "ffn.lin2",
    .mlp_norm = "output_layer_norm",
};

/* The layers of the heads. */
typedef struct {
    const char *transform, *transform_norm, *output, *tied_bias, *untied_bias;
    const char *pooler, *classifier;
} bert_head_names;

typedef enum { BERT, DISTILBERT, ROBERTA } bert_kind;

static const bert_head_names head_names[] = {
    [BERT] =
        {
            .transform = "cls.predictions.transform.dense",
            .transform_norm = "cls.predictions.transform.LayerNorm",
            .output = "cls.predictions.decoder.weight",
            .tied_bias = "cls.predictions.bias",
            .untied_bias = "cls.predictions.decoder.bias",
            .pooler = "bert.pooler.dense",
            .classifier = "classifier",
        },
    [DISTILBERT] =
        {
            .transform = "vocab_transform",
            .transform_norm = "vocab_layer_norm",
            .output = "vocab_projector.weight",
            .tied_bias = "vocab_projector.bias",
            .pooler = "pre_classifier",
            .classifier = "classifier",
        },
    [ROBERTA] =
        {
            .transform = "lm_head.dense",
            .transform_norm = "lm_head.layer_norm",
            .output = "lm_head.decoder.weight",
            .tied_bias = "lm_head.bias",
            .untied_bias = "lm_head.decoder.bias",
            .pooler = "classifier.dense",
            .classifier = "classifier.out_proj",
        },
};

typedef struct {
    bert_kind kind;
    int32_t vocab_size;
} bert_variant;

typedef struct {
    yk_affine qkv, attention_out, attention_norm, up, down, mlp_norm;
} bert_block_weights;

typedef struct {
    yk_head_layers head;
    yk_model_shape shape;
    bert_kind variant;
    const bert_names *names;
    int32_t width, inner, position_count;
    yk_attention_shape attention;
    yk_activation activation;
    float eps, init_std, dropout, attention_out_dropout;
    bool has_sines;

    const yk_param *tokens, *positions, *types;
    yk_affine embedding_norm;
    bert_block_weights blocks[];
} bert;

static void configure_head(bert *m, yk_settings *s)
{
    const bert_head_names *name = &head_names[m->variant];
    yk_head_layers *head = &m->head;
    *head = yk_plain_head(s, m->width, m->init_std, true);
    if (s->head == YK_MASKED_LM_HEAD) {
        head->dense_name = name->transform;
        head->activation = m->variant == ROBERTA ? YK_GELU_ERF : m->activation;
        head->norm_name = name->transform_norm;
        head->eps = m->eps;
        head->output_name = name->output;
        head->output_bias_name = name->tied_bias;
        head->untied_bias_name = name->untied_bias;
        return;
    }
    head->last_dropout =
        m->variant != DISTILBERT ? yk_setting_dropout(s, "classifier_dropout", m->dropout)
        : s->head == YK_SEQUENCE_CLASS_HEAD ? yk_setting_dropout(s, "seq_classif_dropout", 0.2)
                                            : m->dropout;
    if (s->head == YK_SEQUENCE_CLASS_HEAD) {
        head->first_dropout = m->variant == ROBERTA ? head->last_dropout : YK_NO_DROPOUT;
        head->dense_name = name->pooler;
        head->activation = m->variant == DISTILBERT ? YK_RELU : YK_TANH;
        head->classifier_name = name->classifier;
    }
}

static void configure_positions(bert *m, yk_settings *s)
{
    const char *type = yk_setting_text(s, "position_embedding_type", "absolute");
    if (strcmp(type, "absolute") != 0)
        yk_settings_fail(s, YOKE_EUNSUPPORTED,
                         "the position_embedding_type \"%s\" is not supported; yoke has absolute",
                         yk_printable(type).text);
    m->has_sines = yk_setting_flag(s, "sinusoidal_pos_embds", false);
    m->position_count = yk_setting_size(s, "max_position_embeddings", 512);
    m->shape.max_length = m->position_count;
    m->shape.positions_follow_pad = m->variant == ROBERTA;
    if (!m->shape.positions_follow_pad)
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
    const bert_names *key = is_distilled ? &distilled_names : &usual_names;
    m->names = key;
    m->variant = v->kind;
    m->shape = (yk_model_shape){
        .vocab_size = yk_setting_size(s, "vocab_size", v->vocab_size),
        .blocks = yk_setting_size(s, key->blocks, is_distilled ? 6 : 12),
        .type_count = is_distilled ? 0 : yk_setting_size(s, "type_vocab_size", 2),
        .pad_id = yk_setting_id(s, "pad_token_id", v->kind == ROBERTA),
        .pad_is_fixed = true,
    };
    m->width = yk_setting_size(s, key->width, 768);
    m->inner = yk_setting_size(s, key->inner, 3072);
    m->activation = yk_setting_activation(s, key->activation, "gelu");
    m->eps = is_distilled ? 1e-12f : yk_setting_number(s, "layer_norm_eps", 1e-12, 1);
    m->init_std = yk_setting_number(s, "initializer_range", 0.02, 100);
    m->dropout = yk_setting_dropout(s, key->dropout, 0.1);
    m->attention_out_dropout = is_distilled ? YK_NO_DROPOUT : m->dropout;

    int32_t heads = yk_setting_size(s, key->heads, 12);
    int32_t head_dim = yk_setting_head_dim(s, NULL, m->width, heads);
    m->attention =
        (yk_attention_shape){.heads = heads,
                             .kv_heads = heads,
                             .head_dim = head_dim,
                             .scale = 1 / sqrtf((float)head_dim),
                             .dropout = yk_setting_dropout(s, key->attention_dropout, 0.1)};
    yk_setting_refuse(s, "is_decoder");
    yk_setting_refuse(s, "add_cross_attention");
    configure_positions(m, s);
    configure_head(m, s);
    return m->shape;
}

static void declare_block(const bert *m, yk_catalog *c, const char *scope, bert_block_weights *w)
{
    const bert_names *name = m->names;
    int64_t width = m->width;
    float std = m->init_std;
    w->qkv = YK_DECLARE_LINEAR(c, scope, width, true, {name->query, width, std},
                               {name->key, width, std}, {name->value, width, std});
    w->attention_out = YK_DECLARE_LINEAR(c, scope, width, true, {name->attention_out, width, std});
    w->attention_norm = yk_declare_norm(c, scope, name->attention_norm, width);
    w->up = YK_DECLARE_LINEAR(c, scope, width, true, {name->up, m->inner, std});
    w->down = YK_DECLARE_LINEAR(c, scope, m->inner, true, {name->down, width, std});
    w->mlp_norm = yk_declare_norm(c, scope, name->mlp_norm, width);
}

static void bert_declare(void *model, yk_catalog *c)
{
    bert *m = model;
    float std = m->init_std;
    char scope[64];
    if (m->has_sines && !c->files)
        c->status = yk_fail(
            YOKE_EUNSUPPORTED,
            "random weights with \"sinusoidal_pos_embds\" are not supported; set it to false");
    snprintf(scope, sizeof scope, "%sembeddings.", c->base_prefix);
    m->tokens =
        yk_declare_vocabulary(c, scope, "word_embeddings", m->shape.vocab_size, m->width, std);
    m->positions =
        yk_declare_table(c, scope, "position_embeddings", m->position_count, m->width, std);
    if (m->shape.type_count)
        m->types =
            yk_declare_table(c, scope, "token_type_embeddings", m->shape.type_count, m->width, std);
    m->embedding_norm = yk_declare_norm(c, scope, "LayerNorm", m->width);
    for (int i = 0; i < m->shape.blocks; i++) {
        snprintf(scope, sizeof scope, "%s%s.%d.", c->base_prefix, m->names->scope, i);
        declare_block(m, c, scope, &m->blocks[i]);
    }
    yk_declare_head(&m->head, c, m->tokens);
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
    yk_tensor *h = yk_attention(t, yk_linear(t, x, w->qkv), &batch->input, m->attention);
    x = yk_attention_out_add(t, x, h, w->attention_out, m->attention_out_dropout);
    x = yk_layernorm_fp32(t, x, w->attention_norm, m->eps);

    h = yk_activate(t, yk_linear(t, x, w->up), m->activation);
    x = yk_linear_add(t, x, h, w->down, m->dropout);
    return yk_layernorm_fp32(t, x, w->mlp_norm, m->eps);
}

static const yk_key_alias distilled_aliases[] = {
    {"hidden_size", "dim"},
    {"num_attention_heads", "n_heads"},
    {"num_hidden_layers", "n_layers"},
    {0},
};

static const char *const buffers[] = {"embeddings.position_ids", "embeddings.token_type_ids",
                                      ".decoder.bias", NULL};

#define FAMILY(type, name, prefix, targets, key_aliases, ...)                        \
    {                                                                                \
        .model_type = (type),                                                        \
        .config_class = name "Config",                                               \
        .classes = {[YK_MASKED_LM_HEAD] = name "ForMaskedLM", YK_CLASSIFIERS(name)}, \
        .aliases = (key_aliases),                                                    \
        .base_prefix = (prefix),                                                     \
        .not_used = buffers,                                                         \
        .lora_targets = (targets),                                                   \
        .variant = &(const bert_variant){__VA_ARGS__},                               \
        .size = sizeof(bert),                                                        \
        .block_size = sizeof(bert_block_weights),                                    \
        .configure = bert_configure,                                                 \
        .declare = bert_declare,                                                     \
        .embed = bert_embed,                                                         \
        .block = bert_block,                                                         \
    }

const yk_family yk_bert =
    FAMILY("bert", "Bert", "bert.", "query,value", NULL, .kind = BERT, .vocab_size = 30522);
const yk_family yk_distilbert = FAMILY("distilbert", "DistilBert", "distilbert.", "q_lin,v_lin",
                                       distilled_aliases, .kind = DISTILBERT, .vocab_size = 30522);
const yk_family yk_roberta = FAMILY("roberta", "Roberta", "roberta.", "query,value", NULL,
                                    .kind = ROBERTA, .vocab_size = 50265);
const yk_family yk_xlm_roberta = FAMILY("xlm-roberta", "XLMRoberta", "roberta.", "query,value",
                                        NULL, .kind = ROBERTA, .vocab_size = 30522);

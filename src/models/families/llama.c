/* Llama and its kin: rotary positions, RMSNorm before attention and before a gated MLP. */
#include <math.h>

#include "base/printable.h"
#include "models/heads.h"
#include "models/rope.h"

/* How a model type differs, and its defaults. */
typedef struct {
    enum { LLAMA, MISTRAL, QWEN2, QWEN3 } kind;
    int32_t vocab_size, inner, max_length;
    int32_t kv_heads; /* 0: as many as the queries have */
} llama_variant;

typedef struct {
    const yk_param *attention_norm, *query_norm, *key_norm, *mlp_norm;
    yk_affine qkv, attention_out, gate_up, down;
} llama_block_weights;

typedef struct {
    yk_head_layers head;
    yk_model_shape shape;
    int32_t width, inner;
    yk_attention_shape attention;
    yk_rope rope;
    yk_activation activation;
    float eps, init_std;
    bool qkv_bias, out_bias, mlp_bias, norms_heads;
    int32_t first_window_block;
    const json_t *block_kinds; /* says which blocks have the window, if it is not NULL */

    const yk_param *tokens, *final_norm;
    yk_rotation rotation;
    llama_block_weights blocks[];
} llama;

static const char *kind_of_block(const llama *m, int i)
{
    const char *kind = json_string_value(json_array_get(m->block_kinds, i));
    return kind ? kind : "";
}

static bool has_window(const llama *m, int i)
{
    return m->block_kinds ? !strcmp(kind_of_block(m, i), "sliding_attention")
                          : i >= m->first_window_block;
}

static void configure_window(llama *m, yk_settings *s, const llama_variant *v)
{
    bool is_qwen = v->kind == QWEN2 || v->kind == QWEN3;
    if (!json_is_null(json_object_get(s->json, "sliding_window")) &&
        (is_qwen ? yk_setting_flag(s, "use_sliding_window", false) : v->kind == MISTRAL))
        m->attention.window = yk_setting_size(s, "sliding_window", 4096);
    m->first_window_block = is_qwen ? yk_setting_id(s, "max_window_layers", 28) : 0;
    m->block_kinds = v->kind == LLAMA ? NULL : yk_json_field(s->json, "layer_types");
    for (int i = 0; m->block_kinds && i < m->shape.blocks && !s->status; i++)
        if (has_window(m, i) ? !m->attention.window
                             : strcmp(kind_of_block(m, i), "full_attention") != 0)
            yk_settings_fail(s, YOKE_EUNSUPPORTED,
                             "\"layer_types\" has \"%s\" for layer %d; it takes full_attention, or "
                             "sliding_attention beside a sliding window",
                             yk_printable(kind_of_block(m, i)).text, i);
}

static void configure_attention(llama *m, yk_settings *s, const llama_variant *v)
{
    int32_t heads = yk_setting_size(s, "num_attention_heads", 32);
    bool has_own_default = v->kv_heads && !json_object_get(s->json, "num_key_value_heads");
    int32_t head_dim = v->kind == QWEN3 && !yk_json_field(s->json, "head_dim")
                           ? 128
                           : yk_setting_head_dim(s, "head_dim", m->width, heads);
    m->attention = (yk_attention_shape){
        .heads = heads,
        .kv_heads =
            yk_setting_size(s, "num_key_value_heads", has_own_default ? v->kv_heads : heads),
        .head_dim = head_dim,
        .scale = 1 / sqrtf((float)head_dim),
        .dropout = yk_setting_dropout(s, "attention_dropout", 0),
        .causal = true,
    };
    if (heads % m->attention.kv_heads != 0)
        yk_settings_fail(s, YOKE_EINVALID,
                         "num_attention_heads must be a multiple of num_key_value_heads");
    m->out_bias =
        (v->kind == LLAMA || v->kind == QWEN3) && yk_setting_flag(s, "attention_bias", false);
    m->qkv_bias = m->out_bias || v->kind == QWEN2;
    m->norms_heads = v->kind == QWEN3;
    configure_window(m, s, v);
}

static yk_model_shape llama_configure(void *model, yk_settings *s)
{
    llama *m = model;
    const llama_variant *v = s->variant;
    m->shape = (yk_model_shape){
        .vocab_size = yk_setting_size(s, "vocab_size", v->vocab_size),
        .max_length = yk_setting_size(s, "max_position_embeddings", v->max_length),
        .blocks = yk_setting_size(s, "num_hidden_layers", 32),
        .is_causal = true,
        .pad_id = yk_setting_id(s, "pad_token_id", -1),
        .pad_is_fixed = true,
    };
    m->width = yk_setting_size(s, "hidden_size", 4096);
    m->inner = yk_setting_size(s, "intermediate_size", v->inner);
    m->activation = yk_setting_activation(s, "hidden_act", "silu");
    m->eps = yk_setting_number(s, "rms_norm_eps", 1e-6, 1);
    m->init_std = yk_setting_number(s, "initializer_range", 0.02, 100);
    m->mlp_bias = v->kind == LLAMA && yk_setting_flag(s, "mlp_bias", false);
    m->head = yk_decoder_head(s, m->width, m->init_std, false);
    if (s->head == YK_TOKEN_CLASS_HEAD)
        m->head.classifier_has_bias = yk_setting_flag(s, "token_classification_bias", true);
    configure_attention(m, s, v);
    m->shape.window = m->attention.window;
    m->rope = yk_rope_configure(s, m->attention.head_dim, &m->shape.max_length);
    return m->shape;
}

static void declare_block(const llama *m, yk_catalog *c, const char *scope, llama_block_weights *w)
{
    int64_t head_dim = m->attention.head_dim;
    int64_t q_width = m->attention.heads * head_dim, kv_width = m->attention.kv_heads * head_dim;
    float std = m->init_std;
    w->attention_norm = yk_declare_gain(c, scope, "input_layernorm", m->width, 1);
    w->qkv =
        YK_DECLARE_LINEAR(c, scope, m->width, m->qkv_bias, {"self_attn.q_proj", q_width, std},
                          {"self_attn.k_proj", kv_width, std}, {"self_attn.v_proj", kv_width, std});
    if (m->norms_heads) {
        w->query_norm = yk_declare_gain(c, scope, "self_attn.q_norm", head_dim, 1);
        w->key_norm = yk_declare_gain(c, scope, "self_attn.k_norm", head_dim, 1);
    }
    w->attention_out =
        YK_DECLARE_LINEAR(c, scope, q_width, m->out_bias, {"self_attn.o_proj", m->width, std});
    w->mlp_norm = yk_declare_gain(c, scope, "post_attention_layernorm", m->width, 1);
    w->gate_up =
        YK_DECLARE_LINEAR(c, scope, m->width, m->mlp_bias, {"mlp.gate_proj", m->inner, std},
                          {"mlp.up_proj", m->inner, std});
    w->down = YK_DECLARE_LINEAR(c, scope, m->inner, m->mlp_bias, {"mlp.down_proj", m->width, std});
}

static void llama_declare(void *model, yk_catalog *c)
{
    llama *m = model;
    float std = m->init_std;
    m->rotation = yk_rope_declare(&m->rope, c);
    m->tokens =
        yk_declare_vocabulary(c, "model.", "embed_tokens", m->shape.vocab_size, m->width, std);
    for (int i = 0; i < m->shape.blocks; i++) {
        char scope[32];
        snprintf(scope, sizeof scope, "model.layers.%d.", i);
        declare_block(m, c, scope, &m->blocks[i]);
    }
    m->final_norm = yk_declare_gain(c, "model.", "norm", m->width, 1);
    yk_declare_head(&m->head, c, m->tokens);
}

static yk_tensor *llama_embed(yk_tape *t, const void *model, const yk_sequences *tokens)
{
    const llama *m = model;
    return yk_embedding(t, (yk_lookup[YK_MAX_LOOKUPS]){{m->tokens, &tokens->ids}});
}

static yk_tensor *llama_block(yk_tape *t, const void *model, int i, yk_tensor *x,
                              const yk_batch *batch)
{
    const llama *m = model;
    const llama_block_weights *w = &m->blocks[i];
    yk_attention_shape attention = m->attention;
    if (!has_window(m, i))
        attention.window = 0;

    yk_tensor *h = yk_linear(t, yk_rmsnorm(t, x, w->attention_norm, m->eps), w->qkv);
    if (m->norms_heads)
        h = yk_norm_heads(t, h, w->query_norm, w->key_norm, m->eps, attention);
    h = yk_attention(t, yk_rotate(t, h, m->rotation, attention), &batch->input, attention);
    x = yk_attention_out_add(t, x, h, w->attention_out, YK_NO_DROPOUT);

    h = yk_linear(t, yk_rmsnorm(t, x, w->mlp_norm, m->eps), w->gate_up);
    return yk_linear_add(t, x, yk_gate(t, h, m->activation), w->down, YK_NO_DROPOUT);
}

static yk_tensor *llama_final_norm(yk_tape *t, const void *model, yk_tensor *x)
{
    const llama *m = model;
    return yk_rmsnorm(t, x, m->final_norm, m->eps);
}

static const char *const buffers[] = {".rotary_emb.inv_freq", NULL};

#define FAMILY(type, name, ...)                                                      \
    {                                                                                \
        .model_type = (type),                                                        \
        .config_class = name "Config",                                               \
        .classes = {[YK_CAUSAL_LM_HEAD] = name "ForCausalLM", YK_CLASSIFIERS(name)}, \
        .base_prefix = "model.",                                                     \
        .not_used = buffers,                                                         \
        .lora_targets = "q_proj,v_proj",                                             \
        .variant = &(const llama_variant){__VA_ARGS__},                              \
        .size = sizeof(llama),                                                       \
        .block_size = sizeof(llama_block_weights),                                   \
        .configure = llama_configure,                                                \
        .declare = llama_declare,                                                    \
        .embed = llama_embed,                                                        \
        .block = llama_block,                                                        \
        .final_norm = llama_final_norm,                                              \
    }

const yk_family yk_llama = FAMILY("llama", "Llama", .kind = LLAMA, .vocab_size = 32000,
                                  .inner = 11008, .max_length = 2048);
const yk_family yk_mistral = FAMILY("mistral", "Mistral", .kind = MISTRAL, .vocab_size = 32000,
                                    .inner = 14336, .max_length = 131072, .kv_heads = 8);
const yk_family yk_qwen2 = FAMILY("qwen2", "Qwen2", .kind = QWEN2, .vocab_size = 151936,
                                  .inner = 22016, .max_length = 32768, .kv_heads = 32);
const yk_family yk_qwen3 = FAMILY("qwen3", "Qwen3", .kind = QWEN3, .vocab_size = 151936,
                                  .inner = 22016, .max_length = 32768, .kv_heads = 32);

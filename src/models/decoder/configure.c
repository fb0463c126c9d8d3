/* Reads a decoder's config as Llama's, lets its model type change that, and checks the result. */
#include <math.h>

#include "base/printable.h"
#include "models/decoder/decoder.h"

const char *const yk_attention_type_names[YK_ATTENTION_TYPES] = {
    [YK_FULL_ATTENTION] = "full_attention", [YK_SLIDING_ATTENTION] = "sliding_attention"};

static const yk_decoder_names llama_names = {
    .scope = "model.",
    .tokens = "embed_tokens",
    .final_norm = "norm",
    .mixer_norm = "input_layernorm",
    .mlp_norm = "post_attention_layernorm",
    .query = "self_attn.q_proj",
    .key = "self_attn.k_proj",
    .value = "self_attn.v_proj",
    .attention_out = "self_attn.o_proj",
    .query_norm = "self_attn.q_norm",
    .key_norm = "self_attn.k_norm",
    .gate = "mlp.gate_proj",
    .up = "mlp.up_proj",
    .down = "mlp.down_proj",
};

void yk_decoder_set_attention(yk_decoder *m, yk_attention_shape attention)
{
    m->attention[YK_FULL_ATTENTION] = attention;
    m->attention[YK_SLIDING_ATTENTION] = attention;
}

void yk_decoder_set_rope(yk_decoder *m, yk_rope_source source)
{
    m->rope_sources[YK_FULL_ATTENTION] = source;
    m->rope_sources[YK_SLIDING_ATTENTION] = source;
}

void yk_decoder_read_window(yk_decoder *m, yk_settings *s, int32_t fallback)
{
    if (!json_is_null(json_object_get(s->json, "sliding_window")))
        m->shape.window = yk_setting_size(s, "sliding_window", fallback);
}

void yk_decoder_read_attention_bias(yk_decoder *m, yk_settings *s, bool fallback)
{
    m->qkv_bias = yk_setting_flag(s, "attention_bias", fallback);
    m->out_bias = m->qkv_bias;
}

yk_layer_type yk_always_sliding(const yk_decoder *m, int32_t i)
{
    (void)i;
    return m->shape.window ? YK_SLIDING_ATTENTION : YK_FULL_ATTENTION;
}

static const char *listed_type(const yk_decoder *m, int32_t i)
{
    const char *name = json_string_value(json_array_get(m->layer_types, i));
    return name ? name : "";
}

yk_layer_type yk_decoder_layer_type(const yk_decoder *m, int32_t i)
{
    if (m->ends_in_full_attention && i + 1 == m->shape.blocks)
        return YK_FULL_ATTENTION;
    if (!m->layer_types)
        return m->type->usual_layer_type ? m->type->usual_layer_type(m, i) : YK_FULL_ATTENTION;
    for (int type = 0; type < YK_ATTENTION_TYPES; type++)
        if (!strcmp(listed_type(m, i), yk_attention_type_names[type]))
            return (yk_layer_type)type;
    return YK_OWN_MIXER;
}

static void check_layer_types(const yk_decoder *m, yk_settings *s)
{
    const char *own = m->type->own_mixer_name;
    for (int32_t i = 0; i < m->shape.blocks && !s->status; i++) {
        const yk_layer_type type = yk_decoder_layer_type(m, i);
        if (type == YK_SLIDING_ATTENTION && !m->shape.window)
            yk_settings_fail(s, YOKE_EINVALID,
                             "layer %d has sliding_attention, but the model has no window; see "
                             "\"sliding_window\" and \"layer_types\"",
                             i);
        if (type == YK_OWN_MIXER && m->layer_types && (!own || strcmp(listed_type(m, i), own) != 0))
            yk_settings_fail(
                s, YOKE_EUNSUPPORTED,
                "\"layer_types\" has \"%s\" for layer %d; it takes full_attention or %s",
                yk_printable(listed_type(m, i)).text, i, own ? own : "sliding_attention");
    }
}

static void read_attention(yk_decoder *m, yk_settings *s)
{
    const yk_decoder_defaults *usual = &m->type->defaults;
    const int32_t heads = yk_setting_size(s, "num_attention_heads", usual->heads);
    const bool has_own_default =
        usual->kv_heads && !json_object_get(s->json, "num_key_value_heads");
    const int32_t head_dim = usual->head_dim && !json_object_get(s->json, "head_dim")
                                 ? usual->head_dim
                                 : yk_setting_head_dim(s, "head_dim", m->width, heads);
    const int32_t kv_heads =
        yk_setting_size(s, "num_key_value_heads", has_own_default ? usual->kv_heads : heads);
    yk_decoder_set_attention(
        m, (yk_attention_shape){.heads = heads,
                                .kv_heads = kv_heads,
                                .head_dim = head_dim,
                                .scale = 1 / sqrtf((float)head_dim),
                                .dropout = yk_setting_dropout(s, "attention_dropout", 0),
                                .causal = true});
    m->has_rope = true;
    m->layer_types = yk_json_field(s->json, "layer_types");
}

static void read_as_llama(yk_decoder *m, yk_settings *s)
{
    const yk_decoder_defaults *usual = &m->type->defaults;
    m->shape = (yk_model_shape){
        .vocab_size = yk_setting_size(s, "vocab_size", usual->vocab_size),
        .max_length = yk_setting_size(s, "max_position_embeddings", usual->max_length),
        .blocks = yk_setting_size(s, "num_hidden_layers", usual->blocks),
        .is_causal = true,
        .pad_id = yk_setting_id(s, "pad_token_id", usual->pad_id),
        .pad_is_fixed = true,
    };
    m->names = llama_names;
    m->width = yk_setting_size(s, "hidden_size", usual->width);
    m->inner = yk_setting_size(s, "intermediate_size", usual->inner);
    m->eps = yk_setting_number(s, "rms_norm_eps", usual->eps, 1);
    m->init_std = yk_setting_number(s, "initializer_range", 0.02, 100);
    m->token_scale = 1;
    m->stream_scale = 1;
    m->residual_scale = 1;
    m->embedding_dropout = YK_NO_DROPOUT;
    m->residual_dropout = YK_NO_DROPOUT;
    m->mlp = (yk_mlp){.activation = yk_setting_activation(s, "hidden_act", "silu"),
                      .gated = true,
                      .dropout = YK_NO_DROPOUT};
    m->head = yk_decoder_head(s, m->width, m->init_std, usual->is_tied);
    if (s->head == YK_TOKEN_CLASS_HEAD)
        m->head.classifier_has_bias = yk_setting_flag(s, "token_classification_bias", true);
    read_attention(m, s);
}

static void finish_attention(yk_decoder *m, yk_settings *s)
{
    const int32_t given_length = m->shape.max_length;
    m->attention[YK_SLIDING_ATTENTION].window = m->shape.window;
    for (int type = 0; type < YK_ATTENTION_TYPES; type++) {
        const yk_attention_shape *attention = &m->attention[type];
        int32_t max_length = given_length;
        if (attention->heads % attention->kv_heads != 0)
            yk_settings_fail(s, YOKE_EINVALID,
                             "num_attention_heads must be a multiple of num_key_value_heads");
        if (m->has_rope)
            m->ropes[type] =
                yk_rope_configure(s, m->rope_sources[type], attention->head_dim, &max_length);
        m->shape.max_length = YK_MAX(m->shape.max_length, max_length);
    }
    m->shape.short_length = m->ropes[YK_FULL_ATTENTION].rotation.short_length;
}

yk_model_shape yk_decoder_configure(void *model, yk_settings *s)
{
    yk_decoder *m = model;
    m->type = s->variant;
    read_as_llama(m, s);
    if (m->type->configure)
        m->type->configure(m, s);
    check_layer_types(m, s);
    finish_attention(m, s);
    return m->shape;
}

#include "models/families/gemma4_experts.h"

#include <math.h>

static int32_t required_size(yk_settings *s, const char *key)
{
    if (!yk_json_field(s->json, key))
        yk_settings_fail(s, YOKE_EINVALID, "\"enable_moe_block\" needs \"%s\"", key);
    return yk_setting_size(s, key, 1);
}

yk_gemma4_mixture yk_gemma4_read_mixture(yk_settings *s)
{
    yk_gemma4_mixture own = {0};
    if (!yk_setting_flag(s, "enable_moe_block", false))
        return own;
    own.mixture.experts = required_size(s, "num_experts");
    own.mixture.top_k = required_size(s, "top_k_experts");
    own.mixture.normalizes = true;
    own.inner = required_size(s, "moe_intermediate_size");
    yk_check_mixture(s, own.mixture, own.inner, "top_k_experts");
    return own;
}

/* Trainer decays them, since their names are not those of norms. */
static const yk_param *declare_scales(yk_catalog *c, const char *scope, const char *name,
                                      int64_t count)
{
    yk_hub_tensor *tensor =
        yk_catalog_add(c, yk_format("%srouter.%s", scope, name), YK_COEFFICIENTS, 1, count);
    tensor->info = (yk_tensor_info){.name = tensor->info.name, .rank = 1, .shape = {count}};
    tensor->mean = 1;
    return tensor->param;
}

yk_gemma4_experts yk_gemma4_declare_experts(const yk_decoder *m, yk_gemma4_mixture settings,
                                            yk_catalog *c, const char *scope)
{
    const int64_t count = settings.mixture.experts;
    yk_gemma4_experts w = {.router_gain = declare_scales(c, scope, "scale", m->width)};
    w.expert_scales = declare_scales(c, scope, "per_expert_scale", count);
    w.router =
        YK_DECLARE_LINEAR(c, scope, m->width, false, {"router.proj", count, m->init_std}).weight;
    w.experts =
        yk_declare_experts(c, scope, "experts", count, m->width, settings.inner, m->init_std);
    w.experts.activation = m->mlp.activation;
    w.experts.has_outliers = m->mlp.has_outliers;
    w.mlp_out_norm = yk_declare_gain(c, scope, "post_feedforward_layernorm_1", m->width, 1);
    w.out_norm = yk_declare_gain(c, scope, "post_feedforward_layernorm_2", m->width, 1);
    w.norm = yk_declare_gain(c, scope, "pre_feedforward_layernorm_2", m->width, 1);
    return w;
}

yk_branch yk_gemma4_add_experts(yk_tape *t, const yk_decoder *m, yk_gemma4_mixture settings,
                                const yk_gemma4_experts *w, yk_tensor *x, yk_branch mlp)
{
    yk_tensor *dense = yk_branch_norm(t, mlp, w->mlp_out_norm, m->eps).x;
    yk_tensor *h = yk_rmsnorm(t, x, w->router_gain, m->eps);
    h = yk_scale(t, h, 1 / sqrtf((float)m->width));
    const yk_routing routing =
        yk_scale_routing(t, yk_route(t, h, w->router, settings.mixture, NULL), w->expert_scales);
    h = yk_rmsnorm(t, x, w->norm, m->eps);
    h = yk_branch_norm(t, yk_mix_experts(t, h, routing, w->experts), w->out_norm, m->eps).x;
    return (yk_branch){.x = yk_add(t, dense, h, YK_NO_DROPOUT, 1), .factor = 1};
}

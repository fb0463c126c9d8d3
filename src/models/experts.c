#include "models/experts.h"

/* They keep a micro-batch's slots within 32 bits, and a model's weights within 64. */
enum { MOST_CHOICES = 64, MOST_STACKED_ROWS = 1 << 22 };

void yk_check_mixture(yk_settings *s, yk_mixture mixture, int32_t inner, const char *top_k_key)
{
    if (mixture.top_k > YK_MIN(mixture.experts, MOST_CHOICES))
        yk_settings_fail(s, YOKE_EINVALID,
                         "\"%s\" must be at most %d, and at most the number of experts", top_k_key,
                         MOST_CHOICES);
    if ((int64_t)mixture.experts * inner > MOST_STACKED_ROWS)
        yk_settings_fail(s, YOKE_EINVALID,
                         "\"moe_intermediate_size\" times the number of experts must be at most %d",
                         MOST_STACKED_ROWS);
}

static const yk_param *declare_stack(yk_catalog *c, char *name, int64_t count, int64_t outputs,
                                     int64_t inputs, float init_std)
{
    yk_hub_tensor *tensor = yk_catalog_add(c, name, YK_LINEAR, count * outputs, inputs);
    tensor->info =
        (yk_tensor_info){.name = tensor->info.name, .rank = 3, .shape = {count, outputs, inputs}};
    tensor->init_std = init_std;
    tensor->is_bare = true;
    return tensor->param;
}

yk_experts yk_declare_experts(yk_catalog *c, const char *scope, const char *name, int64_t count,
                              int64_t width, int64_t inner, float init_std)
{
    const yk_param *gate_up = declare_stack(c, yk_format("%s%s.gate_up_proj", scope, name), count,
                                            2 * inner, width, init_std);
    return (yk_experts){.gate_up = gate_up,
                        .down = declare_stack(c, yk_format("%s%s.down_proj", scope, name), count,
                                              width, inner, init_std)};
}

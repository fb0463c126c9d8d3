/* The mixture of experts that Gemma 4 has beside its MLP under "enable_moe_block". */
#ifndef YK_MODELS_FAMILIES_GEMMA4_EXPERTS_H
#define YK_MODELS_FAMILIES_GEMMA4_EXPERTS_H

#include "models/decoder/decoder.h"
#include "models/experts.h"

/* All zeros if the model has none. */
typedef struct {
    yk_mixture mixture;
    int32_t inner;
} yk_gemma4_mixture;

typedef struct {
    const yk_param *router_gain, *router, *expert_scales;
    const yk_param *mlp_out_norm, *norm, *out_norm;
    yk_experts experts;
} yk_gemma4_experts;

yk_gemma4_mixture yk_gemma4_read_mixture(yk_settings *s);

yk_gemma4_experts yk_gemma4_declare_experts(const yk_decoder *m, yk_gemma4_mixture settings,
                                            yk_catalog *c, const char *scope);

/* The sum of the MLP's branch and the experts' of the residual stream x, each after its own norm.
 */
yk_branch yk_gemma4_add_experts(yk_tape *t, const yk_decoder *m, yk_gemma4_mixture settings,
                                const yk_gemma4_experts *w, yk_tensor *x, yk_branch mlp);

#endif

/* The settings and weights of a mixture of experts. */
#ifndef YK_MODELS_EXPERTS_H
#define YK_MODELS_EXPERTS_H

#include "autograd/experts.h"
#include "models/catalog.h"
#include "models/settings.h"

/* Refuses sizes that no mixture can have. `top_k_key` is for the message. */
void yk_check_mixture(yk_settings *s, yk_mixture mixture, int32_t inner, const char *top_k_key);

/* `scope` + `name` + ".gate_up_proj" and ".down_proj", each [experts, outputs, inputs]. The result
 * lacks its activation. */
yk_experts yk_declare_experts(yk_catalog *c, const char *scope, const char *name, int64_t count,
                              int64_t width, int64_t inner, float init_std);

#endif

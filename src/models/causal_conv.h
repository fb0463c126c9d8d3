/* The settings and the weights of a causal depthwise convolution. */
#ifndef YK_MODELS_CAUSAL_CONV_H
#define YK_MODELS_CAUSAL_CONV_H

#include "models/catalog.h"
#include "models/settings.h"

/* How many tokens it spans. */
int32_t yk_setting_taps(yk_settings *settings, const char *key, int32_t fallback);

typedef struct {
    int64_t width;
    int32_t taps;
    bool has_bias;
    float init_std;
} yk_conv_shape;

/* On the Hub its weight is [width, 1, taps]. */
yk_affine yk_declare_causal_conv(yk_catalog *catalog, const char *scope, const char *name,
                                 yk_conv_shape shape);

#endif

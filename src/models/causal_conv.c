#include "models/causal_conv.h"

int32_t yk_setting_taps(yk_settings *settings, const char *key, int32_t fallback)
{
    const int32_t taps = yk_setting_size(settings, key, fallback);
    if (taps > YK_MAX_TAPS)
        yk_settings_fail(settings, YOKE_EUNSUPPORTED,
                         "\"%s\" is %d, and yoke's convolutions span at most %d tokens", key, taps,
                         YK_MAX_TAPS);
    return taps;
}

yk_affine yk_declare_causal_conv(yk_catalog *catalog, const char *scope, const char *name,
                                 yk_conv_shape shape)
{
    yk_hub_tensor *tensor = yk_catalog_add(catalog, yk_format("%s%s.weight", scope, name),
                                           YK_COEFFICIENTS, shape.width, shape.taps);
    tensor->info = (yk_tensor_info){
        .name = tensor->info.name, .rank = 3, .shape = {shape.width, 1, shape.taps}};
    tensor->init_std = shape.init_std;
    yk_affine filter = {.weight = tensor->param};
    if (shape.has_bias)
        filter.bias =
            yk_catalog_add(catalog, yk_format("%s%s.bias", scope, name), YK_BIAS, 1, shape.width)
                ->param;
    return filter;
}

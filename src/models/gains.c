#include "models/gains.h"

const yk_param *yk_declare_gain_from_one(yk_catalog *catalog, const char *scope, const char *name,
                                         int64_t width)
{
    yk_param *gain = (yk_param *)yk_declare_gain(catalog, scope, name, width, 0);
    if (gain)
        gain->gain_offset = 1;
    return gain;
}

const yk_param *yk_declare_unit_gain(yk_catalog *catalog, int64_t width)
{
    void *words;
    const yk_param *gain = yk_declare_constant(catalog, width, &words);
    for (int64_t i = 0; words && i < width; i++)
        ((float *)words)[i] = 1;
    return gain;
}

/* The gains of norms that do not simply multiply by a weight. */
#ifndef YK_MODELS_GAINS_H
#define YK_MODELS_GAINS_H

#include "models/catalog.h"

/* The norm multiplies by 1 + weight. */
const yk_param *yk_declare_gain_from_one(yk_catalog *catalog, const char *scope, const char *name,
                                         int64_t width);

/* The norm has no weight. */
const yk_param *yk_declare_unit_gain(yk_catalog *catalog, int64_t width);

#endif

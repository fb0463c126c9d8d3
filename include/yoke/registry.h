/* What this build of yoke can load, for bindings that make their classes from it. */
#ifndef YOKE_REGISTRY_H
#define YOKE_REGISTRY_H

#include "yoke/common.h"

/**
 * Describe every model family, tokenizer class and objective. docs/families.md lists the keys.
 *
 * @param[out] json An object with the arrays "families", "tokenizer_classes" and "objectives".
 * Release it with yoke_free().
 */
YOKE_API int yoke_registry_describe(char **json);

#endif

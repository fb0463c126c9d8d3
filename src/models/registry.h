/* Finds a family by its model type. The list itself is hub/model_types.h. */
#ifndef YK_MODELS_REGISTRY_H
#define YK_MODELS_REGISTRY_H

#include "models/family.h"

/* The family that a config.json names. `path` is that file's, for the message. */
int yk_find_family(const json_t *config, const char *path, const yk_family **family);

/* The head of a model whose config names no class: the family's language-modelling head. */
yk_head yk_default_head(const yk_family *family);

/* Adds the "families", "wrappers" and "tokenizer_classes" of yoke_registry_describe() to an object.
 */
int yk_describe_families(json_t *out);

#endif

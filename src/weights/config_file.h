/* A model's config.json on disk. */
#ifndef YK_WEIGHTS_CONFIG_FILE_H
#define YK_WEIGHTS_CONFIG_FILE_H

#include "weights/model.h"

/* Writes it so that versions 4 and 5 of `transformers` both read it as the model that this is. */
int yk_save_config(const yoke_model *model, const char *folder, yk_dtype dtype);

#endif

/* Opens a model's files, and lists its tensors: the first step of every way to load one. */
#ifndef YK_WEIGHTS_DECLARE_H
#define YK_WEIGHTS_DECLARE_H

#include "weights/adapter_files.h"
#include "weights/model.h"

/* What a model's first weights come from. For random ones, all but the first two stay NULL. */
typedef struct {
    yoke_model_source given;
    yk_given_towers towers;
    yk_repo *repo;
    yk_adapter_source adapter; /* if that is what `repo` holds */
    yk_weights *weights;       /* of the whole model */
} yk_model_files;

/* With nothing open yet. `config` is the caller's, or NULL. */
yk_model_files yk_model_files_for(const yoke_config *config);

/* Opens the files, and gives the model its parameters, its adapter and its generation config. It
 * needs no device, and loads no weights. Close the files even on failure. */
int yk_model_declare(yoke_model *model, yk_model_files *files, const char *name_or_path,
                     const yoke_options *options);

/* Makes and declares a model that will get no device. Close the files and free the model even on
 * failure. */
int yk_model_only_declare(yoke_model **model, yk_model_files *files, const char *name_or_path,
                          const yoke_config *config, const yoke_options *options);

/* `model` is the one that was declared from them, or NULL. */
void yk_model_files_close(yoke_model *model, yk_model_files *files);

/* Adds the tensors of the config's family to a catalog. Release `*layers` with free(). */
int yk_declare_family(const yoke_config *config, yk_catalog *catalog, void **layers);

#endif

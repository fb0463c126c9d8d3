/* What can be done with a model that is only declared: describing it, and writing it out. */
#include "weights/declare.h"
#include "weights/save.h"
#include "weights/tensors.h"

int yoke_model_describe(const char *name_or_path, const yoke_config *config,
                        const yoke_options *options, char **json)
{
    yoke_model *model;
    yk_model_files files = yk_model_files_for(config);
    *json = NULL;
    int status = yk_model_only_declare(&model, &files, name_or_path, config,
                                       yk_options_or_defaults(options));
    if (!status)
        status = yk_describe_tensors(model, json);
    yk_model_files_close(model, &files);
    yoke_model_free(model);
    return status;
}

int yoke_model_write(const char *name_or_path, const yoke_config *config,
                     const yoke_options *options, const char *folder, bool merges)
{
    yoke_model *model;
    yk_model_files files = yk_model_files_for(config);
    options = yk_options_or_defaults(options);
    int status = yk_model_only_declare(&model, &files, name_or_path, config, options);
    if (!status && folder)
        status = yk_model_save_initial(model, &files.given, folder, options, merges);
    yk_model_files_close(model, &files);
    yoke_model_free(model);
    return status;
}

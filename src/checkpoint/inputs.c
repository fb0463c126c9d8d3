#include "checkpoint/inputs.h"

#include <limits.h>

#include "base/file.h"
#include "base/log.h"
#include "data/files/paths.h"
#include "hub/layout.h"

#define NOT_LOADED "@(" YK_RESULT_FILES "|predictions.jsonl|report.html|.*)"

void yk_inputs_release(yk_inputs *inputs)
{
    for (size_t i = 0; i < inputs->count; i++)
        free(inputs->items[i].path);
    free(inputs->items);
}

static int add_file(yk_inputs *inputs, const char *path, const char *role, bool is_found)
{
    if (!path || !yk_is_file(path))
        return YOKE_OK;
    YK_TRY(yk_list_reserve(inputs, 1));
    char *copy = yk_format("%s", path);
    if (!copy)
        return YOKE_ENOMEM;
    inputs->items[inputs->count++] = (yk_input){copy, role, is_found};
    return YOKE_OK;
}

/* A Hub name adds nothing, since no save goes into the Hub's cache. */
int yk_inputs_add_model(yk_inputs *inputs, const char *source, const char *role)
{
    if (!source || !yk_is_folder(source))
        return add_file(inputs, source, role, false);
    YK_AUTO_NAMES(names);
    YK_TRY(yk_list_model_folder(source, &names));
    for (size_t i = 0; i < names.count; i++) {
        YK_AUTO_FREE char *path = yk_path_join(source, names.items[i]);
        if (!path)
            return YOKE_ENOMEM;
        if (!yk_matches(NOT_LOADED, names.items[i]))
            YK_TRY(add_file(inputs, path, role, false));
    }
    return YOKE_OK;
}

/* What is wrong with the option is for the data's reader to say. */
static int add_data(yk_inputs *inputs, const char *value, const char *role)
{
    if (!value)
        return YOKE_OK;
    yk_paths paths = {0};
    yk_origins origins = {0};
    yk_log_mute(true);
    int status = yk_paths_trace(value, &paths, &origins) == YOKE_ENOMEM ? YOKE_ENOMEM : YOKE_OK;
    yk_log_mute(false);
    for (size_t i = 0; i < origins.roots.count && !status; i++)
        status =
            add_file(inputs, paths.items[i], role, origins.roots.items[i] < strlen(paths.items[i]));
    yk_paths_release(&paths);
    free(origins.roots.items);
    return status;
}

int yk_inputs_list(const yoke_options *options, const yoke_model *model, yk_inputs *inputs)
{
    YK_TRY(yk_inputs_add_model(inputs, options->model_name_or_path, "--model_name_or_path"));
    YK_TRY(
        yk_inputs_add_model(inputs, options->base_model_name_or_path, "--base_model_name_or_path"));
    YK_TRY(yk_inputs_add_model(inputs, options->config_name, "--config_name"));
    YK_TRY(yk_inputs_add_model(inputs, options->tokenizer_name, "--tokenizer_name"));
    if (model) {
        YK_TRY(yk_inputs_add_model(inputs, model->source, "the model"));
        YK_TRY(yk_inputs_add_model(inputs, model->config->base, "the adapter's base"));
    }
    YK_TRY(add_file(inputs, options->chat_template_path, "--chat_template_path", false));
    YK_TRY(add_file(inputs, options->generation_config, "--generation_config", false));
    for (size_t i = 0; i < options->files.count; i++)
        YK_TRY(add_file(inputs, options->files.items[i], "the options file", false));
    YK_TRY(add_data(inputs, options->train_file, "--train_file"));
    YK_TRY(add_data(inputs, options->validation_file, "--validation_file"));
    return add_data(inputs, options->test_file, "--test_file");
}

const yk_input *yk_input_at(const yk_inputs *inputs, const char *path, bool is_own)
{
    for (size_t i = 0; i < inputs->count; i++) {
        const yk_input *input = &inputs->items[i];
        if (!(input->is_found && is_own) && yk_is_same_file(input->path, path))
            return input;
    }
    return NULL;
}

const yk_input *yk_input_inside(const yk_inputs *inputs, const char *folder)
{
    char above[PATH_MAX], real[PATH_MAX];
    size_t length = realpath(folder, above) ? strlen(above) : 0;
    for (size_t i = 0; i < inputs->count && length; i++) {
        const yk_input *input = &inputs->items[i];
        if (!input->is_found && realpath(input->path, real) && !strncmp(real, above, length) &&
            real[length] == '/')
            return input;
    }
    return NULL;
}

#include "base/file.h"
#include "base/memory.h"
#include "options/options.h"
#include "yoke/trainer.h"

#define ADAPTER_MARK "adapter_config.json"

static bool holds(const char *folder, const char *name)
{
    YK_AUTO_FREE char *path = yk_path_join(folder, name);
    return path && yk_is_file(path);
}

static bool holds_whole_model(const char *folder)
{
    return holds(folder, "model.safetensors") || holds(folder, "model.safetensors.index.json") ||
           holds(folder, "pytorch_model.bin") || holds(folder, "pytorch_model.bin.index.json");
}

static int refuse_existing_model(const yoke_options *options, bool saves_adapter)
{
    const char *folder = options->output_dir;
    /* It would be loaded in the adapter's place, and may be the base that the adapter needs. */
    if (saves_adapter && holds_whole_model(folder))
        return yk_fail(
            YOKE_EINVALID,
            "%s holds a whole model, which an adapter never replaces; choose another --output_dir",
            folder);
    if (!options->overwrite_output_dir &&
        (holds_whole_model(folder) || holds(folder, ADAPTER_MARK)))
        return yk_fail(
            YOKE_EINVALID,
            "%s holds a model already; choose another --output_dir, or add --overwrite_output_dir",
            folder);
    return YOKE_OK;
}

static int try_writing(const char *folder)
{
    YK_TRY(yk_make_folders(folder));
    YK_AUTO_FREE char *path = yk_path_join(folder, "write-test");
    if (!path)
        return YOKE_ENOMEM;
    yk_atomic_file file;
    YK_TRY(yk_atomic_open(&file, path));
    yk_atomic_finish(&file, YOKE_ESTOPPED);
    return YOKE_OK;
}

static int prepare(const yoke_options *options, bool for_model, bool saves_adapter)
{
    if (!*options->output_dir)
        return yk_fail(YOKE_EINVALID, "--output_dir is empty; name a folder");
    if (for_model)
        YK_TRY(refuse_existing_model(options, saves_adapter));
    int status = try_writing(options->output_dir);
    return status ? yk_fail(status, "%s; choose another --output_dir", yoke_error_last()) : YOKE_OK;
}

int yoke_output_dir_prepare(const yoke_options *options, bool for_model)
{
    options = yk_options_or_defaults(options);
    const char *source = options->model_name_or_path;
    return prepare(options, for_model,
                   options->use_peft ||
                       (source && holds(source, ADAPTER_MARK) && !holds_whole_model(source)));
}

int yoke_output_dir_prepare_merged(const yoke_options *options)
{
    return prepare(yk_options_or_defaults(options), true, false);
}

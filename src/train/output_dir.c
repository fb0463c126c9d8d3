/* Who may write into the output folder, and over what. */
#include <sys/stat.h>

#include "base/file.h"
#include "checkpoint/manifest.h"
#include "checkpoint/shelf.h"
#include "options/value.h"
#include "train/run.h"

#define ADAPTER_MARK "adapter_config.json"

static bool holds_whole_model(const char *folder)
{
    return yk_folder_has(folder, "model.safetensors") ||
           yk_folder_has(folder, "model.safetensors.index.json") ||
           yk_folder_has(folder, "pytorch_model.bin") ||
           yk_folder_has(folder, "pytorch_model.bin.index.json");
}

static bool lies_in_output_dir(const char *folder, const yoke_options *options)
{
    YK_AUTO_FREE char *parent = yk_path_join(folder, "..");
    struct stat theirs, ours;
    return parent && stat(parent, &theirs) == 0 && stat(options->output_dir, &ours) == 0 &&
           theirs.st_dev == ours.st_dev && theirs.st_ino == ours.st_ino;
}

static bool resumes_in_place(const yoke_options *options)
{
    const char *wish = options->resume_from_checkpoint;
    bool is_true = false;
    if (!wish || yk_parse_bool(wish, &is_true))
        return is_true;
    return !strcmp(wish, "auto") || lies_in_output_dir(wish, options);
}

/* Sets `*is_resumed` if the folder has checkpoints, and the run goes on from them. */
static int refuse_checkpoints(const yoke_options *options, bool *is_resumed)
{
    yk_steps steps = {0};
    int status = yk_list_checkpoints(options->output_dir, &steps);
    free(steps.items);
    *is_resumed = steps.count && resumes_in_place(options);
    if (!status && steps.count && !*is_resumed && !options->overwrite_output_dir)
        return yk_fail(YOKE_EINVALID,
                       "%s holds checkpoints already; give --resume_from_checkpoint true to go on "
                       "from them, add --overwrite_output_dir, or choose another --output_dir",
                       options->output_dir);
    const char *source = options->model_name_or_path;
    if (!status && !*is_resumed && source && yk_folder_has(source, YK_MANIFEST) &&
        lies_in_output_dir(source, options))
        return yk_fail(YOKE_EINVALID,
                       "overwriting %s would delete %s, which this run starts from; move that "
                       "folder out, or choose another --output_dir",
                       options->output_dir, source);
    return status;
}

static int lock(yk_lock *held, const yoke_options *options)
{
    int status = yk_lock_folder(held, options->output_dir);
    return status ? yk_fail(status, "%s; choose another --output_dir", yoke_error_last()) : YOKE_OK;
}

int yk_claim_output_dir(yk_run *r)
{
    const yoke_options *options = r->trainer->options;
    bool is_resumed;
    if (r->lock.path || !yk_is_rank_0(r))
        return YOKE_OK;
    YK_TRY(lock(&r->lock, options));
    YK_TRY(refuse_checkpoints(options, &is_resumed));
    yk_clear_debris(options->output_dir);
    r->replaces_checkpoints = !is_resumed;
    return YOKE_OK;
}

static int refuse_existing_model(const yoke_options *options, bool saves_adapter, bool is_resumed)
{
    const char *folder = options->output_dir;
    /* It would be loaded in the adapter's place, and may be the base that the adapter needs. */
    if (saves_adapter && holds_whole_model(folder))
        return yk_fail(
            YOKE_EINVALID,
            "%s holds a whole model, which an adapter never replaces; choose another --output_dir",
            folder);
    if (!options->overwrite_output_dir && !is_resumed &&
        (holds_whole_model(folder) || yk_folder_has(folder, ADAPTER_MARK)))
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

static int prepare(const yoke_options *options, bool for_model, bool trains, bool saves_adapter)
{
    if (yoke_rank() > 0)
        return YOKE_OK;
    if (!*options->output_dir)
        return yk_fail(YOKE_EINVALID, "--output_dir is empty; name a folder");
    if (for_model) {
        yk_lock trial = {0};
        bool is_resumed = false;
        if (yk_is_folder(options->output_dir))
            YK_TRY(lock(&trial, options));
        yk_unlock(&trial);
        if (trains)
            YK_TRY(refuse_checkpoints(options, &is_resumed));
        YK_TRY(refuse_existing_model(options, saves_adapter, is_resumed));
    }
    int status = try_writing(options->output_dir);
    return status ? yk_fail(status, "%s; choose another --output_dir", yoke_error_last()) : YOKE_OK;
}

int yoke_output_dir_prepare(const yoke_options *options, bool for_model)
{
    options = yk_options_or_defaults(options);
    const char *source = options->model_name_or_path;
    return prepare(options, for_model, true,
                   options->use_peft || (source && yk_folder_has(source, ADAPTER_MARK) &&
                                         !holds_whole_model(source)));
}

int yoke_output_dir_prepare_merged(const yoke_options *options)
{
    return prepare(yk_options_or_defaults(options), true, false, false);
}

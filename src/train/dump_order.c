#include "train/dump_order.h"

#include <sys/stat.h>

#include "base/file.h"
#include "base/folder.h"
#include "checkpoint/inputs.h"
#include "data/coverage.h"
#include "yoke/saving.h"

static int check_path(const char *path, const char *name, const yoke_model *model,
                      const yoke_options *options)
{
    YK_AUTO_INPUTS(inputs);
    YK_TRY(yk_inputs_list(options, model, &inputs));
    const yk_input *input = yk_input_at(&inputs, path, false);
    if (input)
        return yk_fail(
            YOKE_EINVALID,
            "--dump_order would destroy %s, an input of this run (%s); name another file",
            input->path, input->role);
    if (!*name || (yk_exists(path) && !yk_is_file(path)))
        return yk_fail(YOKE_EINVALID, "--dump_order needs a file's name, and %s is none", path);
    return YOKE_OK;
}

/* An empty file, as mktemp makes, has nothing to lose. */
static bool may_replace(const yoke_options *options, const char *path)
{
    struct stat info;
    return options->overwrite_output_dir ||
           (lstat(path, &info) == 0 && S_ISREG(info.st_mode) && info.st_size == 0);
}

int yk_dump_order(yk_order *order, int64_t steps, const yoke_model *model,
                  const yoke_options *options)
{
    const char *path = options->dump_order, *slash = strrchr(path, '/');
    const char *name = slash ? slash + 1 : path;
    YK_TRY(check_path(path, name, model, options));
    YK_AUTO_FREE char *folder =
        slash ? yk_format("%.*s", (int)(name - path), path) : yk_format(".");
    if (!folder)
        return YOKE_ENOMEM;
    const int policy = may_replace(options, path) ? YOKE_SAVE_REPLACES : YOKE_SAVE_REFUSES;
    yoke_save *save;
    YK_TRY(yoke_save_begin(&save, folder, policy));
    YK_AUTO_FREE char *staged = yk_path_join(yoke_save_staging(save), name);
    const int stages = model->parallel->strategy.stages;
    return yoke_save_finish(save,
                            staged ? yk_write_order(order, steps, stages, staged) : YOKE_ENOMEM);
}

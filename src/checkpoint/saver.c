/* The output folder over a run's life. writer.c writes each checkpoint. */
#include <stdalign.h>

#include "checkpoint/output_dir.h"
#include "checkpoint/private.h"

int yk_saver_new(yk_saver **out, const yoke_model *model, const yk_optimizer *optimizer,
                 const yoke_options *options)
{
    /* The log's hash is aligned more strictly than malloc() promises. */
    *out = aligned_alloc(alignof(yk_saver), sizeof **out);
    if (!*out)
        return yk_fail(YOKE_ENOMEM, "out of memory");
    **out = (yk_saver){.model = model, .optimizer = optimizer, .options = options};
    return YOKE_OK;
}

void yk_saver_free(yk_saver *saver)
{
    if (!saver)
        return;
    yk_saver_release(saver);
    free(saver->spared.items);
    free(saver->saved.newest);
    free(saver);
}

const yk_saved *yk_saver_saved(const yk_saver *saver)
{
    return &saver->saved;
}

int yk_saver_claim(yk_saver *saver)
{
    bool is_resumed;
    if (saver->lock.path || saver->model->rank->index > 0)
        return YOKE_OK;
    YK_TRY(yk_claim_output_dir(saver->options, saver->model, &saver->lock, &is_resumed,
                               &saver->spared));
    yk_clear_debris(saver->options->output_dir);
    saver->overwrites = !is_resumed;
    return YOKE_OK;
}

void yk_saver_release(yk_saver *saver)
{
    yk_abandon_writer(saver);
    yk_unlock(&saver->lock);
    saver->overwrites = false;
    saver->spared.count = 0;
}

int yk_saver_resume(yk_saver *saver, const char *path, int64_t step)
{
    free(saver->saved.newest);
    saver->saved.newest = yk_format("%s", path);
    saver->saved.newest_step = saver->saved.last_step = step;
    return saver->saved.newest ? YOKE_OK : YOKE_ENOMEM;
}

int yk_saver_begin(yk_saver *saver, int64_t step, int64_t checkpoints_to_come)
{
    if (!saver->lock.path)
        return YOKE_OK;
    YK_TRY(yk_check_disk_space(saver, step, checkpoints_to_come));
    /* Later checkpoints would be resumed in place of those that this run goes on to save. */
    return saver->overwrites ? YOKE_OK
                             : yk_set_later_checkpoints_aside(saver->options->output_dir, step);
}

int yk_saver_prune(yk_saver *saver, int64_t best_step, bool has_loaded_best)
{
    const yoke_options *options = saver->options;
    if (!saver->lock.path || !options->save_total_limit || saver->overwrites)
        return YOKE_OK;
    /* Under a limit of 1, the newest was kept beside the best only to resume from. */
    const bool drops_newest = has_loaded_best && options->save_total_limit == 1;
    const int64_t kept[] = {best_step, drops_newest ? 0 : saver->saved.last_step};
    return yk_prune_checkpoints(options->output_dir, options->save_total_limit, kept,
                                &saver->spared);
}

int yk_saver_delete_overwritten(yk_saver *saver)
{
    const int64_t kept[] = {0, 0};
    return saver->overwrites
               ? yk_prune_checkpoints(saver->options->output_dir, 0, kept, &saver->spared)
               : YOKE_OK;
}

/* Checkpoints of a loop that the caller runs. */
#include "base/file.h"
#include "checkpoint/manifest.h"
#include "train/run.h"
#include "weights/restore.h"
#include "weights/save.h"
#include "yoke/saving.h"

static int prepare(yoke_trainer *trainer)
{
    if (trainer->in_loop)
        return yk_fail(YOKE_EINVALID, "the built-in loop has checkpoints of its own");
    return trainer->optimizer.grads ? YOKE_OK : yk_optimizer_allocate(&trainer->optimizer);
}

/* Other ranks than 0 take part with no folders. */
static int stage(const yoke_trainer *trainer, const char *staging, const char *folder)
{
    YK_TRY(yk_model_stage(trainer->model, staging, NULL, false));
    YK_TRY(yk_optimizer_save(&trainer->optimizer, NULL, staging));
    if (!staging)
        return YOKE_OK;
    json_auto_t *record = yk_record_as_json(trainer);
    YK_TRY(yk_json_write(staging, YK_RUN_RECORD, record));
    return yk_manifest_stage(staging, folder);
}

int yoke_trainer_save_state(yoke_trainer *trainer, const char *folder)
{
    yk_rank *rank = trainer->model->rank;
    YK_TRY(prepare(trainer));
    if (!*trainer->run_id)
        yk_name_run(trainer);
    if (rank->index == 0) {
        yoke_save *save;
        YK_TRY(yoke_save_begin(&save, folder, YOKE_SAVE_REPLACES));
        YK_TRY(yoke_save_finish(save, stage(trainer, yoke_save_staging(save), folder)));
    } else {
        YK_TRY(stage(trainer, NULL, NULL));
    }
    return yk_wait_for_all(rank, "waiting for the state to be saved");
}

static int load(yoke_trainer *trainer, const char *folder)
{
    YK_AUTO_FREE char *path = yk_path_join(folder, YK_RUN_RECORD);
    json_auto_t *record = NULL;
    YK_TRY(yoke_save_recover(folder));
    YK_TRY(path ? yk_manifest_check(folder) : YOKE_ENOMEM);
    YK_TRY(yk_json_read(path, &record));
    YK_TRY(yoke_trainer_discard(trainer));
    YK_TRY(yk_optimizer_restore(&trainer->optimizer, folder));
    YK_TRY(yk_model_restore(trainer->model, folder));
    return yk_record_restore(trainer, record);
}

int yoke_trainer_load_state(yoke_trainer *trainer, const char *folder)
{
    if (!yk_is_folder(folder))
        return yk_fail(YOKE_ENOTFOUND, "there is no folder %s", folder);
    YK_TRY(prepare(trainer));
    int status = load(trainer, folder);
    return status ? yk_fail(status, "cannot load %s: %s", folder, yoke_error_last()) : YOKE_OK;
}

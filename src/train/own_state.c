/* Checkpoints of a loop that the caller runs. */
#include "base/file.h"
#include "checkpoint/manifest.h"
#include "train/run.h"

static int prepare(yoke_trainer *trainer)
{
    if (trainer->in_loop)
        return yk_fail(YOKE_EINVALID, "the built-in loop has checkpoints of its own");
    return trainer->optimizer.grads ? YOKE_OK
                                    : yk_optimizer_allocate(&trainer->optimizer, trainer->model);
}

int yoke_trainer_save_state(yoke_trainer *trainer, const char *folder)
{
    yk_rank *rank = trainer->model->rank;
    YK_TRY(prepare(trainer));
    if (!*trainer->run_id)
        yk_name_run(trainer);
    YK_TRY(yoke_model_save(trainer->model, folder, NULL));
    YK_TRY(yk_optimizer_save(&trainer->optimizer, trainer->model, NULL, folder));
    if (rank->index == 0) {
        json_auto_t *record = yk_record_as_json(trainer);
        YK_TRY(yk_json_write(folder, YK_RUN_RECORD, record));
        YK_TRY(yk_remove_outdated(folder, YK_MANIFEST));
        YK_TRY(yk_manifest_write(folder));
    }
    return yk_wait_for_all(rank, "waiting for the state to be saved");
}

static int load(yoke_trainer *trainer, const char *folder)
{
    YK_AUTO_FREE char *path = yk_path_join(folder, YK_RUN_RECORD);
    json_auto_t *record = NULL;
    YK_TRY(path ? yk_manifest_check(folder) : YOKE_ENOMEM);
    YK_TRY(yk_json_read(path, &record));
    YK_TRY(yoke_trainer_discard(trainer));
    YK_TRY(yk_optimizer_restore(&trainer->optimizer, trainer->model, folder));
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

/* Writes checkpoints: from a copy, on another thread, if the host has room for one. */
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>

#include "base/file.h"
#include "base/system.h"
#include "checkpoint/manifest.h"
#include "checkpoint/shelf.h"
#include "train/run.h"

#define WAITING "waiting for a checkpoint"

/* The writer reads only this, and parts of the trainer that training leaves alone. */
struct yk_saving {
    const yoke_model *model;
    const yoke_tokenizer *tokenizer;
    const yoke_options *options;
    yk_optimizer optimizer;
    json_t *state, *record;
    int64_t step, best_step;
    bool replaces_others;

    float *copy; /* the trained weights, then the optimizer's state; or NULL */
    size_t copy_size;
    pthread_t thread;
    atomic_bool has_ended;
    int status;
    char message[1024];
};

size_t yk_saving_copy_size(const yk_run *r)
{
    const yoke_trainer *trainer = r->trainer;
    const yoke_options *options = trainer->options;
    const yk_schedule *schedule = &trainer->schedule;
    yk_device *device = trainer->model->device;
    int64_t first = YK_CHOSEN(options, save_strategy, "steps") ? schedule->save_steps : INT64_MAX;
    if (YK_CHOSEN(options, save_strategy, "epoch"))
        first = schedule->steps_per_epoch;
    if (options->load_best_model_at_end || YK_CHOSEN(options, save_strategy, "best"))
        first =
            YK_MIN(first, YK_CHOSEN(options, eval_strategy, "steps") ? schedule->eval_steps
                                                                     : schedule->steps_per_epoch);
    int64_t state =
        options->save_only_model ? 0 : yk_optimizer_whole_size(&trainer->optimizer, trainer->model);
    size_t size = sizeof(float) * (size_t)(trainer->model->params.trained_size + state);
    /* Under ZeRO stage 3, no rank may hold the whole model. */
    bool is_of_use = !trainer->control.waits_for_saves && yk_saves_checkpoints(options) &&
                     first < schedule->max_steps && yk_saves_only_trained(trainer->model) &&
                     trainer->model->params.sharing.zero < 3;
    return is_of_use && (!device->is_host || size <= yk_comfortable_memory(device, 0)) ? size : 0;
}

/* Without a copy, every rank takes part. */
static int write_tensors(const yk_saving *s, const char *staging)
{
    /* To resume exactly, the weights must be saved as they are. */
    yoke_options options = *s->options;
    if (!options.save_only_model)
        options.save_dtype = "float32";
    YK_TRY(yk_model_save_copy(s->model, s->copy, staging, &options));
    if (options.save_only_model)
        return YOKE_OK;
    return yk_optimizer_save(&s->optimizer, s->model,
                             s->copy ? s->copy + s->model->params.trained_size : NULL, staging);
}

static int write_files(const yk_saving *s, const char *staging)
{
    YK_TRY(write_tensors(s, staging));
    if (s->tokenizer)
        YK_TRY(yoke_tokenizer_save(s->tokenizer, staging));
    YK_TRY(yk_json_write(staging, "trainer_state.json", s->state));
    YK_TRY(yk_json_write(staging, YK_RUN_RECORD, s->record));
    return yk_manifest_write(staging);
}

static int write_and_commit(const yk_saving *s, const char *staging)
{
    const char *folder = s->options->output_dir;
    YK_TRY(write_files(s, staging));
    if (s->replaces_others)
        YK_TRY(yk_prune_checkpoints(folder, INT64_MAX, 0, (const int64_t[]){0, 0}));
    YK_TRY(yk_commit_checkpoint(folder, s->step));
    if (!s->options->save_total_limit)
        return YOKE_OK;
    return yk_prune_checkpoints(folder, s->step, s->options->save_total_limit,
                                (const int64_t[]){s->step, s->best_step});
}

static void drop_copy(yk_saving *s)
{
    if (s->copy)
        munmap(s->copy, s->copy_size);
    s->copy = NULL;
}

static void *write_checkpoint(void *user)
{
    yk_saving *s = user;
    YK_AUTO_FREE char *staging = yk_staging_path(s->options->output_dir);
    s->status = staging ? write_and_commit(s, staging) : YOKE_ENOMEM;
    snprintf(s->message, sizeof s->message, "%s", yoke_error_last());
    if (s->status && staging)
        yk_remove_tree(staging);
    drop_copy(s);
    s->has_ended = true;
    return NULL;
}

/* Without room for it, `copy` stays NULL. */
static void make_room(yk_saving *s, size_t size)
{
    void *copy = size && size <= yk_spare_memory() / 2
                     ? mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
                     : MAP_FAILED;
    if (copy == MAP_FAILED)
        return;
    madvise(copy, size, MADV_HUGEPAGE);
    s->copy = copy;
    s->copy_size = size;
}

/* Every rank calls it, and learns whether rank 0 has one. */
static int take_copy(const yk_saving *s, bool *has_copy)
{
    yk_rank *rank = s->model->rank;
    *has_copy = s->copy != NULL;
    YK_TRY(
        yk_broadcast(rank, yk_everyone(rank), "starting to save", 0, has_copy, sizeof *has_copy));
    if (!*has_copy)
        return YOKE_OK;
    YK_TRY(yk_model_copy_trained(s->model, s->copy));
    if (s->options->save_only_model)
        return YOKE_OK;
    return yk_optimizer_copy(&s->optimizer, s->model,
                             s->copy ? s->copy + s->model->params.trained_size : NULL);
}

static void release(yk_saving *s)
{
    drop_copy(s);
    json_decref(s->state);
    json_decref(s->record);
    free(s);
}

static int report(yoke_trainer *trainer, yk_saving *s)
{
    int64_t step = s->step;
    int status = s->status;
    if (status)
        yk_error_set("checkpoint-%lld was not saved: %s%s", (long long)step, s->message,
                     status == YOKE_EIO ? ". Earlier checkpoints are whole; make room, and resume"
                                        : "");
    release(s);
    YK_TRY(status);
    free(trainer->checkpoint);
    trainer->checkpoint = yk_checkpoint_path(trainer->options->output_dir, step);
    trainer->state.checkpoint = trainer->checkpoint;
    trainer->state.checkpoint_step = step;
    return trainer->checkpoint ? yk_trainer_notify(trainer, YOKE_ON_SAVE) : YOKE_ENOMEM;
}

int yk_saving_settle(yk_run *r, bool waits)
{
    yk_saving *s = r->saving;
    if (!s || (!waits && !s->has_ended))
        return YOKE_OK;
    double started = yk_seconds();
    pthread_join(s->thread, NULL);
    r->saving = NULL;
    r->trainer->state.spent.saving += yk_seconds() - started;
    return report(r->trainer, s);
}

void yk_saving_abandon(yk_run *r)
{
    if (!r->saving)
        return;
    pthread_join(r->saving->thread, NULL);
    release(r->saving);
    r->saving = NULL;
}

int yk_save_checkpoint(yk_run *r, bool is_last)
{
    yoke_trainer *trainer = r->trainer;
    int64_t step = trainer->state.step;
    YK_TRY(yk_saving_settle(r, true));
    YK_TRY(yk_claim_output_dir(r));
    if (trainer->state.best_step == step)
        YK_TRY(yk_best_point_at(trainer, trainer->options->output_dir, step));
    double started = yk_seconds();
    trainer->progress.seconds = started - r->started;
    yk_saving *s = yk_alloc(1, sizeof *s);
    if (!s)
        return YOKE_ENOMEM;
    *s = (yk_saving){trainer->model,
                     trainer->tokenizer,
                     trainer->options,
                     trainer->optimizer,
                     yk_state_as_json(trainer),
                     yk_record_as_json(trainer),
                     step,
                     trainer->progress.best_checkpoint_step,
                     .replaces_others = r->replaces_checkpoints};
    r->replaces_checkpoints = false;
    r->saved_step = step;
    bool waits = trainer->control.waits_for_saves;
    make_room(s, is_last || waits ? 0 : r->copy_size);
    bool has_copy;
    int status = take_copy(s, &has_copy);
    if (status || !yk_is_rank_0(r)) {
        status = status || has_copy ? status : write_tensors(s, NULL);
        if (!status && waits && !(status = yk_wait_for_all(trainer->model->rank, WAITING)))
            return report(trainer, s);
        release(s);
        return status;
    }
    if (s->copy && pthread_create(&s->thread, NULL, write_checkpoint, s) == 0)
        r->saving = s;
    else
        write_checkpoint(s);
    if (waits && !s->status && (status = yk_wait_for_all(trainer->model->rank, WAITING))) {
        release(s);
        return status;
    }
    trainer->state.spent.saving += yk_seconds() - started;
    return r->saving ? YOKE_OK : report(trainer, s);
}

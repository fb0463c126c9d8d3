/* Writes checkpoints: from a copy, on another thread, if the host has room for one. */
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>

#include "base/file.h"
#include "base/log.h"
#include "base/system.h"
#include "checkpoint/folder.h"
#include "checkpoint/manifest.h"
#include "tokenizer/save.h"
#include "train/run.h"
#include "weights/save.h"

#define WAITING "waiting for a checkpoint"

/* A checkpoint repeats the whole log only while that is a small part of its size. Otherwise a run's
 * writes would grow with the square of its length. */
enum { BYTES_PER_ENTRY = 4096, LAST_ENTRIES = 100 };

/* The writer reads only this, and parts of the trainer that training leaves alone. */
struct yk_saving {
    const yoke_model *model;
    const yoke_tokenizer *tokenizer;
    const yoke_options *options;
    yk_optimizer optimizer;
    json_t *state, *record;
    int64_t step, best_step;
    int64_t earlier_step, earlier_best_step; /* as of the last checkpoint */
    const yk_steps *spared;
    bool replaces_others;

    float *copy; /* the trained weights, then the optimizer's state; or NULL */
    size_t copy_size;
    pthread_t thread;
    atomic_bool has_ended;
    int status;
    char message[1024];
};

/* As opposed to a failure of the weights, a device or a rank. */
static bool is_of_the_disk(int status)
{
    return status == YOKE_EIO || status == YOKE_EINVALID || status == YOKE_ENOTFOUND;
}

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
    int64_t state = options->save_only_model ? 0 : yk_optimizer_whole_size(&trainer->optimizer);
    size_t size = sizeof(float) * (size_t)(trainer->model->parallel->layout.trained_size + state);
    /* Under ZeRO stage 3, no rank may hold the whole model. */
    bool is_of_use = !trainer->control.waits_for_saves && yk_saves_checkpoints(options) &&
                     first < schedule->max_steps && yk_saves_only_trained(trainer->model) &&
                     trainer->model->parallel->strategy.zero_stage < 3;
    return is_of_use && (!device->is_host || size <= yk_comfortable_memory(device, 0)) ? size : 0;
}

/* Without a copy, every rank takes part: in both halves, even if rank 0 fails in the first. With
 * no folder, nothing is written. */
static int write_tensors(const yk_saving *s, const char *staging)
{
    /* To resume exactly, the weights must be saved as they are. */
    yoke_options options = *s->options;
    if (!options.save_only_model)
        options.save_dtype = "float32";
    int status = yk_model_save_copy(s->model, s->copy, staging, &options);
    if (options.save_only_model || (status && !is_of_the_disk(status)))
        return status;
    YK_TRY(yk_optimizer_save(&s->optimizer,
                             s->copy ? s->copy + s->model->parallel->layout.trained_size : NULL,
                             status ? NULL : staging));
    return status;
}

static int write_files(const yk_saving *s, const char *staging)
{
    YK_TRY(write_tensors(s, staging));
    if (s->tokenizer)
        YK_TRY(yk_tokenizer_write(s->tokenizer, staging));
    YK_TRY(yk_json_write(staging, "trainer_state.json", s->state));
    YK_TRY(yk_json_write(staging, YK_RUN_RECORD, s->record));
    return yk_manifest_write(staging);
}

/* The newest checkpoint has a link to the shared log, so that a copy of it alone is complete. */
static void pass_log_on(const yk_saving *s)
{
    const char *folder = s->options->output_dir;
    YK_AUTO_FREE char *newest = yk_checkpoint_path(folder, s->step);
    YK_AUTO_FREE char *earlier = yk_checkpoint_path(folder, s->earlier_step);
    if (!newest || !earlier)
        return;
    yk_log_file_link(folder, newest);
    yk_log_file_unlink(earlier);
}

static int write_and_commit(const yk_saving *s, const char *staging)
{
    const char *folder = s->options->output_dir;
    int64_t limit = s->replaces_others ? 1 : s->options->save_total_limit;
    YK_TRY(write_files(s, staging));
    YK_TRY(yk_commit_checkpoint(folder, s->step, s->replaces_others));
    if (json_object_get(s->record, "log"))
        pass_log_on(s);
    const int64_t kept[] = {s->step, s->replaces_others ? 0 : s->best_step};
    if (limit && yk_prune_checkpoints(folder, limit, kept, s->spared))
        yk_log_warning("an old checkpoint was not deleted: %s", yoke_error_last());
    return YOKE_OK;
}

static void drop_copy(yk_saving *s)
{
    if (s->copy)
        munmap(s->copy, s->copy_size);
    s->copy = NULL;
}

static void note_failure(yk_saving *s, int status)
{
    s->status = status;
    snprintf(s->message, sizeof s->message, "%s", yoke_error_last());
}

static void *write_checkpoint(void *user)
{
    yk_saving *s = user;
    YK_AUTO_FREE char *staging = yk_staging_path(s->options->output_dir);
    /* One that was given up beforehand only releases the other ranks. */
    int status = s->status ? write_tensors(s, NULL)
                 : staging ? write_and_commit(s, staging)
                           : YOKE_ENOMEM;
    if (status)
        note_failure(s, status);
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
    return yk_optimizer_copy(&s->optimizer,
                             s->copy ? s->copy + s->model->parallel->layout.trained_size : NULL);
}

static void release(yk_saving *s)
{
    drop_copy(s);
    json_decref(s->state);
    json_decref(s->record);
    free(s);
}

/* The run can still end with its model, unless this checkpoint is what it stops with. */
static bool is_fatal(const yoke_trainer *trainer, const yk_saving *s)
{
    bool is_all_there_is = trainer->should_stop && s->step == trainer->state.step;
    return s->status && (!is_of_the_disk(s->status) || is_all_there_is);
}

static int report_failure(yk_run *r, const yk_saving *s)
{
    if (is_fatal(r->trainer, s))
        return yk_fail(
            s->status, "checkpoint-%lld was not saved: %s%s", (long long)s->step, s->message,
            s->status == YOKE_EIO ? ". Earlier checkpoints are whole; make room, and resume" : "");
    yk_log_warning("checkpoint-%lld was not saved: %s. Earlier checkpoints are whole, and the run "
                   "goes on",
                   (long long)s->step, s->message);
    bool has_lost_best = s->best_step == s->step && s->earlier_best_step;
    return has_lost_best ? yk_list_push(&r->spared, s->earlier_best_step) : YOKE_OK;
}

/* Releases `s`. */
static int report(yk_run *r, yk_saving *s)
{
    yoke_trainer *trainer = r->trainer;
    int64_t step = s->step;
    bool has_failed = s->status;
    int status = has_failed ? report_failure(r, s) : YOKE_OK;
    release(s);
    if (has_failed)
        return status;
    r->replaces_checkpoints = false;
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
    return report(r, s);
}

void yk_saving_abandon(yk_run *r)
{
    if (!r->saving)
        return;
    pthread_join(r->saving->thread, NULL);
    release(r->saving);
    r->saving = NULL;
}

/* If the shared log cannot be written, the checkpoint has the whole log itself. */
static int describe(yk_run *r, yk_saving *s, bool is_last)
{
    const yoke_trainer *trainer = r->trainer;
    size_t entries = json_array_size(trainer->log_history);
    bool is_long =
        entries > LAST_ENTRIES && (double)entries * BYTES_PER_ENTRY > yk_checkpoint_size(trainer);
    json_t *mark = NULL;
    if (is_long && !is_last)
        yk_log_file_extend(&r->log_file, trainer->options->output_dir, trainer->log_history, &mark);
    s->state = yk_state_as_json(trainer, mark ? entries - LAST_ENTRIES : 0);
    s->record = yk_record_as_json(trainer);
    return mark ? yk_json_put(s->record, "log", mark) : YOKE_OK;
}

/* With `waits_for_saves`, every rank learns whether the checkpoint is there. */
static int share_result(yk_rank *rank, bool *is_saved)
{
    YK_TRY(yk_wait_for_all(rank, WAITING));
    return yk_broadcast(rank, yk_everyone(rank), WAITING, 0, is_saved, sizeof *is_saved);
}

/* The part of another rank than 0. Releases `s`. */
static int assist(yk_run *r, yk_saving *s)
{
    bool has_copy, is_saved = false;
    int status = take_copy(s, &has_copy);
    if (!status && !has_copy)
        status = write_tensors(s, NULL);
    if (!status && r->trainer->control.waits_for_saves)
        status = share_result(s->model->rank, &is_saved);
    if (!status && is_saved)
        return report(r, s);
    release(s);
    return status;
}

/* Rank 0's part. It leaves `s` to the caller, or to a thread in `r->saving`. */
static int lead(yk_run *r, yk_saving *s, bool is_last)
{
    bool waits = r->trainer->control.waits_for_saves, has_copy;
    YK_TRY(describe(r, s, is_last));
    int status = yk_check_room_for_checkpoint(r);
    if (status)
        note_failure(s, status);
    make_room(s, is_last || waits || status ? 0 : r->copy_size);
    YK_TRY(take_copy(s, &has_copy));
    if (s->copy && pthread_create(&s->thread, NULL, write_checkpoint, s) == 0) {
        r->saving = s;
        return YOKE_OK;
    }
    write_checkpoint(s);
    if (waits && !is_fatal(r->trainer, s))
        return share_result(s->model->rank, &(bool){!s->status});
    return YOKE_OK;
}

int yk_save_checkpoint(yk_run *r, bool is_last)
{
    yoke_trainer *trainer = r->trainer;
    int64_t step = trainer->state.step, earlier_best_step = trainer->progress.best_checkpoint_step;
    YK_TRY(yk_saving_settle(r, true));
    YK_TRY(yk_claim_output_dir(r));
    if (trainer->state.best_step == step)
        YK_TRY(yk_best_point_at(trainer, trainer->options->output_dir, step));
    double started = yk_seconds();
    trainer->progress.seconds = started - r->started;
    yk_saving *s = yk_alloc(1, sizeof *s);
    if (!s)
        return YOKE_ENOMEM;
    *s = (yk_saving){.model = trainer->model,
                     .tokenizer = trainer->tokenizer,
                     .options = trainer->options,
                     .optimizer = trainer->optimizer,
                     .step = step,
                     .best_step = trainer->progress.best_checkpoint_step,
                     .earlier_step = trainer->state.checkpoint_step,
                     .earlier_best_step = earlier_best_step,
                     .spared = &r->spared,
                     .replaces_others = r->replaces_checkpoints};
    r->saved_step = step;
    if (!yk_is_rank_0(r))
        return assist(r, s);
    int status = lead(r, s, is_last);
    trainer->state.spent.saving += yk_seconds() - started;
    if (status)
        release(s);
    return status || r->saving ? status : report(r, s);
}

/* Writes checkpoints: from a copy, on another thread, if the host has room for one. */
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>

#include "base/file.h"
#include "base/log.h"
#include "base/system.h"
#include "checkpoint/manifest.h"
#include "checkpoint/private.h"
#include "runtime/executor.h"
#include "tokenizer/save.h"
#include "weights/save.h"

#define WAITING "waiting for a checkpoint"

/* A checkpoint repeats the whole log only while that is a small part of its size. Otherwise a run's
 * writes would grow with the square of its length. */
enum { BYTES_PER_ENTRY = 4096, LAST_ENTRIES = 100 };

/* The writer reads only this, and parts of the model that training leaves alone. */
struct yk_writer {
    const yoke_model *model;
    const yoke_tokenizer *tokenizer;
    const yoke_options *options;
    yk_optimizer optimizer;
    json_t *state, *record, *attached;
    int64_t step, best_step;
    int64_t earlier_step, earlier_best_step; /* as of the last checkpoint */
    const yk_steps *spared;
    const yk_names *earlier_runs;
    yk_if_present if_present;

    float *copy; /* the trained weights, then the optimizer's state; or NULL */
    size_t copy_size;
    pthread_t thread;
    atomic_bool has_ended;
    int status;
    char message[1024];
};

/* As opposed to a failure of the weights, a device or a rank. */
static bool is_disk_error(int status)
{
    return status == YOKE_EIO || status == YOKE_EINVALID || status == YOKE_ENOTFOUND;
}

void yk_saver_plan_copy(yk_saver *saver)
{
    const yoke_model *model = saver->model;
    const int64_t state =
        saver->options->save_only_model ? 0 : yk_optimizer_whole_size(saver->optimizer);
    const size_t size = sizeof(float) * (size_t)(model->parallel->layout.trained_size + state);
    /* Under ZeRO stage 3, no rank may hold the whole model. */
    const bool can_copy = model->rank->index == 0 && yk_saves_only_trained(model) &&
                          model->parallel->strategy.zero_stage < 3;
    if (can_copy && (!model->device->is_host || size <= yk_comfortable_memory(model->device, 0)))
        saver->saved.copy_size = size;
}

/* Without a copy, every rank takes part: in both halves, even if rank 0 fails in the first. With
 * no folder, nothing is written. */
static int write_tensors(const yk_writer *writer, const char *staging)
{
    /* To resume exactly, the weights must be saved as they are. */
    yoke_options options = *writer->options;
    if (!options.save_only_model)
        options.save_dtype = "float32";
    int status = yk_model_save_copy(writer->model, writer->copy, staging, &options);
    if (options.save_only_model || (status && !is_disk_error(status)))
        return status;
    YK_TRY(yk_optimizer_save(
        &writer->optimizer,
        writer->copy ? writer->copy + writer->model->parallel->layout.trained_size : NULL,
        status ? NULL : staging));
    return status;
}

static int write_attached(const yk_writer *writer, const char *staging)
{
    const char *name;
    json_t *bytes;
    json_object_foreach (writer->attached, name, bytes) {
        YK_AUTO_FREE char *path = yk_path_join(staging, name);
        YK_TRY(path ? yk_write_file(path, json_string_value(bytes), json_string_length(bytes))
                    : YOKE_ENOMEM);
    }
    return YOKE_OK;
}

static int write_files(const yk_writer *writer, const char *staging)
{
    YK_TRY(write_tensors(writer, staging));
    if (writer->tokenizer)
        YK_TRY(yk_tokenizer_write(writer->tokenizer, staging));
    YK_TRY(yk_json_write(staging, "trainer_state.json", writer->state));
    YK_TRY(yk_json_write(staging, YK_RUN_RECORD, writer->record));
    YK_TRY(write_attached(writer, staging));
    return yk_manifest_write(staging);
}

/* The newest checkpoint has a link to the shared log, so that a copy of it alone is complete. */
static void pass_log_on(const yk_writer *writer)
{
    const char *folder = writer->options->output_dir;
    YK_AUTO_FREE char *newest = yk_checkpoint_path(folder, writer->step);
    YK_AUTO_FREE char *earlier = yk_checkpoint_path(folder, writer->earlier_step);
    if (!newest || !earlier)
        return;
    yk_log_file_link(folder, newest);
    yk_log_file_unlink(earlier);
}

static int write_and_commit(const yk_writer *writer, const char *staging)
{
    const char *folder = writer->options->output_dir;
    YK_TRY(write_files(writer, staging));
    YK_TRY(yk_commit_checkpoint(folder, writer->step, writer->if_present));
    if (json_object_get(writer->record, "log"))
        pass_log_on(writer);
    const bool replaces_others = writer->if_present == YK_REPLACES;
    const yk_retention rule = {
        .limit = replaces_others ? 1 : writer->options->save_total_limit,
        .kept = {writer->step, replaces_others ? 0 : writer->best_step},
        .spared = writer->spared,
        .earlier = writer->earlier_runs,
    };
    if (rule.limit && yk_prune_checkpoints(folder, &rule))
        yk_log_warning("an old checkpoint was not deleted: %s", yoke_error_last());
    return YOKE_OK;
}

static void drop_copy(yk_writer *writer)
{
    if (writer->copy)
        munmap(writer->copy, writer->copy_size);
    writer->copy = NULL;
}

static void note_failure(yk_writer *writer, int status)
{
    writer->status = status;
    snprintf(writer->message, sizeof writer->message, "%s", yoke_error_last());
}

static void *write_checkpoint(void *user)
{
    yk_writer *writer = user;
    YK_AUTO_FREE char *staging = yk_staging_path(writer->options->output_dir);
    /* A save that has failed already writes nothing, but the other ranks still wait for it. */
    int status = writer->status ? write_tensors(writer, NULL)
                 : staging      ? write_and_commit(writer, staging)
                                : YOKE_ENOMEM;
    if (status)
        note_failure(writer, status);
    if (writer->status && staging)
        yk_remove_tree(staging);
    drop_copy(writer);
    writer->has_ended = true;
    return NULL;
}

/* Maps the writer's `copy`, which stays NULL if the host lacks the memory. */
static void make_room(yk_writer *writer, size_t size)
{
    void *copy = size && size <= yk_spare_memory() / 2
                     ? mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
                     : MAP_FAILED;
    if (copy == MAP_FAILED)
        return;
    madvise(copy, size, MADV_HUGEPAGE);
    writer->copy = copy;
    writer->copy_size = size;
}

/* Fills rank 0's `copy`. Every rank calls it, and learns whether there is one. */
static int take_copy(const yk_writer *writer, bool *has_copy)
{
    yk_rank *rank = writer->model->rank;
    *has_copy = writer->copy != NULL;
    YK_TRY(
        yk_broadcast(rank, yk_everyone(rank), "starting to save", 0, has_copy, sizeof *has_copy));
    if (!*has_copy)
        return YOKE_OK;
    YK_TRY(yk_model_copy_trained(writer->model, writer->copy));
    if (writer->options->save_only_model)
        return YOKE_OK;
    return yk_optimizer_copy(
        &writer->optimizer,
        writer->copy ? writer->copy + writer->model->parallel->layout.trained_size : NULL);
}

static void release(yk_writer *writer)
{
    drop_copy(writer);
    json_decref(writer->state);
    json_decref(writer->record);
    json_decref(writer->attached);
    free(writer);
}

/* A run can do without a checkpoint, unless that is all that it leaves. */
static bool is_fatal(const yk_writer *writer, bool is_stopping)
{
    return writer->status && (!is_disk_error(writer->status) || is_stopping);
}

static int report_failure(yk_saver *saver, const yk_writer *writer, bool is_stopping)
{
    if (is_fatal(writer, is_stopping))
        return yk_fail(writer->status, "checkpoint-%lld was not saved: %s%s",
                       (long long)writer->step, writer->message,
                       writer->status == YOKE_EIO
                           ? ". Earlier checkpoints are whole; make room, and resume"
                           : "");
    yk_log_warning("checkpoint-%lld was not saved: %s. Earlier checkpoints are whole, and the run "
                   "goes on",
                   (long long)writer->step, writer->message);
    bool has_lost_best = writer->best_step == writer->step && writer->earlier_best_step;
    return has_lost_best ? yk_list_push(&saver->claim.spared, writer->earlier_best_step) : YOKE_OK;
}

static int report(yk_saver *saver, const yk_writer *writer, bool is_stopping, bool *is_saved)
{
    if (writer->status)
        return report_failure(saver, writer, is_stopping);
    saver->overwrites = false;
    free(saver->saved.newest);
    saver->saved.newest = yk_checkpoint_path(saver->options->output_dir, writer->step);
    saver->saved.newest_step = writer->step;
    *is_saved = saver->saved.newest != NULL;
    return *is_saved ? YOKE_OK : YOKE_ENOMEM;
}

int yk_saver_settle(yk_saver *saver, bool waits, int64_t stopping_step, bool *is_saved)
{
    yk_writer *writer = saver->background;
    *is_saved = false;
    if (!writer || (!waits && !writer->has_ended))
        return YOKE_OK;
    pthread_join(writer->thread, NULL);
    saver->background = NULL;
    int status = report(saver, writer, writer->step == stopping_step, is_saved);
    release(writer);
    return status;
}

void yk_abandon_writer(yk_saver *saver)
{
    if (!saver->background)
        return;
    pthread_join(saver->background->thread, NULL);
    release(saver->background);
    saver->background = NULL;
}

/* A new array, which later entries of the log leave as it is. */
static json_t *entries_from(const json_t *log, size_t first)
{
    json_auto_t *entries = json_array();
    for (size_t i = first; i < json_array_size(log); i++)
        if (json_array_append(entries, json_array_get(log, i)) != 0)
            return NULL;
    return json_incref(entries);
}

/* If the shared log cannot be written, the checkpoint has the whole log itself. */
static int take_log(yk_saver *saver, yk_writer *writer, bool is_last)
{
    const json_t *log = json_object_get(writer->state, "log_history");
    const size_t entries = json_array_size(log);
    const bool is_long =
        entries > LAST_ENTRIES && (double)entries * BYTES_PER_ENTRY > yk_checkpoint_size(saver);
    json_t *mark = NULL;
    if (is_long && !is_last)
        yk_log_file_extend(&saver->log_file, saver->options->output_dir, log, &mark);
    const size_t first = mark ? entries - LAST_ENTRIES : 0;
    if (mark)
        YK_TRY(yk_json_put(writer->record, "log", mark));
    return yk_json_put(writer->state, "log_history", entries_from(log, first));
}

/* Every rank learns whether the checkpoint is there. */
static int share_result(yk_rank *rank, bool *is_saved)
{
    YK_TRY(yk_wait_for_all(rank, WAITING));
    return yk_broadcast(rank, yk_everyone(rank), WAITING, 0, is_saved, sizeof *is_saved);
}

/* The part of another rank than 0, which sends it the tensors. */
static int assist(yk_saver *saver, const yk_writer *writer, bool waits, bool *is_saved)
{
    bool has_copy, is_there = false;
    YK_TRY(take_copy(writer, &has_copy));
    if (!has_copy)
        YK_TRY(write_tensors(writer, NULL));
    if (waits)
        YK_TRY(share_result(saver->model->rank, &is_there));
    return is_there ? report(saver, writer, false, is_saved) : YOKE_OK;
}

/* Rank 0's part. It may hand the writer to a thread. */
static int lead(yk_saver *saver, yk_writer *writer, const yk_checkpoint *checkpoint, bool *is_saved)
{
    bool has_copy;
    YK_TRY(yk_begin_saving(saver));
    YK_TRY(take_log(saver, writer, checkpoint->is_last));
    writer->attached = saver->attached ? yk_json_copy(saver->attached) : json_object();
    if (!writer->attached)
        return yk_fail(YOKE_ENOMEM, "out of memory");
    int status = checkpoint->is_stopping ? YOKE_OK : yk_check_room_for_checkpoint(saver);
    if (status)
        note_failure(writer, status);
    else if (!checkpoint->is_last && !checkpoint->waits)
        make_room(writer, saver->saved.copy_size);
    YK_TRY(take_copy(writer, &has_copy));
    if (has_copy && pthread_create(&writer->thread, NULL, write_checkpoint, writer) == 0) {
        saver->background = writer;
        return YOKE_OK;
    }
    write_checkpoint(writer);
    if (checkpoint->waits && !is_fatal(writer, checkpoint->is_stopping))
        YK_TRY(share_result(saver->model->rank, &(bool){!writer->status}));
    return report(saver, writer, checkpoint->is_stopping, is_saved);
}

int yk_saver_save(yk_saver *saver, const yk_checkpoint *checkpoint, bool *is_saved)
{
    *is_saved = false;
    YK_TRY(yk_saver_claim(saver));
    yk_writer *writer = yk_alloc(1, sizeof *writer);
    if (!writer)
        return YOKE_ENOMEM;
    *writer = (yk_writer){
        .model = saver->model,
        .tokenizer = checkpoint->tokenizer,
        .options = saver->options,
        .optimizer = *saver->optimizer,
        .state = json_incref(checkpoint->state),
        .record = json_incref(checkpoint->record),
        .step = checkpoint->step,
        .best_step = checkpoint->best_step,
        .earlier_step = saver->saved.newest_step,
        .earlier_best_step = checkpoint->earlier_best_step,
        .spared = &saver->claim.spared,
        .earlier_runs = &saver->earlier,
        .if_present = saver->overwrites                 ? YK_REPLACES
                      : saver->claim.keeps_earlier_runs ? YK_JOINS
                                                        : YK_SETS_ASIDE,
    };
    saver->saved.last_step = checkpoint->step;
    int status = saver->model->rank->index == 0
                     ? lead(saver, writer, checkpoint, is_saved)
                     : assist(saver, writer, checkpoint->waits, is_saved);
    if (saver->background != writer)
        release(writer);
    return status;
}

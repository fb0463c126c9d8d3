/* A run's checkpoints in its output folder. The saver locks the folder, checks the disk, writes
 * each checkpoint (in the background if the host has room for a copy) and prunes old ones. All
 * ranks make the same calls, and rank 0 alone touches the files. */
#ifndef YK_CHECKPOINT_SAVER_H
#define YK_CHECKPOINT_SAVER_H

#include "optim/optimizer.h"
#include "yoke/tokenizer.h"

typedef struct yk_saver yk_saver;

/* The arguments must outlive it. It touches no file until the folder is claimed. */
int yk_saver_new(yk_saver **out, const yoke_model *model, const yk_optimizer *optimizer,
                 const yoke_options *options);
void yk_saver_free(yk_saver *saver);

typedef struct {
    char *newest; /* the newest checkpoint that is whole, or NULL */
    int64_t newest_step;
    int64_t last_step; /* of the last one that was begun, which may be unfinished or have failed */
    size_t copy_size;  /* host memory for training to go on while one is written; or 0 */
} yk_saved;

const yk_saved *yk_saver_saved(const yk_saver *saver);

/* include/yoke/saving.h has these four, for a trainer. */
void yk_saver_keep_earlier_runs(yk_saver *saver);
int yk_saver_add_source(yk_saver *saver, const char *folder);
int yk_saver_attach(yk_saver *saver, const char *name, const void *data, size_t size);
int yk_saver_set_parameter_groups(yk_saver *saver, const char *json);

/* Borrowed, or NULL. */
const json_t *yk_saver_parameter_groups(const yk_saver *saver);

/* Takes the lock, and refuses another run's checkpoints unless this one keeps or overwrites them.
 * Does nothing if the folder has been claimed. */
int yk_saver_claim(yk_saver *saver);

/* Waits for a background save without reporting it, and unlocks the folder. */
void yk_saver_release(yk_saver *saver);

/* Sets `copy_size`, for a run that will save before its last step and need not wait for that. */
void yk_saver_plan_copy(yk_saver *saver);

/* Makes a resumed checkpoint the newest. */
int yk_saver_resume(yk_saver *saver, const char *path, int64_t step);

/* Before a run goes on from `step`: fails unless the disk has room for its checkpoints and final
 * model, and sets later checkpoints aside. So it does an earlier run's, if it plans to save any. */
int yk_saver_begin(yk_saver *saver, int64_t step, int64_t checkpoints_to_come);

/* What a checkpoint holds besides the tensors, and how it is saved. */
typedef struct {
    int64_t step;
    int64_t best_step, earlier_best_step; /* of the best checkpoint, with this one and without */
    const yoke_tokenizer *tokenizer;      /* may be NULL */
    json_t *state;    /* trainer_state.json. Only rank 0 has it, and may change it. */
    json_t *record;   /* yoke_run.json, likewise */
    bool is_last;     /* training ends here, so there is no point in the background */
    bool is_stopping; /* training was interrupted, so this is all that the run leaves */
    bool waits;       /* all ranks wait for it, and learn whether it is saved */
} yk_checkpoint;

/* Call yk_saver_settle() first. `*is_saved` says that `newest` has changed. A failure of the disk
 * is only a warning, unless the run `is_stopping`. */
int yk_saver_save(yk_saver *saver, const yk_checkpoint *checkpoint, bool *is_saved);

/* Reports, in the same way, a background save that has ended, or with `waits` any.
 * `stopping_step` is where training was interrupted, or -1. */
int yk_saver_settle(yk_saver *saver, bool waits, int64_t stopping_step, bool *is_saved);

/* At the end of training, applies --save_total_limit. */
int yk_saver_prune(yk_saver *saver, int64_t best_step, bool has_loaded_best);

/* Once a run that wrote no checkpoint has its result, deletes those of the run that it overwrites.
 * Left there, they would be resumed in place of that result. */
int yk_saver_delete_overwritten(yk_saver *saver);

#endif

/* One call of the built-in loop, and the parts that it is made of. */
#ifndef YK_TRAIN_RUN_H
#define YK_TRAIN_RUN_H

#include "checkpoint/folder.h"
#include "checkpoint/lock.h"
#include "checkpoint/log_file.h"
#include "data/order.h"
#include "train/trainer.h"

typedef struct yk_saving yk_saving;

/* Set the trainer and the data, and zero the rest. */
typedef struct {
    yk_log_file log_file; /* first, for its alignment */
    yoke_trainer *trainer;
    const yoke_dataset *train, *validation; /* the first is NULL if the trainer has a feed */

    yk_workload workload, validation_workload;
    yk_order order;
    double started; /* as if the run had never been broken off */

    yk_lock lock;
    char *resumed_from;
    json_t *resumed_record;
    bool replaces_checkpoints; /* those in the folder are another run's */
    yk_steps spared;           /* checkpoints that are never pruned */
    int64_t saved_step;
    size_t copy_size;  /* host memory for training to go on while a checkpoint is written; or 0 */
    yk_saving *saving; /* in the background; or NULL */
} yk_run;

/* That rank alone has the lock and writes files. */
static inline bool yk_is_rank_0(const yk_run *r)
{
    return r->trainer->model->rank->index == 0;
}

/* prepare.c. Between them, everything that can be known to fail does so before the first step. */
void yk_name_run(yoke_trainer *trainer);
int yk_run_survey(yk_run *r);
int yk_run_schedule(yk_run *r);
int yk_run_plan(yk_run *r);
void yk_run_release(yk_run *r);

/* resume.c. The first finds the checkpoint, if the options ask for one. */
int yk_resume_find(yk_run *r);
int yk_resume_check(const yk_run *r);
int yk_resume_load(yk_run *r);

/* saving.c. A checkpoint may be written in the background unless it `is_last`. */
size_t yk_saving_copy_size(const yk_run *r);
int yk_save_checkpoint(yk_run *r, bool is_last);

/* Reports a background save that has ended, or with `waits` any. */
int yk_saving_settle(yk_run *r, bool waits);

/* Waits for it without a word, after another failure. */
void yk_saving_abandon(yk_run *r);

/* best.c */
int yk_best_check(const yoke_trainer *trainer);
double yk_best_metric(const yoke_trainer *trainer); /* of the last evaluation */
int yk_best_judge(yk_run *r, double value);
int yk_best_point_at(yoke_trainer *trainer, const char *folder, int64_t step);
bool yk_best_is_out_of_patience(const yoke_trainer *trainer);
int yk_best_finish(yk_run *r);

/* output_dir.c. Takes the lock, and refuses another run's checkpoints unless the options overwrite
 * them. */
int yk_claim_output_dir(yk_run *r);

/* Fails if saving a model and its results in `folder` would replace or delete an input. */
int yk_refuse_saving_over_inputs(const yoke_options *options, const yoke_model *model,
                                 const char *folder);

/* disk_space.c. The first checks the rest of the run; the second keeps the next checkpoint from
 * taking the final model's room. */
int yk_check_disk_space(const yk_run *r);
int yk_check_room_for_checkpoint(const yk_run *r);
double yk_checkpoint_size(const yoke_trainer *trainer);

#endif

/* The saver's state, for the files of this folder alone. */
#ifndef YK_CHECKPOINT_PRIVATE_H
#define YK_CHECKPOINT_PRIVATE_H

#include "checkpoint/folder.h"
#include "checkpoint/log_file.h"
#include "checkpoint/output_dir.h"
#include "checkpoint/saver.h"

typedef struct yk_writer yk_writer;

struct yk_saver {
    const yoke_model *model;
    const yk_optimizer *optimizer;
    const yoke_options *options;

    yk_claim claim;
    bool overwrites;  /* the checkpoints in the folder are another run's, and are to be deleted */
    yk_names earlier; /* earlier runs' checkpoints that may be pruned, oldest first */
    bool has_begun_saving;    /* until then, earlier runs' checkpoints are left as they lie */
    json_t *attached;         /* a caller's files, as strings of bytes under their names; or NULL */
    json_t *parameter_groups; /* or NULL */
    yk_saved saved;
    yk_writer *background; /* or NULL */
    yk_log_file log_file;
};

/* saver.c. Sets an earlier run's checkpoints aside, and lists those that the limit counts. Only the
 * first call does anything. */
int yk_begin_saving(yk_saver *saver);

/* disk_space.c. The first checks the rest of the run; the second keeps the next checkpoint from
 * taking the final model's room, which under --overwrite_output_dir earlier runs give up. */
int yk_check_disk_space(const yk_saver *saver, int64_t step, int64_t checkpoints_to_come);
int yk_check_room_for_checkpoint(const yk_saver *saver);
double yk_checkpoint_size(const yk_saver *saver);

/* writer.c. Waits for a background save, and reports nothing. */
void yk_abandon_writer(yk_saver *saver);

#endif

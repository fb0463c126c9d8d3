/* Saving several files into a folder as one change, and what a caller may add to a trainer's
 * checkpoints. See docs/checkpoints.md. */
#ifndef YOKE_SAVING_H
#define YOKE_SAVING_H

#include "yoke/common.h"

typedef struct yoke_save yoke_save;
typedef struct yoke_trainer yoke_trainer;

/** A save's policy: what becomes of a file with a new one's name, if yoke did not write it. */
enum {
    YOKE_SAVE_REPLACES,   /**< the user has asked for that */
    YOKE_SAVE_SETS_ASIDE, /**< it moves into a new folder set-aside-N, with a warning */
    YOKE_SAVE_REFUSES,    /**< the save fails with YOKE_EINVALID, and changes nothing */
    YOKE_SAVE_KEEPS_ALL,  /**< it is set aside, and so are yoke's own files that would be lost */
};

/**
 * Start a save into `folder`, which is created if needed. Other saves there wait until this one
 * has finished. Every function that saves a model, a tokenizer or results makes such a save; give
 * them yoke_save_staging() to make one of several.
 *
 * @param[out] out The save, or NULL on failure. End it with yoke_save_finish().
 */
YOKE_API int yoke_save_begin(yoke_save **out, const char *folder, int policy);

/** An empty folder to write the new files in. Owned by the save. */
YOKE_API const char *yoke_save_staging(const yoke_save *save);

/**
 * If `status` is YOKE_OK, move the new files into the folder, list them there as yoke's, and delete
 * those of yoke's that they outdate. Otherwise drop them. Releases the save.
 *
 * @return The first failure.
 */
YOKE_API int yoke_save_finish(yoke_save *save, int status);

/** Finish any save that was killed while its files moved in. Loading and saving do so themselves.
 */
YOKE_API int yoke_save_recover(const char *folder);

/**
 * If `output_dir` holds checkpoints that the built-in loop does not resume, have it move them into
 * a new folder set-aside-N, where `save_total_limit` counts them. Otherwise it refuses them, or
 * with `overwrite_output_dir` deletes them.
 */
YOKE_API void yoke_trainer_keep_earlier_runs(yoke_trainer *trainer);

/**
 * Name a folder that the run was loaded from without the library's knowledge. If it is one of the
 * checkpoints, it stays where it is. A name that is no folder does nothing.
 */
YOKE_API int yoke_trainer_add_source(yoke_trainer *trainer, const char *folder);

/**
 * Give each later checkpoint of the built-in loop a file, which is written, checked and deleted
 * with the checkpoint's own. It replaces any that was attached under that name. Only rank 0's
 * count.
 *
 * @param name A plain name that none of the checkpoint's own files has.
 * @param data Copied.
 */
YOKE_API int yoke_trainer_attach_file(yoke_trainer *trainer, const char *name, const void *data,
                                      size_t size);

/**
 * Accept what has been done to a checkpoint's own files: list the changed ones with their new
 * checksums, and drop the deleted. Otherwise the checkpoint counts as damaged.
 */
YOKE_API int yoke_checkpoint_accept_changes(const char *checkpoint);

/**
 * PyTorch saves an optimizer's state by the positions of its parameters. Say which tensors those
 * are, to resume such a file whose groups are not the two that Trainer makes.
 *
 * @param json An array for each group, with each parameter's name in the model, or null for one
 * that the model lacks.
 */
YOKE_API int yoke_trainer_set_parameter_groups(yoke_trainer *trainer, const char *json);

#endif

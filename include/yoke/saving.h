/* Saving several files into a folder as one change. See docs/checkpoints.md. */
#ifndef YOKE_SAVING_H
#define YOKE_SAVING_H

#include "yoke/common.h"

typedef struct yoke_save yoke_save;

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

#endif

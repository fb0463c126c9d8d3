/* Writing a model as a part of a larger save. */
#ifndef YK_WEIGHTS_SAVE_H
#define YK_WEIGHTS_SAVE_H

#include "weights/model.h"

/* The files of yoke_model_save() or yoke_model_save_merged(), straight into a staging folder.
 * Every rank calls it. If rank 0 has no folder it writes nothing, and only releases the others. */
int yk_model_stage(const yoke_model *model, const char *folder, const yoke_options *options,
                   bool merges);

/* The bytes of the weights that yoke_model_save() writes: of all, and at least of the largest
 * file. */
typedef struct {
    double all, largest_file;
} yk_saved_bytes;

yk_saved_bytes yk_model_saved_bytes(const yoke_model *model, const yoke_options *options,
                                    bool in_fp32);

#endif

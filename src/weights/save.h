/* Writes a model as `save_pretrained` does: whole, as an adapter, or with its adapter merged in. */
#ifndef YK_WEIGHTS_SAVE_H
#define YK_WEIGHTS_SAVE_H

#include "weights/model.h"

/* The files of yoke_model_save(), or of the merged model, straight into a staging folder.
 * Every rank calls it. If rank 0 has no folder it writes nothing, and only releases the others. */
int yk_model_stage(const yoke_model *model, const char *folder, const yoke_options *options,
                   bool merges);

/* yoke_model_write(): the weights that a load would give a model that is only declared. Its files
 * must be open. */
int yk_model_save_initial(const yoke_model *model, const yoke_model_source *given,
                          const char *folder, const yoke_options *options, bool merges);

/* The same straight into a staging folder. */
int yk_model_stage_initial(const yoke_model *model, const yoke_model_source *given,
                           const char *folder, const yoke_options *options, bool merges);

/* Whether yoke_model_save() writes the trained weights and no others. */
bool yk_saves_only_trained(const yoke_model *model);

/* Every rank calls it. Rank 0 gets those weights in `trained`: the layout's `trained_size` floats.
 */
int yk_model_copy_trained(const yoke_model *model, float *trained);

/* yk_model_stage() for such a model, from that copy. It leaves the device and the other ranks
 * alone, so any thread may call it. With a NULL copy it reads the device, on every rank. */
int yk_model_save_copy(const yoke_model *model, const float *trained, const char *folder,
                       const yoke_options *options);

/* A tensor's name in the files that yoke_model_save() writes. Release it with free(). */
char *yk_saved_name(const yoke_model *model, const yk_hub_tensor *tensor);

/* The bytes of the weights that yoke_model_save() writes: of all, and at least of the largest
 * file. */
typedef struct {
    double all, largest_file;
} yk_saved_bytes;

yk_saved_bytes yk_model_saved_bytes(const yoke_model *model, const yoke_options *options,
                                    bool in_fp32);

#endif

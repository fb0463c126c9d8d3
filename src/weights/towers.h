/* What a wrapper has beside its text model: the towers' tensors and the processor's files. They are
 * only saved again. The tensors stay where they came from, in files that are held open or in the
 * caller's memory. */
#ifndef YK_WEIGHTS_TOWERS_H
#define YK_WEIGHTS_TOWERS_H

#include "weights/model.h"

/* Gives a wrapper its `towers`, from `repo` or else from the caller. Either may be NULL. An
 * adapter's folder, if there is one, has the first say on the processor. */
int yk_towers_open(yoke_model *model, yk_repo *repo, yk_repo *adapter, const yk_given_towers *given,
                   const yoke_options *options);

/* The rest take NULL too, which has nothing. */
void yk_towers_free(yk_towers *towers);

size_t yk_towers_count(const yk_towers *towers);

/* A tensor for yk_weights_save(), which one thread at a time may read. */
const yk_tensor_info *yk_towers_at(const yk_towers *towers, size_t index);

/* Whether the files have the older naming of weights/text_names.h, which a save then keeps. */
bool yk_towers_have_older_naming(const yk_towers *towers);

int yk_towers_save_processor(const yk_towers *towers, const char *folder);

#endif

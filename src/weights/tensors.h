/* A model's tensors by their Hub names, and the part of each that lies on this rank. */
#ifndef YK_WEIGHTS_TENSORS_H
#define YK_WEIGHTS_TENSORS_H

#include "parallel/shard.h"
#include "weights/model.h"

int yk_find_tensor(const yoke_model *model, const char *name, const yk_hub_tensor **tensor);

/* Freezes the tensors that `given` lists. */
int yk_model_freeze(yoke_model *model, const yoke_model_source *given);

/* The JSON of yoke_model_describe(). */
int yk_describe_tensors(const yoke_model *model, char **json);

static inline const yk_bucket *yk_bucket_of_tensor(const yoke_model *model,
                                                   const yk_hub_tensor *tensor)
{
    return yk_bucket_of(&model->parallel->layout, tensor->param);
}

/* yk_fetch_weights() or yk_fetch_weights_for_all(). */
typedef int (*yk_weights_fetcher)(const yk_parallel *parallel, const yk_param *param, int64_t first,
                                  int64_t count, float *out);

/* All values of a tensor whose parameter has parts, dequantized and in the Hub's layout. */
int yk_fetch_part(const yoke_model *model, const yk_hub_tensor *tensor, yk_weights_fetcher fetch,
                  float *out);

/* The part of a shard of its bucket that lies in a tensor, numbered from the tensor's start. If
 * its parameter has parts, these are 32-bit words. */
yk_shard yk_shard_in_tensor(const yoke_model *model, yk_shard shard, const yk_hub_tensor *tensor);

/* Such parts of the shards of parallel/shard.h. `grads` has been through the gradient sync. */
yk_shard yk_resident_weights(const yoke_model *model, const yk_hub_tensor *tensor);
yk_shard yk_owned_weights(const yoke_model *model, const yk_hub_tensor *tensor);
yk_shard yk_owned_grads(const yoke_model *model, float *grads, const yk_hub_tensor *tensor);

#endif

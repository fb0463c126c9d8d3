#ifndef YK_WEIGHTS_MODEL_H
#define YK_WEIGHTS_MODEL_H

#include "base/hash.h"
#include "comm/rank.h"
#include "models/config.h"
#include "yoke/tensors.h"

typedef struct yk_boundary yk_boundary;
typedef struct yk_sync yk_sync;

struct yoke_model {
    yoke_config *config;
    json_t *generation_config;
    json_t *adapter; /* adapter_config.json, if it has LoRA */
    yk_device *device;
    yk_params params;
    yk_catalog catalog;
    void *layers;     /* the family's struct, with its blocks */
    char *source;     /* the folder or Hub name that it was loaded from, or NULL */
    yk_digest origin; /* of its config, and a sample of each tensor that it was loaded from */

    yk_rank *rank;
    yk_boundary *boundaries; /* what enters each section */
    yk_sync *sync;
    int batch_ranks; /* that take a per-device batch; a split that was not asked for changes none */
    char strategy[320]; /* how the ranks divide it, and why */
};

/* The ranks that run one copy of the model between them. */
static inline yk_group yk_stages_of(const yoke_model *model)
{
    const yk_parallelism *s = &model->params.parallelism;
    return (yk_group){s->replica * s->stages, 1, s->stages};
}

/* The ranks that run the same stage as this one. */
static inline yk_group yk_replicas_of(const yoke_model *model)
{
    const yk_parallelism *s = &model->params.parallelism;
    return (yk_group){s->stage, s->stages, s->replicas};
}

/* Only that stage has losses and logits. */
static inline bool yk_is_last_stage(const yoke_model *model)
{
    return model->params.parallelism.stage == model->params.parallelism.stages - 1;
}

/* Makes the flag false on every stage of this replica if it is on any. */
int yk_on_all_stages(const yoke_model *model, bool *flag);

/* This replica's run of the rows from `first` to `end`, with about its share of their cost. */
yk_range yk_replica_rows(const yoke_model *model, size_t first, size_t end,
                         int64_t (*cost_of)(void *user, size_t row), void *user);

/* yoke_model_load() for a model with no weights, which can only be planned for. */
int yk_model_dry_run(yoke_model **out, const char *name_or_path, const yoke_config *config,
                     const yoke_options *options);

/* Checks the catalog against the files of the model called `name`, and warns about tensors that
 * either lacks. */
int yk_model_match_files(const yoke_model *model, const char *name);

int yk_model_note_origin(yoke_model *model);

/* Takes what this rank keeps of each tensor from the caller or the files, and draws the others. */
int yk_model_fill_weights(yoke_model *model, const yoke_model_source *given, uint64_t seed);

/* The whole of what that would give one tensor, while the files are open. */
int yk_first_values(const yoke_model *model, const yk_hub_tensor *tensor,
                    const yoke_model_source *given, uint64_t seed, float *out);

/* yoke_model_write(), while the files are open. */
int yk_model_write(const yoke_model *model, const yoke_model_source *given, const char *folder,
                   const yoke_options *options, bool merges);

/* tensors.c */
int yk_find_tensor(const yoke_model *model, const char *name, const yk_hub_tensor **tensor);
int yk_model_freeze(yoke_model *model, const yoke_model_source *given);
int yk_model_describe(const yoke_model *model, char **json);

/* A tensor's name in the files that yoke_model_save() writes. Release it with free(). */
char *yk_saved_name(const yoke_model *model, const yk_hub_tensor *tensor);

/* Whether yoke_model_save() writes the trained weights and no others. */
bool yk_saves_only_trained(const yoke_model *model);

/* Every rank calls it. Rank 0 gets those weights in `trained`, by their offsets. */
int yk_model_copy_trained(const yoke_model *model, float *trained);

/* yoke_model_save() for such a model, from that copy. It leaves the device and the other ranks
 * alone, so any thread may call it. With a NULL copy it is yoke_model_save(). */
int yk_model_save_copy(const yoke_model *model, const float *trained, const char *folder,
                       const yoke_options *options);

/* Replaces the trained weights with those that a model like this one saved in `folder`. */
int yk_model_restore(yoke_model *model, const char *folder);

/* Whether it is an adapter's embedding or output layer that the run in `files` kept frozen, so that
 * they lack `name`. Such a tensor starts to train where the run resumes. */
bool yk_was_frozen_table(const yoke_model *model, const yk_hub_tensor *tensor,
                         const yk_weights *files, const char *name);

/* Checks for a tensor with `wanted`'s name and shape, and reads the part that `to` covers. */
int yk_upload_tensor(yk_device *device, const yk_weights *files, const yk_tensor_info *wanted,
                     yk_shard to);

/* The part of a shard of its bucket that lies in a Hub tensor, numbered from the tensor's start. */
static inline yk_shard yk_in_tensor(yk_shard shard, const yk_hub_tensor *tensor)
{
    shard.first -= tensor->param->offset + tensor->offset;
    return yk_shard_within(shard, 0, yk_tensor_info_count(&tensor->info));
}

static inline yk_shard yk_kept_of(const yoke_model *model, const yk_hub_tensor *tensor)
{
    const yk_params *params = &model->params;
    return yk_in_tensor(yk_kept_weights(params, yk_bucket_of(params, tensor->param)), tensor);
}

#endif

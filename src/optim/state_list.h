/* An optimizer's state as a list of named arrays. It goes by the Hub's tensors, so no layout of
 * ours is in it. */
#ifndef YK_OPTIM_STATE_LIST_H
#define YK_OPTIM_STATE_LIST_H

#include "optim/state.h"

/* One array of one tensor's state. */
typedef struct {
    const yk_hub_tensor *source;
    const yk_state_array *array; /* one of the optimizer's `arrays`, or yk_moment_blocks */
    int64_t local_at;            /* in this rank's state, for a kind that goes by tensor */
    int64_t copied_at;           /* in a copy, where all lie end to end */
} yk_state_entry;

typedef struct {
    const yk_optimizer *optimizer;
    const float *copy;               /* from yk_optimizer_copy(), or NULL */
    YK_LIST(yk_tensor_info) tensors; /* owns the names */
    YK_LIST(yk_state_entry) entries;
} yk_state_list;

/* Lists the state of `list->optimizer`. Release the list even if this fails. */
int yk_state_list_fill(yk_state_list *list);
void yk_state_list_release(yk_state_list *list);

/* This rank's shard of entry number `key`. `user` is the list, as yk_sharded has it. */
yk_shard yk_state_shard(const void *user, size_t key, bool only_owned);

#endif

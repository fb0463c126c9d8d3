/* Keeps an optimizer's state on the host while its model is loaded anew, perhaps with other tensors
 * frozen. Each rank keeps what it owns, so the job holds one copy and stashing needs no messages.
 */
#ifndef YK_OPTIM_STASH_H
#define YK_OPTIM_STASH_H

#include "base/json.h"
#include "optim/optimizer.h"

/* Adds the state of the tensors that train, and `record` in place of any earlier one. */
int yk_stash_add(yoke_stash *stash, yk_optimizer *optimizer, json_t *record);

/* Borrowed, or NULL. */
const json_t *yk_stash_record(const yoke_stash *stash);

/* Every rank calls it, with an optimizer that is allocated and has made no update. */
int yk_stash_take(yoke_stash *stash, yk_optimizer *optimizer);

#endif

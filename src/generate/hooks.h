/* A step of searches that the caller's hooks take part in: see yoke_generate_call. */
#ifndef YK_GENERATE_HOOKS_H
#define YK_GENERATE_HOOKS_H

#include "generate/search.h"

/* The memory that the hooks are shown. All zeros is empty. */
typedef struct {
    YK_LIST(size_t) prompts;
    yk_ids tokens;
    YK_LIST(float) scores;
    YK_LIST(bool) stops;
} yk_hook_buffers;

static inline bool yk_has_hooks(const yoke_generate_call *call)
{
    return call && (call->adjust || call->observe);
}

/* Adds a token to each running beam of the searches, which are those of all the call's prompts. */
int yk_step_with_hooks(const yoke_generate_call *call, yk_search *searches, size_t count,
                       const float *logits, int64_t stride, yk_hook_buffers *buffers);

void yk_hook_buffers_free(yk_hook_buffers *buffers);

#endif

#include "parallel/sync.h"

#include "parallel/all_gather.h"
#include "parallel/gradient_sync.h"

int yk_sync_before_forward(const yk_parallel *parallel, int section)
{
    const bool is_head = section == yk_section_count(&parallel->strategy) - 1;
    return yk_all_gather_section(parallel, section, is_head ? YK_NO_SECTION : section + 1);
}

/* Lookups read no weights going backward, but a linear layer among them does. */
static bool embedding_has_matmul(const yk_layout *layout)
{
    for (size_t i = 0; i < layout->buckets.count; i++) {
        const yk_bucket *bucket = &layout->buckets.items[i];
        /* A quantized weight is frozen, and is read as its master copy. */
        const bool may_be_matmul = bucket->read_as_working || bucket->frozen;
        if (bucket->section == 0 && bucket->reach == YK_IN_ONE_SECTION && !bucket->is_vectors &&
            may_be_matmul)
            return true;
    }
    return false;
}

static bool gathers_going_backward(const yk_parallel *parallel, int section)
{
    return section >= parallel->first_backward_section &&
           (section > 0 || embedding_has_matmul(&parallel->layout));
}

int yk_sync_before_backward(const yk_parallel *parallel, int section, float *grads)
{
    if (section < parallel->first_backward_section)
        return YOKE_OK;
    const int next = gathers_going_backward(parallel, section - 1) ? section - 1 : YK_NO_SECTION;
    if (gathers_going_backward(parallel, section))
        YK_TRY(yk_all_gather_section(parallel, section, next));
    return yk_free_gradient_slot(parallel, section, grads);
}

void yk_sync_after_backward(const yk_parallel *parallel, int section, float *grads, bool *stale,
                            bool ends_step)
{
    if (section >= parallel->first_backward_section)
        yk_start_gradient_sync(parallel, section, grads, stale, ends_step);
}

int yk_shadow_micro_batch(const yk_parallel *parallel, float *grads)
{
    const int sections = yk_section_count(&parallel->strategy);
    for (int section = 0; section < sections; section++)
        YK_TRY(yk_sync_before_forward(parallel, section));
    for (int section = sections - 1; grads && section >= 0; section--) {
        YK_TRY(yk_sync_before_backward(parallel, section, grads));
        yk_sync_after_backward(parallel, section, grads, NULL, false);
    }
    return YOKE_OK;
}

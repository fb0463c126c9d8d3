/* Old spellings, until their last callers have moved. */
#include "parallel/sync.h"
static inline const yk_parallel *yk_old_of_model(const yoke_model *m)
{
    return m->parallel;
}
static inline const yk_parallel *yk_old_same(const yk_parallel *p)
{
    return p;
}
#define YK_OLD(x)                            \
    _Generic((x),                            \
        yoke_model *: yk_old_of_model,       \
        const yoke_model *: yk_old_of_model, \
        default: yk_old_same)(x)
#define yk_stages_of(x) yk_stages_of(YK_OLD(x))
#define yk_replicas_of(x) yk_replicas_of(YK_OLD(x))
#define yk_is_last_stage(x) yk_is_last_stage(YK_OLD(x))
#define yk_moves_in_lockstep(x, ...) yk_moves_in_lockstep(YK_OLD(x), __VA_ARGS__)
#define yk_on_all_stages(x, ...) yk_on_all_stages(YK_OLD(x), __VA_ARGS__)
#define yk_replica_rows(x, ...) yk_replica_rows(YK_OLD(x), __VA_ARGS__)
#define yk_shadow_micro_batch(x, ...) yk_shadow_micro_batch(YK_OLD(x), __VA_ARGS__)
#define yk_first_backward_section(m) ((m)->parallel->first_backward_section)
#define yk_enter_forward(m, s) yk_sync_before_forward((m)->parallel, s)
#define yk_enter_backward(m, s, g) yk_sync_before_backward((m)->parallel, s, g)
#define yk_leave_backward(m, s, g, e) yk_sync_after_backward((m)->parallel, s, g, NULL, e)
void yk_clear_stale_grads(const yk_params *params, float *grads, bool *stale, int first_section);

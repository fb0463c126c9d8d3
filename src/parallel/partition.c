#include "parallel/partition.h"

#include <math.h>

/* Free memory differs a little between runs, and that should not move a cut. */
#define MEMORY_STEP 0x1p28

/* The bytes of each section's weights, gradients and state. A tied table counts at both ends. */
static void weigh_sections(const yk_params *params, int training_bytes, double *costs)
{
    const double working = (double)yk_dtype_size(params->dtype);
    const double trained = sizeof(float) + (params->dtype == YK_F32 ? 0 : working) + training_bytes;
    for (size_t i = 0; i < params->list.count; i++) {
        const yk_param *param = params->list.items[i];
        if (param->first_section < 0)
            continue;
        const double frozen = (double)yk_dtype_size(yk_master_dtype(params, param));
        const double cost = (double)param->size * (param->frozen ? frozen : trained);
        costs[param->first_section] += cost;
        if (param->last_section > param->first_section)
            costs[param->last_section] += cost;
    }
}

/* Each stage's free memory, on the replica that has the least. CPUs count as equal. */
static int measure_stages(const yk_parallel *parallel, const yk_strategy *strategy, double *memory)
{
    yk_device *device = parallel->params->device;
    const double free_bytes = device->is_host ? 0 : (double)yk_device_free_memory(device);
    /* Negated, so that the maximum over ranks is the minimum. */
    for (int stage = 0; stage < strategy->stages; stage++)
        memory[stage] = -INFINITY;
    memory[strategy->stage] = -fmax(round(free_bytes / MEMORY_STEP), 1);
    YK_TRY(
        yk_max_over_ranks(parallel->rank, "splitting the model", memory, (size_t)strategy->stages));
    for (int stage = 0; stage < strategy->stages; stage++)
        memory[stage] = -memory[stage];
    return YOKE_OK;
}

/* Greedy: each stage takes sections until it would pass `fill` times its memory, but at least one,
 * and leaves one for each later stage. Returns whether all sections fit so. */
static bool cut_at(yk_strategy *strategy, const double *costs, const double *memory, double fill)
{
    const int sections = yk_section_count(strategy);
    int next = 0;
    bool fits = true;
    for (int stage = 0; stage < strategy->stages; stage++) {
        const int limit = sections - (strategy->stages - 1 - stage);
        const double budget = fill * memory[stage];
        strategy->starts[stage] = next;
        double cost = costs[next];
        for (next++; next < limit && cost + costs[next] <= budget; next++)
            cost += costs[next];
        fits &= cost <= budget;
    }
    return fits && next == sections;
}

/* Bisects for the least fill at which the sections fit, which evens the stages out. */
int yk_partition(const yk_parallel *parallel, int training_bytes, yk_strategy *strategy)
{
    const int sections = yk_section_count(strategy);
    YK_AUTO_FREE double *costs = yk_alloc((size_t)sections, sizeof *costs);
    if (!costs)
        return YOKE_ENOMEM;
    weigh_sections(parallel->params, training_bytes, costs);
    double memory[YK_MOST_STAGES], low = 0, high = 0;
    YK_TRY(measure_stages(parallel, strategy, memory));
    for (int section = 0; section < sections; section++)
        high += 2 * costs[section];
    while (high - low > 1e-6 * high) {
        const double middle = (low + high) / 2;
        if (cut_at(strategy, costs, memory, middle))
            high = middle;
        else
            low = middle;
    }
    cut_at(strategy, costs, memory, high);
    return YOKE_OK;
}

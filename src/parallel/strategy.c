#include "parallel/strategy.h"

#include <math.h>
#include <stdio.h>

#include "base/log.h"
#include "parallel/bf16_buckets.h"
#include "parallel/gradient_sync.h"
#include "parallel/partition.h"

enum { MOST_CANDIDATES = 5 };

typedef struct {
    int zero_stage, stages;
} candidate;

typedef struct {
    yk_parallel *parallel;
    const yoke_options *options;
    const yk_strategy_request *request;
    bool wants_bf16_buckets;
} search;

int yk_strategy_check(const yk_rank *rank, const yoke_options *options)
{
    YK_TRY(yk_options_check_resolved(options));
    if (options->device_map && options->zero_stage > 1 && rank->threads > 1)
        return yk_fail(YOKE_EINVALID, "a split model can have --zero_stage 0 or 1; lower it, or "
                                      "remove --device_map");
    if (options->num_processes > 1 && !rank->is_launched)
        return yk_fail(YOKE_EINVALID,
                       "num_processes is %d, and the model is loaded outside "
                       "yoke_launch(); load it within that call",
                       (int)options->num_processes);
    return YOKE_OK;
}

/* A pipeline lies within one process, whose ranks it must divide evenly. */
static int most_stages(const yk_rank *rank, int sections)
{
    int stages = YK_MIN(YK_MIN(rank->threads, YK_MOST_STAGES), sections);
    while (rank->threads % stages)
        stages--;
    return stages;
}

/* The fastest first. Returns their count. */
static int list_candidates(const search *s, candidate *out)
{
    const yoke_options *options = s->options;
    const yk_rank *rank = s->parallel->rank;
    const int stages = most_stages(rank, s->request->sections);
    /* CPUs gain more from dividing the update than they lose by not overlapping it. */
    const int lowest = s->parallel->params->device->is_host && options->do_train ? 1 : 0;
    int count = 0;
    if (rank->count == 1 || YK_GIVEN(options, zero_stage)) {
        out[count++] = (candidate){.zero_stage = rank->count > 1 ? (int)options->zero_stage : 0,
                                   .stages = options->device_map ? stages : 1};
    } else if (options->device_map && stages > 1) {
        for (int zero_stage = lowest; zero_stage <= 1; zero_stage++)
            out[count++] = (candidate){.zero_stage = zero_stage, .stages = stages};
    } else {
        for (int zero_stage = lowest; zero_stage <= (options->do_train ? 2 : 0); zero_stage++)
            out[count++] = (candidate){.zero_stage = zero_stage, .stages = 1};
        if (stages > 1)
            out[count++] = (candidate){.zero_stage = options->do_train ? 1 : 0, .stages = stages};
        out[count++] = (candidate){.zero_stage = 3, .stages = 1};
    }
    return count;
}

static int find_first_backward_section(const yk_parallel *parallel)
{
    int first = yk_section_count(&parallel->strategy) - 1;
    for (size_t i = 0; i < parallel->params->list.count; i++) {
        const yk_param *param = parallel->params->list.items[i];
        if (!param->frozen && param->first_section >= 0)
            first = YK_MIN(first, param->first_section);
    }
    return first;
}

int yk_strategy_adopt(yk_parallel *parallel, yk_strategy strategy)
{
    parallel->strategy = strategy;
    parallel->first_backward_section = find_first_backward_section(parallel);
    return yk_lay_out(&parallel->layout, parallel->params, &parallel->strategy);
}

static int adopt(const search *s, candidate chosen)
{
    yk_parallel *parallel = s->parallel;
    const yk_rank *rank = parallel->rank;
    yk_strategy *strategy = &parallel->strategy;
    *strategy = (yk_strategy){
        .zero_stage = chosen.zero_stage,
        .replica = rank->index / chosen.stages,
        .replicas = rank->count / chosen.stages,
        .stage = rank->index % chosen.stages,
        .stages = chosen.stages,
        .keeps_buckets_whole = s->request->keeps_buckets_whole,
    };
    strategy->starts[chosen.stages] = s->request->sections;
    if (chosen.stages > 1) {
        const int training_bytes = (int)sizeof(float) + (int)s->request->state_bytes;
        YK_TRY(yk_partition(parallel, s->options->do_train ? training_bytes : 0, strategy));
    }
    return yk_strategy_adopt(parallel, *strategy);
}

/* The bytes that the tightest rank lacks for its share of the model and one micro-batch. */
static int measure_shortfall(const search *s, bool recomputes, double *shortfall)
{
    const yk_parallel *parallel = s->parallel;
    size_t needed = parallel->params->bytes, activations;
    if (s->options->do_train)
        needed += sizeof(float) * (size_t)parallel->layout.grad_size +
                  (size_t)(s->request->state_bytes * (double)parallel->layout.updated_size);
    if (s->wants_bf16_buckets)
        needed += sizeof(float) * (size_t)yk_staging_floats(parallel);
    YK_TRY(s->request->measure_activations(s->request->user, recomputes, &activations));
    *shortfall =
        (double)(needed + activations) -
        (double)yk_device_memory_with_margin(parallel->params->device, 0, s->request->margin);
    return yk_max_over_ranks(parallel->rank, "choosing a strategy", shortfall, 1);
}

/* Any strategy that fits without recomputation comes before all that need it. */
static int choose(const search *s, const char **reason)
{
    candidate candidates[MOST_CANDIDATES] = {{.stages = 1}};
    const int count = list_candidates(s, candidates);
    *reason = "as asked";
    if (count <= 1)
        return adopt(s, candidates[0]);
    int smallest = 0;
    double least_shortfall = INFINITY;
    for (int recomputes = s->options->gradient_checkpointing; recomputes <= 1; recomputes++) {
        for (int i = 0; i < count; i++) {
            double shortfall;
            YK_TRY(adopt(s, candidates[i]));
            YK_TRY(measure_shortfall(s, recomputes, &shortfall));
            *reason = i ? "since the faster ways do not fit" : "since it is the fastest, and fits";
            if (shortfall <= 0)
                return YOKE_OK;
            smallest = shortfall < least_shortfall ? i : smallest;
            least_shortfall = fmin(shortfall, least_shortfall);
        }
    }
    *reason = "since it takes the least memory";
    return adopt(s, candidates[smallest]);
}

static void describe_pipeline(FILE *out, const yk_strategy *strategy)
{
    const int head = yk_section_count(strategy) - 1;
    fprintf(out, "layers split over %d ranks (", strategy->stages);
    for (int i = 0; i < strategy->stages; i++)
        fprintf(out, "%s%d", i ? " + " : "",
                YK_MIN(strategy->starts[i + 1], head) - YK_MAX(strategy->starts[i], 1));
    fprintf(out, " blocks), pipelined%s", strategy->replicas > 1 ? ", and " : "");
}

static int describe(yk_parallel *parallel, const yoke_options *options, const char *reason)
{
    static const char *const sharded[] = {"nothing", "the optimizer's state",
                                          "the optimizer's state and gradients",
                                          "the optimizer's state, gradients and weights"};
    const yk_strategy *strategy = &parallel->strategy;
    FILE *out = fmemopen(parallel->description, sizeof parallel->description - 1, "w");
    if (!out)
        return yk_fail(YOKE_ENOMEM, "out of memory");
    if (strategy->stages > 1)
        describe_pipeline(out, strategy);
    if (strategy->replicas > 1)
        fprintf(out, "data parallel over %d %s by %s, sharding %s (ZeRO stage %d)",
                strategy->replicas, strategy->stages > 1 ? "copies" : "ranks",
                yk_comm_name(parallel->replica_comm), sharded[strategy->zero_stage],
                strategy->zero_stage);
    if (parallel->rank->count > 1)
        fprintf(out, ", %s", options->device_map && strategy->stages > 1 ? "as asked" : reason);
    else
        fprintf(out, "one rank, which has the whole model");
    fclose(out);
    if (parallel->rank->count > 1 || options->zero_stage || options->device_map)
        yk_log_info("strategy   %s", parallel->description);
    return YOKE_OK;
}

static void announce_buckets(const search *s)
{
    const bool is_asked = s->wants_bf16_buckets && s->options->ddp_comm_hook;
    if (yk_sends_bf16_buckets(s->parallel))
        yk_log_info("gradients  are sent as bf16, %s",
                    is_asked ? "as asked"
                             : "since the GPUs have no NVLink; --ddp_comm_hook no keeps fp32");
    else if (is_asked && s->parallel->strategy.replicas > 1)
        yk_log_warning("the gradients are sent as fp32, since --ddp_comm_hook bf16 needs NCCL");
}

int yk_strategy_choose(yk_parallel *parallel, const yoke_options *options,
                       const yk_strategy_request *request)
{
    search s = {.parallel = parallel, .options = options, .request = request};
    const char *reason;
    YK_TRY(yk_choose_bf16_buckets(parallel, options, &s.wants_bf16_buckets));
    YK_TRY(choose(&s, &reason));
    parallel->batch_ranks =
        options->device_map ? parallel->strategy.replicas : parallel->rank->count;
    YK_TRY(yk_parallel_connect(parallel, s.wants_bf16_buckets));
    YK_TRY(describe(parallel, options, reason));
    announce_buckets(&s);
    return YOKE_OK;
}

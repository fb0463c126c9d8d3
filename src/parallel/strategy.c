#include "parallel/strategy.h"

#include <math.h>

#include "base/log.h"
#include "parallel/bf16_buckets.h"
#include "parallel/sync.h"
#include "runtime/executor.h"

enum { USUAL_ROW = 1024, MOST_CANDIDATES = 5 };

/* Free memory differs a little between runs, and that should not move a cut. */
#define MEMORY_STEP 0x1p28

typedef struct {
    int zero, stages;
} candidate;

static int stages_for(const yoke_model *model)
{
    int threads = model->rank->threads;
    int stages = YK_MIN(YK_MIN(threads, YK_MOST_STAGES), model->config->shape.blocks + 2);
    while (threads % stages)
        stages--;
    return stages;
}

int yk_strategy_check(const yk_rank *rank, const yoke_options *options)
{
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

static int state_copies(const yoke_options *options)
{
    if (YK_CHOSEN(options, optim, "sgd"))
        return options->optim_args && strstr(options->optim_args, "momentum");
    return YK_CHOSEN(options, optim, "adafactor") ? 0 : 2;
}

/* The fastest first. CPUs gain more from dividing the update than they lose by not overlapping it.
 */
static int list_candidates(const yoke_model *model, const yoke_options *options, candidate *out)
{
    int split = stages_for(model), count = 0;
    int first = model->device->is_host && options->do_train;
    if (model->rank->count == 1 || YK_GIVEN(options, zero_stage)) {
        out[count++] = (candidate){model->rank->count > 1 ? (int)options->zero_stage : 0,
                                   options->device_map ? split : 1};
    } else if (options->device_map && split > 1) {
        for (int zero = first; zero <= 1; zero++)
            out[count++] = (candidate){zero, split};
    } else {
        for (int zero = first; zero <= (options->do_train ? 2 : 0); zero++)
            out[count++] = (candidate){zero, 1};
        if (split > 1)
            out[count++] = (candidate){options->do_train, split};
        out[count++] = (candidate){3, 1};
    }
    return count;
}

/* The bytes of each section's weights, gradients and state. A tied table counts at both ends. */
static void weigh_sections(const yk_params *params, const yoke_options *options, double *costs)
{
    double narrow = (double)yk_dtype_size(params->dtype);
    double trained =
        4 + (narrow < 4 ? narrow : 0) + (options->do_train ? 4 + 4 * state_copies(options) : 0);
    for (size_t i = 0; i < params->list.count; i++) {
        const yk_param *param = params->list.items[i];
        double cost = (double)param->size * (param->frozen ? narrow : trained);
        if (param->first_section >= 0)
            costs[param->first_section] += cost;
        if (param->last_section > param->first_section && param->first_section >= 0)
            costs[param->last_section] += cost;
    }
}

/* Gives each stage as much as it can take without passing `fill` of its room. */
static bool cut_at(yk_parallelism *s, int sections, const double *costs, const double *rooms,
                   double fill)
{
    int next = 0;
    bool is_within = true;
    for (int stage = 0; stage < s->stages; stage++) {
        double load = costs[s->starts[stage] = next++];
        while (next < sections - (s->stages - 1 - stage) &&
               load + costs[next] <= fill * rooms[stage])
            load += costs[next++];
        is_within &= load <= fill * rooms[stage];
    }
    return is_within && next == sections;
}

static int split_by_memory(const yoke_model *model, const yoke_options *options, yk_parallelism *s)
{
    int sections = s->starts[s->stages];
    YK_AUTO_FREE double *costs = yk_alloc((size_t)sections, sizeof *costs);
    double rooms[YK_MOST_STAGES], low = 0, high = 0;
    if (!costs)
        return YOKE_ENOMEM;
    weigh_sections(&model->params, options, costs);
    /* Negated, so that the largest over the replicas is the least room. */
    for (int stage = 0; stage < s->stages; stage++)
        rooms[stage] = -INFINITY;
    double free_bytes = model->device->is_host ? 0 : (double)yk_device_free_memory(model->device);
    rooms[s->stage] = -fmax(round(free_bytes / MEMORY_STEP), 1);
    YK_TRY(yk_max_over_ranks(model->rank, "splitting the model", rooms, (size_t)s->stages));
    for (int stage = 0; stage < s->stages; stage++)
        rooms[stage] = -rooms[stage];
    for (int section = 0; section < sections; section++)
        high += 2 * costs[section];
    while (high - low > 1e-6 * high) {
        double middle = (low + high) / 2;
        *(cut_at(s, sections, costs, rooms, middle) ? &high : &low) = middle;
    }
    cut_at(s, sections, costs, rooms, high);
    return YOKE_OK;
}

static int lay_out(yoke_model *model, const yoke_options *options, candidate c)
{
    const yk_rank *rank = model->rank;
    yk_parallelism s = {c.zero,
                        rank->index / c.stages,
                        rank->count / c.stages,
                        rank->index % c.stages,
                        c.stages,
                        .keeps_buckets_whole = YK_CHOSEN(options, optim, "adafactor")};
    s.starts[c.stages] = model->config->shape.blocks + 2;
    if (c.stages > 1)
        YK_TRY(split_by_memory(model, options, &s));
    return yk_params_lay_out(&model->params, s);
}

/* By how many bytes the tightest rank lacks room for its part and a pass of one long row. */
static int measure_lack(const yoke_model *model, const yoke_options *options, bool recomputes,
                        bool wants_bf16, double *lack)
{
    const yk_params *params = &model->params;
    int64_t row = model->config->changes.longest_row;
    row = row ? row : YK_MIN(USUAL_ROW, model->config->shape.max_length);
    int64_t decoded = model->config->shape.encoder_blocks ? row : 0;
    size_t needed = params->bytes, activations;
    if (options->do_train)
        needed +=
            sizeof(float) * (size_t)(params->grad_size + state_copies(options) * params->own_size);
    if (wants_bf16)
        needed += sizeof(float) * (size_t)yk_staging_floats(params);
    YK_TRY(yk_executor_measure(model, options->do_train ? YK_TRAINING : YK_SCORING,
                               (yk_micro_batching){.limits = {1, row, decoded, row, row, decoded},
                                                   .chunk_rows = YK_LEAST_CHUNK_ROWS,
                                                   .recomputes = recomputes},
                               &activations));
    *lack = (double)(needed + activations) -
            (double)yk_device_memory_with_margin(model->device, 0, YK_SLIM_MARGIN);
    return yk_max_over_ranks(model->rank, "choosing a strategy", lack, 1);
}

static int choose(yoke_model *model, const yoke_options *options, bool wants_bf16,
                  const char **reason)
{
    candidate candidates[MOST_CANDIDATES] = {{0, 1}};
    int count = list_candidates(model, options, candidates);
    *reason = "as asked";
    if (count <= 1)
        return lay_out(model, options, candidates[0]);
    int smallest = 0;
    double least_lack = INFINITY;
    for (int recomputes = options->gradient_checkpointing; recomputes <= 1; recomputes++) {
        for (int i = 0; i < count; i++) {
            double lack;
            YK_TRY(lay_out(model, options, candidates[i]));
            YK_TRY(measure_lack(model, options, recomputes, wants_bf16, &lack));
            *reason = i ? "since the faster ways do not fit" : "since it is the fastest, and fits";
            if (lack <= 0)
                return YOKE_OK;
            smallest = lack < least_lack ? i : smallest;
            least_lack = fmin(lack, least_lack);
        }
    }
    *reason = "since it takes the least memory";
    return lay_out(model, options, candidates[smallest]);
}

static void describe_split(FILE *out, const yk_parallelism *s)
{
    int sections = s->starts[s->stages];
    fprintf(out, "layers split over %d ranks (", s->stages);
    for (int i = 0; i < s->stages; i++)
        fprintf(out, "%s%d", i ? " + " : "",
                YK_MIN(s->starts[i + 1], sections - 1) - YK_MAX(s->starts[i], 1));
    fprintf(out, " blocks), pipelined%s", s->replicas > 1 ? ", and " : "");
}

static int describe(yoke_model *model, const yoke_options *options, const char *reason)
{
    static const char *const sharded[] = {"nothing", "the optimizer's state",
                                          "the optimizer's state and gradients",
                                          "the optimizer's state, gradients and weights"};
    const yk_parallelism *s = &model->params.parallelism;
    FILE *out = fmemopen(model->strategy, sizeof model->strategy - 1, "w");
    if (!out)
        return yk_fail(YOKE_ENOMEM, "out of memory");
    if (s->stages > 1)
        describe_split(out, s);
    if (s->replicas > 1)
        fprintf(out, "data parallel over %d %s by %s, sharding %s (ZeRO stage %d)", s->replicas,
                s->stages > 1 ? "copies" : "ranks", yk_sync_carrier(model), sharded[s->zero],
                s->zero);
    if (model->rank->count > 1)
        fprintf(out, ", %s", options->device_map && s->stages > 1 ? "as asked" : reason);
    else
        fprintf(out, "one rank, which has the whole model");
    fclose(out);
    if (model->rank->count > 1 || options->zero_stage || options->device_map)
        yk_log_info("strategy   %s", model->strategy);
    return YOKE_OK;
}

static void announce_buckets(const yoke_model *model, const yoke_options *options, bool wants_bf16)
{
    bool is_asked = wants_bf16 && options->ddp_comm_hook;
    if (yk_sync_sends_bf16(model))
        yk_log_info("gradients  are sent as bf16, %s",
                    is_asked ? "as asked"
                             : "since the GPUs have no NVLink; --ddp_comm_hook no keeps fp32");
    else if (is_asked && model->params.parallelism.replicas > 1)
        yk_log_warning("the gradients are sent as fp32, since --ddp_comm_hook bf16 needs NCCL");
}

int yk_strategy_choose(yoke_model *model, const yoke_options *options)
{
    const char *reason;
    bool wants_bf16;
    YK_TRY(yk_choose_bf16_buckets(model, options, &wants_bf16));
    YK_TRY(choose(model, options, wants_bf16, &reason));
    model->batch_ranks =
        options->device_map ? model->params.parallelism.replicas : model->rank->count;
    YK_TRY(yk_sync_open(model, wants_bf16));
    YK_TRY(describe(model, options, reason));
    announce_buckets(model, options, wants_bf16);
    return YOKE_OK;
}

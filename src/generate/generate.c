/* One pass over a group's prompts, then one for each new token, with earlier keys and values
 * cached.
 */
#include "generate/generate.h"

#include "base/counter_random.h"
#include "base/log.h"
#include "base/meter.h"
#include "generate/search.h"
#include "models/runner.h"
#include "yoke/generate.h"

/* Each step reads all the weights, however few rows it has, so groups are as large as is useful. */
enum { CPU_GROUP_ROWS = 48, GPU_GROUP_ROWS = 256, LEAST_GROUP_TOKENS = 4096 };

typedef struct {
    yk_search search;
    yk_prompt prompt;
    int32_t source_start; /* among the encoder's tokens */
} member;

/* A running beam, as the last stage of a split model tells the others of it. */
typedef struct {
    int32_t member, slot, source, length, last_id;
} move;

#define TOPIC "generating"

typedef struct {
    const yk_generation *job;
    const yk_model_shape *shape;
    yk_search_rules rules;
    yk_runner runner;
    int32_t bos, slot_tokens;
    int64_t new_tokens, stopped_short;
    member *group;
    size_t members, most_members;
    YK_LIST(float) logits;
    YK_LIST(move) moves;
    yk_bytes told;
} generator;

int yk_generation_check(const yoke_options *options)
{
    const char *sampling = options->temperature != 1                        ? "temperature"
                           : options->top_p != 1                            ? "top_p"
                           : YK_GIVEN(options, top_k) && options->top_k > 1 ? "top_k"
                                                                            : NULL;
    if (sampling && !options->do_sample)
        return yk_fail(YOKE_EINVALID, "--%s applies only to sampling; add --do_sample", sampling);
    if (options->do_sample && options->num_beams > 1)
        return yk_fail(YOKE_EUNSUPPORTED,
                       "beams cannot be sampled; give --num_beams or --do_sample");
    if (options->length_penalty != 1 && options->num_beams == 1)
        return yk_fail(YOKE_EINVALID, "--length_penalty applies only to beams; add --num_beams");
    if (options->generation_max_length && YK_GIVEN(options, max_new_tokens))
        return yk_fail(YOKE_EINVALID,
                       "give only one of --generation_max_length and --max_new_tokens");
    return YOKE_OK;
}

static const json_t *special_token(const yoke_model *model, const char *key)
{
    const json_t *value = json_object_get(model->generation_config, key);
    return value ? value : json_object_get(model->config->json, key);
}

static int add_stop_id(yk_search_rules *rules, json_int_t id)
{
    bool is_new = id >= 0 && id < rules->vocab_size && !yk_is_stop_id(rules, (int32_t)id);
    return is_new ? yk_list_push(&rules->stop_ids, (int32_t)id) : YOKE_OK;
}

static int read_rules(generator *g)
{
    const yoke_model *model = g->job->model;
    const yoke_options *options = g->job->options;
    const json_t *eos = special_token(model, "eos_token_id"),
                 *bos = special_token(model, "bos_token_id");
    g->bos = json_is_integer(bos) ? (int32_t)json_integer_value(bos) : -1;
    g->rules = (yk_search_rules){.options = options, .vocab_size = g->shape->vocab_size};
    for (size_t i = 0; i <= json_array_size(eos); i++) {
        const json_t *id = json_is_array(eos) ? json_array_get(eos, i) : eos;
        YK_TRY(add_stop_id(&g->rules, json_is_integer(id) ? json_integer_value(id) : -1));
    }
    YK_TRY(add_stop_id(&g->rules, g->job->stop_id));

    if (options->generation_max_length && !g->shape->encoder_blocks)
        return yk_fail(YOKE_EINVALID,
                       "--generation_max_length is for seq2seq; use --max_new_tokens");
    bool follows_targets =
        g->job->is_for_a_file && g->shape->encoder_blocks && !YK_GIVEN(options, max_new_tokens);
    g->new_tokens =
        options->generation_max_length ? options->generation_max_length - 1
        : follows_targets
            ? YK_MAX((options->max_target_length ? options->max_target_length : 128) - 1, 1)
            : options->max_new_tokens;
    g->rules.candidates = yk_alloc(g->shape->vocab_size, sizeof *g->rules.candidates);
    return g->rules.candidates ? YOKE_OK : YOKE_ENOMEM;
}

static yk_prompt prompt_at(const generator *g, size_t index)
{
    yk_prompt prompt = g->job->prompt_at(g->job->user, index);
    return prompt.count || g->bos < 0 ? prompt : (yk_prompt){&g->bos, 1};
}

static int check_prompt(const generator *g, yk_prompt prompt)
{
    if (prompt.count >= (size_t)g->shape->max_length)
        return yk_fail(YOKE_EINVALID,
                       "the prompt has %zu tokens, and the model takes %d with the new ones; "
                       "shorten --prompt",
                       prompt.count, g->shape->max_length);
    if (prompt.count == 0)
        return yk_fail(YOKE_EINVALID, "--prompt is empty, and the model has no BOS token");
    for (size_t i = 0; i < prompt.count; i++)
        if (prompt.ids[i] < 0 || prompt.ids[i] >= g->shape->vocab_size)
            return yk_fail(YOKE_EINVALID,
                           "the prompt's token id %d is outside the model's vocabulary of %d; use "
                           "the model's own tokenizer",
                           prompt.ids[i], g->shape->vocab_size);
    return YOKE_OK;
}

static yk_load limits_for(const generator *g, int64_t members, int64_t longest)
{
    const yoke_options *options = g->job->options;
    int64_t rows = members * options->num_beams,
            wanted = yk_wanted_pass_tokens(g->job->model, options);
    int64_t tokens =
        YK_MIN(members * longest,
               options->micro_batch_tokens ? wanted : YK_MAX(wanted, LEAST_GROUP_TOKENS));
    yk_load limits = {.rows = rows,
                      .targets = rows,
                      .tokens = YK_MAX(YK_MAX(tokens, longest), rows),
                      .longest = g->slot_tokens};
    if (g->shape->encoder_blocks) {
        limits.longest = longest;
        limits.decoder_tokens = rows;
        limits.decoder_longest = g->slot_tokens;
    }
    return limits;
}

static int plan(generator *g)
{
    const yoke_model *model = g->job->model;
    const yoke_options *options = g->job->options;
    int64_t longest = 1;
    for (size_t i = 0; i < g->job->count; i++) {
        int status = check_prompt(g, prompt_at(g, i));
        if (status)
            return g->job->is_for_a_file ? yk_fail(status, "row %zu: %s", i, yoke_error_last())
                                         : status;
        longest = YK_MAX(longest, (int64_t)prompt_at(g, i).count);
    }
    g->slot_tokens = (int32_t)YK_MIN((g->shape->encoder_blocks ? 1 : longest) + g->new_tokens,
                                     g->shape->max_length);
    int64_t members =
        yk_ceil_div(model->device->is_host ? CPU_GROUP_ROWS : GPU_GROUP_ROWS, options->num_beams);
    if (options->per_device_eval_batch_size)
        members = YK_MIN(members, options->per_device_eval_batch_size);
    for (members = YK_MAX(YK_MIN(members, (int64_t)g->job->count), 1); members > 1; members /= 2) {
        size_t size;
        YK_TRY(yk_runner_measure(model, YK_GENERATING,
                                 (yk_passes){.limits = limits_for(g, members, longest)}, &size));
        bool fits = size <= yk_comfortable_memory(model->device, 0);
        YK_TRY(yk_on_all_stages(model, &fits));
        if (fits)
            break;
    }
    g->most_members = (size_t)members;
    if (!(g->group = yk_alloc(g->most_members, sizeof *g->group)))
        return YOKE_ENOMEM;
    int status = yk_runner_open(&g->runner, model, YK_GENERATING,
                                (yk_passes){.limits = limits_for(g, members, longest)});
    return status ? yk_fail(status, "%s; lower --max_new_tokens or --num_beams", yoke_error_last())
                  : YOKE_OK;
}

static int add_member(generator *g, size_t index)
{
    member *m = &g->group[g->members++];
    yk_prompt start = m->prompt = prompt_at(g, index);
    if (g->shape->encoder_blocks) {
        start = (yk_prompt){&g->shape->decoder_start_id, 1};
        m->source_start = yk_packer_add_input(
            &g->runner.packer,
            (yk_packed_row){.ids = m->prompt.ids, .count = (int32_t)m->prompt.count});
    }
    uint64_t key = yk_random_fold((uint64_t)g->job->options->seed, YK_RANDOM_SAMPLING);
    size_t end = (size_t)YK_MIN((int64_t)start.count + g->new_tokens, g->shape->max_length);
    return yk_search_open(&m->search, &g->rules, start.ids, start.count, end, key + index);
}

/* Leaves the last stage's bytes in `told`, on every stage. */
static int tell_stages(generator *g, const void *data, size_t size)
{
    const yoke_model *model = g->job->model;
    return yk_join(model->rank, yk_stages_of(model), TOPIC, false, data,
                   yk_is_last_stage(model) ? size : 0, &g->told);
}

static int tell_moves(generator *g)
{
    g->moves.count = 0;
    for (const member *m = g->group; m < g->group + g->members; m++)
        for (const yk_beam *b = m->search.beams; b < m->search.beams + m->search.running; b++)
            YK_TRY(yk_list_push(&g->moves,
                                (move){(int32_t)(m - g->group), b->slot, b->source,
                                       (int32_t)b->text.count, b->text.items[b->text.count - 1]}));
    return tell_stages(g, g->moves.items, g->moves.count * sizeof(move));
}

static void pack_beam(generator *g, const move *beam)
{
    const member *m = &g->group[beam->member];
    int32_t first_slot = (int32_t)(beam->member * g->job->options->num_beams);
    int32_t cached = (size_t)beam->length == m->search.given ? 0 : beam->length - 1;
    yk_packed_row row = {.ids = cached ? &beam->last_id : m->search.beams->text.items,
                         .count = beam->length - cached,
                         .uses_cache = true,
                         .cached = cached,
                         .cache_start = (first_slot + beam->slot) * g->slot_tokens};
    if (beam->source != beam->slot)
        yk_runner_copy_cached(&g->runner, row.cache_start,
                              (first_slot + beam->source) * g->slot_tokens, cached);
    yk_packer *packer = &g->runner.packer;
    int32_t start = g->shape->encoder_blocks ? yk_packer_add_decoder(packer, row, m->source_start,
                                                                     (int32_t)m->prompt.count)
                                             : yk_packer_add_input(packer, row);
    yk_packer_add_target(packer, start + row.count - 1, NULL);
}

static int run_group(generator *g)
{
    for (;;) {
        const yk_tensor *logits;
        YK_TRY(tell_moves(g));
        int64_t rows = (int64_t)(g->told.count / sizeof(move));
        if (rows == 0)
            return YOKE_OK;
        for (int64_t i = 0; i < rows; i++)
            pack_beam(g, (const move *)g->told.items + i);
        YK_TRY(yk_runner_forward(&g->runner, (yk_pass){0}, &logits));
        if (!logits)
            continue;
        YK_TRY(yk_list_reserve(&g->logits, rows * logits->cols));
        YK_TRY(yk_runner_read_logits(&g->runner, logits, 0, rows, g->logits.items));
        const float *next = g->logits.items;
        for (member *m = g->group; m < g->group + g->members; m++) {
            int32_t running = m->search.running;
            if (running)
                YK_TRY(yk_search_step(&m->search, next, logits->cols));
            next += running * logits->cols;
        }
    }
}

static int deliver_group(generator *g, size_t first)
{
    for (size_t i = 0; i < g->members; i++) {
        const yk_ids *best = &g->group[i].search.best;
        g->stopped_short += best->count && (int64_t)best->count < g->new_tokens &&
                            !yk_is_stop_id(&g->rules, best->items[best->count - 1]);
        YK_TRY(tell_stages(g, best->items, best->count * sizeof *best->items));
        YK_TRY(g->job->deliver(g->job->user, first + i, (const int32_t *)g->told.items,
                               g->told.count / sizeof *best->items));
        yk_search_close(&g->group[i].search);
    }
    return YOKE_OK;
}

static int run_groups(generator *g, yk_range prompts)
{
    size_t end = (size_t)(prompts.first + prompts.count);
    for (size_t first = (size_t)prompts.first; first < end; first += g->members) {
        int64_t room = g->runner.packer.limits.tokens;
        for (g->members = 0; g->members < g->most_members && first + g->members < end &&
                             (room -= (int64_t)prompt_at(g, first + g->members).count) >= 0;)
            YK_TRY(add_member(g, first + g->members));
        YK_TRY(run_group(g));
        YK_TRY(deliver_group(g, first));
    }
    return YOKE_OK;
}

static int run_round(generator *g, yk_range prompts)
{
    int status = run_groups(g, prompts);
    if (!status || status == YOKE_ESTOPPED)
        YK_TRY(yk_runner_keep_company(g->job->model, NULL));
    return status;
}

static int64_t cost_at(void *user, size_t index)
{
    const generator *g = user;
    return (int64_t)prompt_at(g, index).count + g->new_tokens;
}

static int run_rounds(generator *g)
{
    const yk_generation *job = g->job;
    for (size_t first = 0, end; first < job->count; first = end) {
        end = yk_round_end(job->model, first, job->count);
        YK_TRY(run_round(g, yk_replica_rows(job->model, first, end, cost_at, g)));
        YK_TRY(job->end_round(job->user));
    }
    double stopped_short = (double)g->stopped_short;
    YK_TRY(yk_sum_over_ranks(job->model->rank, TOPIC, &stopped_short, 1));
    g->stopped_short = (int64_t)stopped_short;
    return YOKE_OK;
}

static int run_all(generator *g)
{
    yk_head head = g->job->model->config->head;
    if (head != YK_NEXT_TOKENS && head != YK_TARGET_TOKENS)
        return yk_fail(YOKE_EINVALID, "a model for %s does not generate text; use yoke predict",
                       yk_task_of_head(head));
    YK_TRY(yk_generation_check(g->job->options));
    YK_TRY(read_rules(g));
    YK_TRY(plan(g));
    YK_TRY(g->job->own ? run_round(g, *g->job->own) : run_rounds(g));
    if (g->stopped_short && g->job->is_for_a_file)
        yk_log_warning("texts that stop at the model's limit of %d tokens: %s",
                       g->shape->max_length, yk_show_count(g->stopped_short).text);
    else if (g->stopped_short)
        yk_log_warning("the text stops at the model's limit of %d tokens", g->shape->max_length);
    return YOKE_OK;
}

int yk_generate_all(const yk_generation *job)
{
    generator g = {.job = job, .shape = &job->model->config->shape};
    int status = run_all(&g);
    for (size_t i = 0; i < g.members; i++)
        yk_search_close(&g.group[i].search);
    yk_runner_close(&g.runner);
    free(g.group);
    free(g.logits.items);
    free(g.moves.items);
    free(g.told.items);
    free(g.rules.candidates);
    free(g.rules.stop_ids.items);
    return status;
}

typedef struct {
    yk_prompt prompt;
    yk_ids *out;
} single;

static yk_prompt single_prompt(void *user, size_t index)
{
    (void)index;
    return ((single *)user)->prompt;
}

static int keep_single(void *user, size_t index, const int32_t *ids, size_t count)
{
    (void)index;
    return yk_list_append(((single *)user)->out, ids, count);
}

int yk_generate_one(const yoke_model *model, yk_prompt prompt, const yoke_options *options,
                    int32_t stop_id, yk_ids *out)
{
    return yk_generate_all(&(yk_generation){model, options, false, stop_id, 1, single_prompt,
                                            keep_single, &(single){prompt, out},
                                            .own = &(yk_range){0, 1}});
}

int yoke_generate(const yoke_model *model, const int32_t *prompt, size_t prompt_count,
                  const yoke_options *options, int32_t **ids, size_t *count)
{
    yk_ids out = {0};
    int status = yk_generate_one(model, (yk_prompt){prompt, prompt_count},
                                 yk_options_or_defaults(options), -1, &out);
    if (status)
        free(out.items);
    *ids = status ? NULL : out.items;
    *count = status ? 0 : out.count;
    return status;
}

#include "models/runner.h"

static yk_tensor *run_block(yk_tape *t, const void *context, int index, yk_tensor *x)
{
    const yk_runner *runner = context;
    return runner->model->config->family->block(t, runner->model->layers, index, x, &runner->batch);
}

static yk_tensor *run_model(yk_runner *runner, yk_pass pass)
{
    const yoke_model *model = runner->model;
    yk_batch *batch = &runner->batch;
    yk_tape *t = &runner->tape;
    bool has_loss = runner->purpose == YK_SCORING || runner->purpose == YK_TRAINING;
    batch->targets.loss = has_loss ? model->config->loss : YK_NO_LOSS;
    batch->targets.wants_logits = !has_loss || yk_has_labels(model->config->head);
    pass.uses_caches = runner->purpose == YK_GENERATING;
    pass.chunk_rows = runner->passes.chunk_rows;
    yk_tape_begin(t, pass);

    const yk_family *family = model->config->family;
    const yk_model_shape *shape = &model->config->shape;
    yk_tensor *x = family->embed(t, model->layers, &batch->input);
    size_t previous_start = 0;
    for (int i = 0; i < shape->blocks; i++) {
        size_t start = t->length;
        if (i > 0 && i == shape->encoder_blocks) {
            batch->encoded = family->finish_encoding(t, model->layers, x);
            batch->encoded->pinned = true;
            batch->encoded->grad_dtype = YK_F32; /* every block of the decoder adds to it */
            x = family->embed(t, model->layers, &batch->decoder);
        }
        x = pass.grads && runner->passes.recomputes
                ? yk_tape_recomputed(t, (yk_segment){run_block, runner, i}, x)
                : run_block(t, runner, i, x);
        yk_tape_trim(t, previous_start, x);
        previous_start = start;
    }
    return family->head(t, model->layers, x, batch);
}

typedef struct {
    size_t batch, caches[YK_CACHES], arena, all;
} memory_plan;

static size_t aligned(int64_t size)
{
    return (size_t)yk_round_up(size, YK_DEVICE_ALIGNMENT);
}

static int plan_memory(yk_runner *runner, memory_plan *plan)
{
    const yoke_model *model = runner->model;
    const yk_load limits = runner->passes.limits;
    yk_tape *t = &runner->tape;
    /* A measuring tape runs no kernel, so these pointers only have to be set. */
    double some_loss;
    runner->batch = yk_empty_batch(limits);
    t->params = &model->params;

    plan->arena = 0;
    for (int recorded = 0; recorded <= (runner->purpose == YK_TRAINING); recorded++) {
        run_model(runner, (yk_pass){.grads = recorded ? model->params.weights : NULL,
                                    .forward_loss = &some_loss});
        if (recorded)
            yk_tape_backward(t, 1, NULL);
        t->pass = (yk_pass){0};
        YK_TRY(t->status);
        plan->arena = YK_MAX(plan->arena, t->arena.peak);
    }
    int64_t longest = limits.decoder_tokens ? limits.decoder_longest : limits.longest;
    const int64_t cached_tokens[YK_CACHES] = {limits.rows * longest, limits.tokens};
    plan->batch = aligned((int64_t)yk_packer_size(model->config, limits));
    plan->all = plan->batch + plan->arena;
    for (int i = 0; i < YK_CACHES; i++) {
        t->caches[i].matrix = (yk_matrix){NULL, model->params.dtype, t->caches[i].used};
        plan->caches[i] = aligned(cached_tokens[i] * t->caches[i].used *
                                  (int64_t)yk_dtype_size(model->params.dtype));
        plan->all += plan->caches[i];
    }
    return YOKE_OK;
}

int yk_runner_measure(const yoke_model *model, yk_purpose purpose, yk_passes passes, size_t *size)
{
    yk_runner runner = {model, purpose, .passes = passes};
    memory_plan plan = {0};
    int status = plan_memory(&runner, &plan);
    yk_runner_close(&runner);
    *size = plan.all;
    return status;
}

static int set_up(yk_runner *runner)
{
    memory_plan plan;
    YK_TRY(plan_memory(runner, &plan));
    YK_TRY(yk_packer_open(&runner->packer, runner->model->config, runner->passes.limits));
    runner->size = plan.all;
    if (!(runner->memory = yk_device_alloc(runner->model->device, runner->size, "activations")))
        return YOKE_ENOMEM;
    if (runner->model->device->rehearses)
        return YOKE_OK;
    char *next = runner->memory + plan.batch;
    for (int i = 0; i < YK_CACHES; next += plan.caches[i++])
        runner->tape.caches[i].matrix.data = next;
    runner->tape.arena.is_host = runner->model->device->is_host;
    yk_arena_reset(&runner->tape.arena, next, plan.arena);
    return YOKE_OK;
}

int yk_runner_open(yk_runner *runner, const yoke_model *model, yk_purpose purpose, yk_passes passes)
{
    *runner = (yk_runner){.model = model, .purpose = purpose, .passes = passes};
    int status = set_up(runner);
    if (status)
        yk_runner_close(runner);
    return status;
}

void yk_runner_close(yk_runner *runner)
{
    yk_arena_reset(&runner->tape.arena, NULL, 0);
    if (runner->memory) {
        yk_device *device = runner->model->device;
        yk_device_release(device, runner->memory, runner->size);
    }
    yk_tape_free(&runner->tape);
    yk_packer_close(&runner->packer);
    *runner = (yk_runner){0};
}

yk_tensor *yk_runner_forward(yk_runner *runner, yk_pass pass)
{
    runner->batch = yk_packer_upload(&runner->packer, runner->model->device, runner->memory,
                                     pass.grads != NULL);
    yk_packer_clear(&runner->packer);
    return run_model(runner, pass);
}

int yk_runner_read_logits(const yk_runner *runner, const yk_tensor *logits, int64_t first,
                          int64_t count, float *out)
{
    yk_device *device = runner->model->device;
    YK_TRY(yk_tape_status(&runner->tape));
    device->backend->download(device, out, yk_matrix_from(logits->value, first, 0).data,
                              (size_t)(count * logits->cols) * sizeof *out);
    return yk_device_status(device);
}

void yk_runner_copy_cached(const yk_runner *runner, int32_t to, int32_t from, int32_t tokens)
{
    yk_device *device = runner->model->device;
    yk_matrix cache = runner->tape.caches[YK_OWN_KEYS].matrix;
    device->backend->copy(device, &(yk_copy_args){yk_matrix_from(cache, to, 0),
                                                  yk_matrix_from(cache, from, 0), tokens,
                                                  cache.stride, NULL});
}

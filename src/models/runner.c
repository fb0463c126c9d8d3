#include "models/runner.h"

static yk_tensor *run_model(yk_tape *t, const yoke_model *model, yk_batch *batch)
{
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
        x = family->block(t, model->layers, i, x, batch);
        yk_tape_trim(t, previous_start, x);
        previous_start = start;
    }
    return family->head(t, model->layers, x, batch);
}

static void aim(yk_targets *targets, const yoke_model *model, yk_purpose purpose)
{
    bool has_loss = purpose == YK_SCORING || purpose == YK_TRAINING;
    targets->loss = has_loss ? model->config->loss : YK_NO_LOSS;
    targets->wants_logits = !has_loss || yk_has_labels(model->config->head);
}

typedef struct {
    size_t batch, caches[YK_CACHES], arena, all;
} memory_plan;

static size_t aligned(int64_t size)
{
    return (size_t)yk_round_up(size, YK_DEVICE_ALIGNMENT);
}

static int plan_memory(yk_tape *t, const yoke_model *model, yk_purpose purpose, yk_load limits,
                       memory_plan *plan)
{
    /* A measuring tape runs no kernel, so these pointers only have to be set. */
    double some_loss;
    yk_batch batch = yk_empty_batch(limits);
    aim(&batch.targets, model, purpose);
    t->params = &model->params;

    plan->arena = 0;
    for (int recorded = 0; recorded <= (purpose == YK_TRAINING); recorded++) {
        yk_tape_begin(t, (yk_pass){.grads = recorded ? model->params.weights : NULL,
                                   .forward_loss = &some_loss,
                                   .uses_caches = purpose == YK_GENERATING});
        run_model(t, model, &batch);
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

int yk_runner_measure(const yoke_model *model, yk_purpose purpose, yk_load limits, size_t *size)
{
    yk_tape tape = {0};
    memory_plan plan = {0};
    int status = plan_memory(&tape, model, purpose, limits, &plan);
    yk_tape_free(&tape);
    *size = plan.all;
    return status;
}

static int set_up(yk_runner *runner, yk_load limits)
{
    memory_plan plan;
    YK_TRY(plan_memory(&runner->tape, runner->model, runner->purpose, limits, &plan));
    YK_TRY(yk_packer_open(&runner->packer, runner->model->config, limits));
    runner->size = plan.all;
    if (!(runner->memory = yk_device_alloc(runner->model->device, runner->size, "activations")))
        return YOKE_ENOMEM;
    char *next = runner->memory + plan.batch;
    for (int i = 0; i < YK_CACHES; next += plan.caches[i++])
        runner->tape.caches[i].matrix.data = next;
    runner->tape.arena.is_host = runner->model->device->is_host;
    yk_arena_reset(&runner->tape.arena, next, plan.arena);
    return YOKE_OK;
}

int yk_runner_open(yk_runner *runner, const yoke_model *model, yk_purpose purpose, yk_load limits)
{
    *runner = (yk_runner){.model = model, .purpose = purpose};
    int status = set_up(runner, limits);
    if (status)
        yk_runner_close(runner);
    return status;
}

void yk_runner_close(yk_runner *runner)
{
    yk_arena_reset(&runner->tape.arena, NULL, 0);
    if (runner->memory) {
        yk_device *device = runner->model->device;
        device->backend->release(device, runner->memory, runner->size);
    }
    yk_tape_free(&runner->tape);
    yk_packer_close(&runner->packer);
    *runner = (yk_runner){0};
}

yk_tensor *yk_runner_forward(yk_runner *runner, yk_pass pass)
{
    runner->batch = yk_packer_upload(&runner->packer, runner->model->device, runner->memory,
                                     pass.grads != NULL);
    aim(&runner->batch.targets, runner->model, runner->purpose);
    pass.uses_caches = runner->purpose == YK_GENERATING;
    yk_packer_clear(&runner->packer);
    yk_tape_begin(&runner->tape, pass);
    return run_model(&runner->tape, runner->model, &runner->batch);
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

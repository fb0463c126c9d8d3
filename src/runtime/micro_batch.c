#include "runtime/micro_batch.h"

#include "autograd/gradients.h"
#include "comm/send_receive.h"
#include "parallel/sync.h"
#include "runtime/packer.h"

static yk_tensor *run_block(yk_tape *t, const void *context, int index, yk_tensor *x)
{
    const yk_micro_batch *lane = context;
    return lane->model->config->family->block(t, lane->model->layers, index, x, &lane->batch);
}

static yk_tensor *run_section(yk_micro_batch *lane, int section, yk_tensor *x)
{
    const yoke_model *model = lane->model;
    const yk_family *family = model->config->family;
    const yk_model_shape *shape = &model->config->shape;
    yk_batch *batch = &lane->batch;
    yk_tape *t = &lane->tape;
    int block = section - 1;
    if (section == 0)
        return family->embed(t, model->layers, &batch->input);
    if (block == shape->blocks)
        return family->head(t, model->layers, x, batch);
    if (block > 0 && block == shape->encoder_blocks) {
        batch->encoded = family->finish_encoding(t, model->layers, x);
        batch->encoded->pinned = true;
        batch->encoded->grad_dtype = YK_F32; /* every block of the decoder adds to it */
        x = family->embed(t, model->layers, &batch->decoder);
    }
    return t->pass.grads && lane->recomputes
               ? yk_tape_recomputed(t, (yk_segment){run_block, lane, block}, x)
               : run_block(t, lane, block, x);
}

/* Sizes that differ, so that a tensor's rows tell what they are. */
enum { TRACED_TOKENS = 5, TRACED_DECODER_TOKENS = 3, TRACED_TARGETS = 2 };

static void note_boundary(yk_boundary *boundary, const yk_micro_batch *lane, const yk_tensor *x)
{
    const yk_tensor *carried[YK_CARRIED] = {x, lane->batch.encoded};
    boundary->dropout_sites = lane->tape.dropout_sites;
    for (int i = 0; i < YK_CARRIED && carried[i]; i++) {
        int64_t rows = carried[i]->rows.capacity;
        boundary->carried[i].rows = rows == TRACED_TOKENS    ? YK_INPUT_TOKENS
                                    : rows == TRACED_TARGETS ? YK_TARGETS
                                                             : YK_DECODER_TOKENS;
        boundary->carried[i].cols = carried[i]->cols;
        boundary->carried[i].dtype = carried[i]->value.dtype;
        boundary->carried[i].grad_dtype = carried[i]->grad_dtype;
    }
}

int yk_trace_model(yoke_model *model)
{
    int sections = model->config->shape.blocks + 2;
    if (!(model->boundaries = yk_alloc((size_t)sections, sizeof *model->boundaries)))
        return YOKE_ENOMEM;
    yk_micro_batch lane = {model, .tape = {.params = &model->params, .traces = true},
                           .batch = yk_empty_batch((yk_batch_size){
                               1, TRACED_TOKENS, TRACED_DECODER_TOKENS, TRACED_TARGETS, 1, 1})};
    yk_tape *t = &lane.tape;
    yk_tensor *x = NULL;
    lane.batch.targets.wants_logits = true;
    yk_tape_begin(t, (yk_tape_mode){0});
    for (t->section = 0; t->section < sections; t->section++) {
        t->in_block = t->section > 0 && t->section < sections - 1;
        if (t->section == sections - 1)
            lane.batch.encoded = NULL; /* no head reads it */
        note_boundary(&model->boundaries[t->section], &lane, x);
        x = run_section(&lane, t->section, x);
    }
    int status = t->status;
    yk_micro_batch_free(&lane);
    return status;
}

static void post(yk_micro_batch *lane, bool sends, yk_direction direction, const yk_tensor *x,
                 yk_matrix data)
{
    const yoke_model *model = lane->model;
    size_t size = (size_t)(x->rows.count * x->cols) * yk_dtype_size(data.dtype);
    if (!yk_tape_is_live(&lane->tape))
        return;
    lane->tape.status =
        sends ? yk_stage_send(model->rank, direction, model->device, data.data, size)
              : yk_stage_receive(model->rank, direction, model->device, data.data, size);
}

static void receive_inputs(yk_micro_batch *lane, const yk_boundary *boundary)
{
    const yk_batch *batch = &lane->batch;
    const yk_extent extents[] = {[YK_INPUT_TOKENS] = batch->input.ids.size,
                                 [YK_DECODER_TOKENS] = batch->decoder.ids.size,
                                 [YK_TARGETS] = batch->targets.tokens.size};
    lane->tape.dropout_sites = boundary->dropout_sites;
    for (int i = 0; i < YK_CARRIED; i++) {
        yk_tensor *x = NULL;
        if (boundary->carried[i].rows != YK_ABSENT) {
            x = yk_tape_tensor(&lane->tape, extents[boundary->carried[i].rows],
                               boundary->carried[i].cols, boundary->carried[i].dtype);
            x->grad_dtype = boundary->carried[i].grad_dtype;
            x->pinned = i == YK_ENCODED;
            post(lane, false, YK_ONWARD, x, x->value);
        }
        lane->received[i] = x;
    }
    lane->batch.encoded = lane->received[YK_ENCODED];
}

static void send_outputs(yk_micro_batch *lane, const yk_boundary *boundary, yk_tensor *x)
{
    lane->sent[YK_STREAM] = x;
    lane->sent[YK_ENCODED] =
        boundary->carried[YK_ENCODED].rows == YK_ABSENT ? NULL : lane->batch.encoded;
    for (int i = 0; i < YK_CARRIED && lane->sent[i]; i++)
        post(lane, true, YK_ONWARD, lane->sent[i], lane->sent[i]->value);
}

yk_tensor *yk_micro_batch_forward(yk_micro_batch *lane, yk_tape_mode pass)
{
    const yoke_model *model = lane->model;
    const yk_parallelism *parallelism = &model->params.parallelism;
    int first = parallelism->starts[parallelism->stage],
        end = parallelism->starts[parallelism->stage + 1];
    yk_tape *t = &lane->tape;
    t->params = &model->params;
    yk_tape_begin(t, pass);
    lane->starts.count = 0;
    receive_inputs(lane, &model->boundaries[first]);
    yk_tensor *x = lane->received[YK_STREAM];
    size_t previous_start = 0;
    for (int section = first; section < end; section++) {
        size_t start = t->length;
        if (!t->status)
            t->status = yk_list_push(&lane->starts, start);
        if (yk_tape_is_live(t))
            t->status = yk_enter_forward(model, section);
        x = run_section(lane, section, x);
        if (section == model->config->shape.blocks + 1)
            return x;
        if (section + 1 == end)
            yk_tape_flush(t); /* no op follows on this rank */
        yk_tape_trim(t, previous_start, x);
        previous_start = start;
    }
    send_outputs(lane, &model->boundaries[end], x);
    return NULL;
}

/* In a step's last micro-batch, replicas start to sum a section's gradients as soon as they can. */
static void leave_section(yk_micro_batch *lane, int section, bool ends_step)
{
    const yoke_model *model = lane->model;
    const yk_tape_mode *pass = &lane->tape.pass;
    if (ends_step && model->params.parallelism.replicas > 1)
        yk_clear_stale_grads(&model->params, pass->grads, pass->stale_grads, section);
    yk_leave_backward(model, section, pass->grads, ends_step);
}

void yk_micro_batch_backward(yk_micro_batch *lane, float loss_grad, double *loss, bool ends_step)
{
    const yoke_model *model = lane->model;
    int first = model->params.parallelism.starts[model->params.parallelism.stage];
    yk_tape *t = &lane->tape;
    bool accumulate;
    t->loss_grad = loss_grad;
    t->backward_loss = loss;
    for (int i = 0; i < YK_CARRIED && lane->sent[i]; i++)
        post(lane, false, YK_BACKWARD, lane->sent[i],
             yk_tape_grad_of(t, lane->sent[i], &accumulate));
    for (int i = (int)lane->starts.count; i-- > 0 && !t->status;) {
        if (yk_tape_is_live(t))
            t->status = yk_enter_backward(model, first + i, t->pass.grads);
        yk_tape_unwind(t, lane->starts.items[i], first + i == model->config->shape.blocks + 1);
        /* Only vectors have deferred sums, and their buckets belong to no later section. After a
         * failure too, or they would land in the next step. */
        if (t->arena.memory && (i == 0 || t->status))
            model->device->backend->finish_sums(model->device);
        if (yk_tape_is_live(t))
            leave_section(lane, first + i, ends_step);
    }
    for (int i = 0; i < YK_CARRIED && lane->received[i]; i++)
        post(lane, true, YK_BACKWARD, lane->received[i],
             yk_tape_zeroed_grad_of(t, lane->received[i]));
}

void yk_micro_batch_free(yk_micro_batch *lane)
{
    yk_arena_reset(&lane->tape.arena, NULL, 0);
    yk_tape_free(&lane->tape);
    free(lane->starts.items);
}

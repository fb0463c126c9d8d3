/* Sets a trainer's memory aside. How a step is cut into passes does not change its result. */
#include "base/meter.h"
#include "train/trainer.h"

static void note_plan(yoke_trainer *trainer, yk_batch_size work)
{
    trainer->planned = work;
    trainer->state.pass_tokens = trainer->executor.passes.pass_tokens;
    trainer->state.recomputes = trainer->executor.passes.recomputes;
    trainer->state.device_memory =
        trainer->executor.size + trainer->model->params.bytes +
        (trainer->optimizer.grads ? yk_optimizer_size(&trainer->optimizer) : 0);
}

static int fail_to_fit(const yoke_trainer *trainer, yk_batch_size work, size_t unallocated,
                       size_t row)
{
    const yoke_model *model = trainer->model;
    yk_device *device = model->device;
    size_t state = yk_optimizer_size(&trainer->optimizer);
    size_t available = yk_device_free_memory(device), own = device->held + device->reserved;
    size_t lacking = unallocated + row - available;
    bool adafactor_helps = lacking < yk_optimizer_adafactor_saves(&trainer->optimizer);
    bool shards_help =
        model->parallel->strategy.replicas > 1 && model->parallel->strategy.zero_stage < 3;
    return yk_fail(
        YOKE_ENOMEM,
        "not enough memory on %s: %s is needed and %s is free. The weights take %s, gradients and "
        "the optimizer %s, and one row of %lld tokens %s even with recomputation; %s%s%s%s%s%suse "
        "a "
        "%s",
        device->name, yk_show_bytes((double)(own + unallocated + row)).text,
        yk_show_bytes((double)(own + available)).text,
        yk_show_bytes((double)model->params.bytes).text, yk_show_bytes((double)state).text,
        (long long)work.longest + (model->config->head == YK_NEXT_TOKENS),
        yk_show_bytes((double)row).text, shards_help ? "raise or remove --zero_stage, or " : "",
        model->adapter ? "" : "add --use_peft, or ",
        adafactor_helps ? "try --optim adafactor, or " : "", lacking < row ? "lower " : "",
        lacking < row ? yk_length_option(model->config) : "", lacking < row ? ", or " : "",
        device->cap ? "larger --max_memory" : "smaller model");
}

int yk_plan_training(yoke_trainer *trainer, yk_micro_batch_request request)
{
    const yoke_model *model = trainer->model;
    yk_micro_batching passes;
    size_t size;
    yk_executor_close(&trainer->executor);
    request.purpose = YK_TRAINING;
    request.wanted_tokens = yk_wanted_micro_batch_tokens(model, trainer->options);
    request.recomputes = trainer->options->gradient_checkpointing;
    request.taken = trainer->optimizer.grads ? 0 : yk_optimizer_size(&trainer->optimizer);
    YK_TRY(yk_choose_micro_batching(model, request, &passes, &size));
    if (request.taken + size > yk_device_free_memory(model->device))
        return fail_to_fit(trainer, request.work, request.taken, size);
    if (!trainer->optimizer.grads)
        YK_TRY(yk_optimizer_allocate(&trainer->optimizer));
    YK_TRY(yk_executor_open(&trainer->executor, model, YK_TRAINING, passes));
    note_plan(trainer, request.work);
    return YOKE_OK;
}

static int plan_scoring(yoke_trainer *trainer, yk_batch_size work)
{
    yk_executor_close(&trainer->executor);
    YK_TRY(
        yk_executor_open_for(&trainer->executor, trainer->model,
                             (yk_micro_batch_request){YK_SCORING, work,
                                                      .wanted_tokens = yk_wanted_micro_batch_tokens(
                                                          trainer->model, trainer->options)}));
    note_plan(trainer, work);
    return YOKE_OK;
}

int yk_plan(yoke_trainer *trainer, yk_purpose purpose, yk_batch_size work)
{
    const yk_executor *executor = &trainer->executor;
    const yk_batch_size planned = trainer->planned;
    /* Evaluation, and any step that the loop has planned for, makes do with the passes that there
     * are. */
    if (executor->purpose == YK_TRAINING &&
        (purpose == YK_SCORING || (trainer->in_loop && !trainer->feed))) {
        purpose = YK_TRAINING;
        work.tokens = work.decoder_tokens = 0;
    }
    if (executor->memory && executor->purpose == purpose) {
        int64_t wanted = yk_wanted_micro_batch_tokens(trainer->model, trainer->options);
        if (YK_MIN(work.tokens, wanted) <= planned.tokens && work.longest <= planned.longest &&
            work.decoder_longest <= planned.decoder_longest)
            return YOKE_OK;
        work.tokens = YK_MAX(work.tokens, planned.tokens);
        work.decoder_tokens = YK_MAX(work.decoder_tokens, planned.decoder_tokens);
        work.longest = YK_MAX(work.longest, planned.longest);
        work.decoder_longest = YK_MAX(work.decoder_longest, planned.decoder_longest);
    }
    int status = purpose == YK_TRAINING
                     ? yk_plan_training(trainer, (yk_micro_batch_request){.work = work})
                     : plan_scoring(trainer, work);
    if (status)
        trainer->step.has_pending = false; /* its backward would have no memory to run in */
    return status;
}

int yk_lend_memory(yoke_trainer *trainer, int (*borrow)(void *), void *user)
{
    const yk_executor lent = trainer->executor;
    trainer->step.is_recorded = false;
    yk_executor_close(&trainer->executor);
    int status = borrow(user);
    int restored = lent.memory ? yk_executor_open(&trainer->executor, trainer->model, lent.purpose,
                                                  lent.passes)
                               : YOKE_OK;
    trainer->step.has_pending &= !restored;
    return restored ? restored : status;
}

#include "step/balancer.h"

#include "objectives/scores.h"

int yk_check_balancing(const yoke_config *config, const yoke_options *options)
{
    if (!YK_GIVEN(options, router_aux_loss_coef) || options->router_aux_loss_coef == 0 ||
        config->shape.balancing.is_defined)
        return YOKE_OK;
    return yk_fail(
        YOKE_EINVALID,
        "--router_aux_loss_coef weighs a load-balancing loss, and %s has none; remove it",
        yk_config_class(config));
}

/* The sums, and then the slopes. */
static size_t device_bytes(const yk_balancer *balancer)
{
    return 3 * (size_t)balancer->experts * sizeof(float);
}

static size_t count_of_sums(const yk_balancer *balancer)
{
    return 2 * (size_t)balancer->experts;
}

int yk_balancer_open(yk_balancer *balancer, const yoke_model *model, const yoke_options *options)
{
    const double weight = yk_balancing_weight(model->config, options);
    *balancer = (yk_balancer){0};
    if (weight == 0)
        return YOKE_OK;
    /* Trainer and TRL smooth labels in a loss of their own, which leaves this one out. */
    *balancer = (yk_balancer){.model = model,
                              .experts = model->config->shape.balancing.experts,
                              .weight = options->label_smoothing_factor > 0 ? 0 : weight};
    const size_t count = count_of_sums(balancer);
    balancer->staged = yk_alloc(count, sizeof(float));
    balancer->own = yk_alloc(count + 1, sizeof(double));
    balancer->gathered = yk_alloc((count + 1) * (size_t)model->rank->count, sizeof(double));
    if (!balancer->staged || !balancer->own || !balancer->gathered)
        return YOKE_ENOMEM;
    balancer->device.sums = yk_device_alloc(model->device, device_bytes(balancer), "the loss");
    if (!balancer->device.sums)
        return YOKE_ENOMEM;
    balancer->device.slopes = balancer->device.sums + count;
    return YOKE_OK;
}

void yk_balancer_close(yk_balancer *balancer)
{
    if (balancer->device.sums)
        yk_device_release(balancer->model->device, balancer->device.sums, device_bytes(balancer));
    free(balancer->staged);
    free(balancer->own);
    free(balancer->gathered);
    *balancer = (yk_balancer){0};
}

void yk_balancer_begin(yk_balancer *balancer)
{
    for (size_t i = 0; i < count_of_sums(balancer); i++)
        balancer->own[i] = 0;
}

/* The host adds up the micro-batches, since fp32 could not count all the tokens of a large set. */
int yk_balancer_forward(yk_balancer *balancer, yk_executor *executor, yk_tape_mode mode,
                        const yk_tensor **logits)
{
    if (!yk_balancer_is_on(balancer))
        return yk_executor_forward(executor, mode, logits);
    yk_device *device = balancer->model->device;
    const size_t count = count_of_sums(balancer);
    device->backend->zero(device, balancer->device.sums, count * sizeof(float));
    mode.balancing = &balancer->device;
    balancer->device.is_counting = true;
    int status = yk_executor_forward(executor, mode, logits);
    balancer->device.is_counting = false;
    YK_TRY(status);
    device->backend->download(device, balancer->staged, balancer->device.sums,
                              count * sizeof(float));
    for (size_t i = 0; i < count; i++)
        balancer->own[i] += balancer->staged[i];
    return yk_device_status(device);
}

int yk_balancer_finish(yk_balancer *balancer, yk_group group, double labels)
{
    const yoke_model *model = balancer->model;
    const size_t experts = (size_t)balancer->experts, count = count_of_sums(balancer) + 1;
    double *all = balancer->gathered;
    balancer->own[count - 1] = labels;
    YK_TRY(yk_share(model->rank, group, "counting the experts' tokens", balancer->own,
                    count * sizeof *all, all));
    for (size_t i = count; i < count * (size_t)group.count; i++)
        all[i % count] += all[i];

    const double *probabilities = all, *choices = all + experts, all_labels = all[count - 1];
    double pairs = 0;
    for (size_t i = 0; i < experts; i++)
        pairs += choices[i] / model->config->shape.balancing.top_k;
    const double factor = pairs > 0 ? (double)experts / (pairs * pairs) : 0;
    balancer->loss = 0;
    for (size_t i = 0; i < experts; i++) {
        balancer->loss += factor * choices[i] * probabilities[i];
        balancer->staged[i] = (float)(balancer->weight * all_labels * factor * choices[i]);
    }
    model->device->backend->upload(model->device, balancer->device.slopes, balancer->staged,
                                   experts * sizeof(float));
    return yk_device_status(model->device);
}

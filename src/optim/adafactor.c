/* Adafactor as Trainer sets it up: the given learning rate, and no momentum. A matrix's second
 * moment is factored into a mean for each row and one for each column. A vector is one row, and
 * a tensor of higher rank is a stack of matrices. */
#include <math.h>

#include "optim/kind.h"

#define EPS 1e-30f
#define DECAY_RATE (-0.8)

static int64_t rows_of(const yk_tensor_info *tensor)
{
    return tensor->rank > 1 ? tensor->shape[tensor->rank - 2] : 1;
}

static int64_t cols_of(const yk_tensor_info *tensor)
{
    return tensor->shape[tensor->rank - 1];
}

static int64_t rows_in_stack(const yk_tensor_info *tensor)
{
    return yk_tensor_info_count(tensor) / cols_of(tensor);
}

static int64_t cols_in_stack(const yk_tensor_info *tensor)
{
    return yk_tensor_info_count(tensor) / rows_of(tensor);
}

static int64_t matrices_of(const yk_tensor_info *tensor)
{
    return rows_in_stack(tensor) / rows_of(tensor);
}

/* The scratch memory has the kernel's totals, and then a sum for each row. */
static int64_t totals_floats(const yk_tensor_info *tensor)
{
    return yk_round_up(2 * (1 + matrices_of(tensor)), YK_DEVICE_ALIGNMENT / sizeof(float));
}

static const yk_state_array factors[] = {
    {.name = "exp_avg_sq_row", .length = rows_in_stack},
    {.name = "exp_avg_sq_col", .length = cols_in_stack},
};

static double state_bytes(const yoke_options *options)
{
    (void)options;
    return 0; /* the factors are too small to count */
}

static int configure(yk_optimizer *optimizer, const yoke_options *options)
{
    (void)options;
    optimizer->name = "adafactor";
    optimizer->arrays = factors;
    optimizer->array_count = YK_COUNT(factors);
    return YOKE_OK;
}

static int64_t scratch_size(const yk_tensor_info *tensor)
{
    return totals_floats(tensor) + rows_in_stack(tensor);
}

static void update(const yk_update *u)
{
    const yk_adafactor_args args = {
        .weights = u->weights,
        .grads = u->grads,
        .row_means = u->state[0],
        .col_means = u->state[1],
        .working = u->working,
        .totals = (double *)u->optimizer->scratch,
        .row_sums = u->optimizer->scratch + totals_floats(u->tensor),
        .matrices = matrices_of(u->tensor),
        .rows = rows_of(u->tensor),
        .cols = cols_of(u->tensor),
        .grad_scale = u->grad_scale,
        .one_minus_beta = (float)pow((double)u->number, DECAY_RATE),
        .eps = EPS,
        .decay = (float)(1 - u->learning_rate * u->weight_decay),
        .learning_rate = (float)u->learning_rate,
    };
    u->device->backend->adafactor(u->device, &args);
}

const yk_optimizer_kind yk_adafactor = {
    .values = "adafactor",
    .needs_whole_tensors = true,
    .state_bytes = state_bytes,
    .configure = configure,
    .scratch_size = scratch_size,
    .update = update,
};

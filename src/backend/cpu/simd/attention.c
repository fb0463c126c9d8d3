/* Deals attention's bands to the threads. A task is one row and key-value head, or a part of that.
 */
#include <omp.h>

#include "backend/cpu/simd/attention_band.h"
#include "backend/cpu/simd/kernels.h"

typedef struct {
    const yk_attention_args *args;
    const yk_attention_backward_args *grads; /* NULL in the forward pass */
    yk_attention_row row;
    int kv_head;
    int part, parts;  /* it takes every so many of the bands */
    float *bias_sums; /* the row's, or NULL */
} attention_task;

static int64_t bias_size(const yk_attention_args *args)
{
    return args->bias ? (2 * (int64_t)args->bias_reach + 1) * args->heads : 0;
}

/* Each part of a task packs the keys and values again, so it must have some bands to pay for that.
 */
static int most_parts(const yk_attention_args *args)
{
    enum { LEAST_BANDS = 4 };
    return args->bias ? 1 : args->max_q_count / (BAND * LEAST_BANDS);
}

/* The scratch has a workspace for each thread, the sums of the parts' gradients of keys and values,
 * and then each row's own sums of the bias's gradient. */
static float *after_workspaces(const yk_attention_args *args, int count)
{
    workspace w;
    return (float *)args->scratch + lay_out(&w, args, NULL) * (size_t)count;
}

static size_t floats_before_bias_sums(const yk_device *device, const yk_attention_args *args)
{
    workspace w;
    const size_t workspaces = lay_out(&w, args, NULL) * (size_t)yk_cpu_threads(device);
    return workspaces + (most_parts(args) > 1 ? 2 * w.length * w.width : 0);
}

size_t SIMD(attention_scratch_size)(yk_device *device, const yk_attention_args *args)
{
    return sizeof(float) *
           (floats_before_bias_sums(device, args) + bias_size(args) * args->row_count);
}

static bool makes_kv_grads(const yk_attention_backward_args *grads)
{
    return grads && grads->k_grad.data;
}

static void run_band(const attention_task *task, const workspace *w, band b)
{
    const yk_attention_args *args = task->args;
    score(args, w, b, args->q, w->queries, w->keys_t, w->scores);
    if (!task->grads) {
        attend_band(args, w, b);
        return;
    }
    differentiate_band(args, w, b, task->grads->out_grad);
    mix(args, w, b, w->score_grads);
    store_result(args, w, b, task->grads->q_grad);
    if (makes_kv_grads(task->grads))
        add_kv_grads(args, w, b);
}

static void run_head(const attention_task *task, const workspace *w, int head)
{
    const yk_attention_args *args = task->args;
    const yk_attention_row row = task->row;
    int32_t line = args->bias ? row.q_count + row.kv_count - 1 : 0;
    for (int32_t at = 0; at < line; at++) {
        w->bias[at] = args->bias[bias_index(args, row, head, at)] / args->scale;
        w->bias_grad[at] = 0;
    }
    for (int32_t first = 0; first < row.q_count; first += BAND)
        if ((head + first / BAND) % task->parts == task->part)
            run_band(task, w, band_at(args, row, head, first));
    for (int32_t at = 0; task->bias_sums && at < line; at++)
        task->bias_sums[bias_index(args, row, head, at)] += w->bias_grad[at];
}

/* Returns its workspace, which holds the gradients of the keys and values. */
static workspace run_task(const attention_task *task)
{
    workspace w;
    lay_out(&w, task->args, after_workspaces(task->args, omp_get_thread_num()));
    pack_row(task->args, &w, task->row, task->kv_head, task->grads != NULL);
    if (makes_kv_grads(task->grads))
        clear_kv_grads(&w, task->row);
    const int group = task->args->heads / task->args->kv_heads;
    for (int head = task->kv_head * group; head < (task->kv_head + 1) * group; head++)
        run_head(task, &w, head);
    return w;
}

/* A few long rows with few key-value heads would leave threads idle, so their tasks are split. The
 * number of threads has no say in it, since it changes the order of a sum. */
static int parts_of_a_task(const yk_attention_args *args)
{
    enum { ENOUGH_TASKS = 32 };
    const int64_t tasks = YK_MAX((int64_t)args->row_count * args->kv_heads, 1);
    return (int)YK_MAX(YK_MIN(ENOUGH_TASKS / tasks, most_parts(args)), 1);
}

/* Tasks that run at once have different rows, since the heads of one row are neighbours in memory,
 * and their cores would take cache lines from each other. */
static attention_task task_at(const yk_attention_args *args,
                              const yk_attention_backward_args *grads, int64_t index, int parts,
                              float *bias_sums)
{
    const int64_t row = index / parts % args->row_count;
    return (attention_task){.args = args,
                            .grads = grads,
                            .row = args->rows[row],
                            .kv_head = (int)(index / parts / args->row_count),
                            .part = (int)(index % parts),
                            .parts = parts,
                            .bias_sums = bias_sums ? bias_sums + row * bias_size(args) : NULL};
}

/* The parts of a task come here in order, and the last one stores the total. */
static void join_kv_grads(const yk_device *device, const attention_task *task, const workspace *own)
{
    workspace total = {.width = own->width, .length = own->length};
    total.k_grad = after_workspaces(task->args, yk_cpu_threads(device));
    total.v_grad = total.k_grad + total.length * total.width;
    if (task->part == 0)
        clear_kv_grads(&total, task->row);
    add_floats(total.k_grad, own->k_grad, task->row.kv_count * total.width);
    add_floats(total.v_grad, own->v_grad, task->row.kv_count * total.width);
    if (task->part + 1 == task->parts)
        store_kv_grads(task->args, &total, task->row, task->kv_head, task->grads->k_grad,
                       task->grads->v_grad);
}

static void run_tasks(yk_device *device, const yk_attention_args *args,
                      const yk_attention_backward_args *grads, float *bias_sums)
{
    const int parts = parts_of_a_task(args);
    const int64_t count = (int64_t)args->kv_heads * args->row_count * parts;
    if (parts > 1 && makes_kv_grads(grads)) {
#pragma omp parallel for ordered schedule(dynamic) num_threads(yk_cpu_threads(device))
        for (int64_t index = 0; index < count; index++) {
            const attention_task task = task_at(args, grads, index, parts, bias_sums);
            const workspace w = run_task(&task);
#pragma omp ordered
            join_kv_grads(device, &task, &w);
        }
        return;
    }
#pragma omp parallel for schedule(dynamic) num_threads(yk_cpu_threads(device))
    for (int64_t index = 0; index < count; index++) {
        const attention_task task = task_at(args, grads, index, parts, bias_sums);
        const workspace w = run_task(&task);
        if (makes_kv_grads(grads))
            store_kv_grads(args, &w, task.row, task.kv_head, grads->k_grad, grads->v_grad);
    }
}

void SIMD(attention)(yk_device *device, const yk_attention_args *args)
{
    run_tasks(device, args, NULL, NULL);
}

void SIMD(attention_backward)(yk_device *device, const yk_attention_backward_args *args)
{
    const yk_attention_args *forward = &args->forward;
    int64_t size = bias_size(forward);
    float *sums = args->bias_grad
                      ? (float *)forward->scratch + floats_before_bias_sums(device, forward)
                      : NULL;
    if (sums)
        memset(sums, 0, sizeof *sums * size * forward->row_count);
    run_tasks(device, forward, args, sums);
    const yk_column_sum_args total = {.sums = args->bias_grad,
                                      .x = {sums, YK_F32, size},
                                      .rows = forward->row_count,
                                      .cols = size};
    if (sums)
        device->backend->column_sum(device, &total);
}

/* A model's first weights: read from its files, or drawn. */
#include <math.h>

#include "base/counter_random.h"
#include "base/system.h"
#include "models/model.h"

enum { PIECE = 1 << 22, SAMPLE = 1024 };

/* Normal values come from Box and Muller's transform. Each value follows from its index, so threads
 * change nothing. */
static void draw(float *out, const yk_hub_tensor *tensor, uint64_t key, int64_t first,
                 int64_t count)
{
#pragma omp parallel for num_threads(count < 16384 ? 1 : yk_thread_count())
    for (int64_t i = 0; i < count; i += 2) {
        uint64_t bits = yk_random_fold(key, (uint64_t)(first + i));
        float chance = (float)((bits >> 32) + 1) * 0x1p-32f, turn = (float)(bits & 0xFFFFFF);
        float pair[2] = {2 * chance - 1, turn * 0x1p-23f - 1}, radius = tensor->deviation;
        if (!tensor->is_uniform) {
            radius *= sqrtf(-2 * logf(chance));
            sincosf(turn * (float)(2 * M_PI * 0x1p-24), &pair[1], &pair[0]);
        }
        for (int64_t j = 0; j < 2 && i + j < count; j++)
            out[i + j] = tensor->mean + radius * pair[j];
    }
}

/* A tensor whose vocabulary has grown. New tokens start at the mean of the old ones, where they
 * take almost no probability from them. */
typedef struct {
    int64_t stored_count, width;
    double *sums; /* of the stored rows; NULL if it has not grown */
} growth;

static void extend(const growth *g, float *values, int64_t first, int64_t count)
{
    double rows = (double)g->stored_count / (double)g->width;
    for (int64_t i = first; i < first + count; i++) {
        if (i < g->stored_count)
            g->sums[i % g->width] += values[i - first];
        else
            values[i - first] = (float)(g->sums[i % g->width] / rows);
    }
}

static void store(yoke_model *model, yk_matrix to, float *values, int64_t count)
{
    void *converted = to.dtype == YK_F32 ? values : values + PIECE;
    if (converted != values)
        yk_convert(converted, to.dtype, values, YK_F32, (size_t)count);
    model->device->backend->upload(model->device, to.data, converted,
                                   (size_t)count * yk_dtype_size(to.dtype));
}

/* `staging` has room for two pieces. */
static int fill_tensor(yoke_model *model, const yk_hub_tensor *tensor, uint64_t key, float *staging,
                       yk_hash *origin)
{
    int64_t count = yk_tensor_info_count(&tensor->info);
    growth g = {.width = count / tensor->info.shape[0]};
    g.stored_count =
        tensor->files ? yk_tensor_info_count(yk_weights_at(tensor->files, tensor->stored)) : count;
    YK_AUTO_FREE double *sums = g.stored_count < count ? yk_alloc(g.width, sizeof *sums) : NULL;
    if (g.stored_count < count && !sums)
        return YOKE_ENOMEM;
    g.sums = sums;
    for (int64_t first = 0; first < count; first += PIECE) {
        int64_t length = YK_MIN(PIECE, count - first),
                stored = YK_MIN(length, g.stored_count - first);
        yk_matrix to = yk_matrix_from(yk_param_values(&model->params, tensor->param), 0,
                                      tensor->offset + first);
        float *values = model->device->is_host && to.dtype == YK_F32 ? to.data : staging;
        if (!tensor->files)
            draw(values, tensor, key, first, length);
        else if (stored > 0)
            YK_TRY(yk_weights_read(tensor->files, tensor->stored, first, stored, values));
        if (tensor->files && first == 0)
            yk_hash_add(origin, values, (size_t)YK_MIN(stored, SAMPLE) * sizeof *values);
        if (g.sums)
            extend(&g, values, first, length);
        if (values == staging)
            store(model, to, values, length);
    }
    return YOKE_OK;
}

int yk_model_fill_weights(yoke_model *model, uint64_t seed)
{
    YK_AUTO_FREE float *staging = yk_alloc((size_t)2 * PIECE, sizeof *staging);
    if (!staging)
        return YOKE_ENOMEM;
    uint64_t key = yk_random_fold(seed, YK_RANDOM_WEIGHTS);
    yk_hash origin;
    yk_hash_start(&origin);
    yk_hash_add_json(&origin, model->config->json);
    for (size_t i = 0; i < model->catalog.tensors.count; i++)
        YK_TRY(fill_tensor(model, &model->catalog.tensors.items[i], yk_random_fold(key, i), staging,
                           &origin));
    model->origin = yk_hash_finish(&origin);
    yk_params_refresh(&model->params);
    return yk_device_status(model->device);
}

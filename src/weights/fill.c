#include "weights/fill.h"

#include <math.h>

#include "base/counter_random.h"
#include "base/system.h"
#include "parallel/all_gather.h"
#include "weights/bitsandbytes.h"
#include "weights/quantizer.h"
#include "weights/storage.h"
#include "weights/tensors.h"

enum { PIECE = 1 << 20, SAMPLE = 1024 };

#define TOPIC "comparing weights"

/* Two values about 0. Normal ones come from the Box-Muller transform. */
static void draw_pair(float pair[2], const yk_hub_tensor *tensor, uint64_t bits)
{
    const float chance = (float)((bits >> 32) + 1) * 0x1p-32f, turn = (float)(bits & 0xFFFFFF);
    float radius = tensor->init_std;
    pair[0] = 2 * chance - 1;
    pair[1] = turn * 0x1p-23f - 1;
    if (!tensor->is_uniform) {
        radius *= sqrtf(-2 * logf(chance));
        sincosf(turn * (float)(2 * M_PI * 0x1p-24), &pair[1], &pair[0]);
    }
    pair[0] *= radius;
    pair[1] *= radius;
}

/* The generator is counter-based, so neither threads nor sharding change a value. A pair with a
 * value beyond the cutoff is drawn again. */
static void draw(float *out, const yk_hub_tensor *tensor, uint64_t key, int64_t first,
                 int64_t count)
{
    const float limit = tensor->init_cutoff > 0 ? tensor->init_cutoff * tensor->init_std : INFINITY;
#pragma omp parallel for num_threads(count < 16384 ? 1 : yk_thread_count())
    for (int64_t i = 0; i < count; i += 2) {
        const uint64_t bits = yk_random_fold(key, (uint64_t)(first + i));
        float pair[2];
        draw_pair(pair, tensor, bits);
        for (uint64_t again = 0; fabsf(pair[0]) > limit || fabsf(pair[1]) > limit; again++)
            draw_pair(pair, tensor, yk_random_fold(bits, again));
        for (int64_t j = 0; j < 2 && i + j < count; j++) {
            const float value = tensor->mean + pair[j];
            out[i + j] = tensor->is_logarithm ? logf(value) : value;
        }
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

static void store(yk_device *device, yk_shard to, const float *values, void *buffer)
{
    if (to.dtype != YK_F32)
        yk_convert(buffer, to.dtype, values, YK_F32, (size_t)to.count);
    device->backend->upload(device, to.data, to.dtype == YK_F32 ? values : buffer,
                            (size_t)to.count * yk_dtype_size(to.dtype));
}

static int64_t stored_count(const yk_hub_tensor *tensor)
{
    return yk_tensor_info_count(tensor->files ? yk_weights_at(tensor->files, tensor->stored)
                                              : &tensor->info);
}

static int make_piece(const yk_hub_tensor *tensor, uint64_t key, const growth *g, yk_range piece,
                      float *values)
{
    int64_t stored = YK_MIN(piece.count, g->stored_count - piece.first);
    if (!tensor->files)
        draw(values, tensor, key, piece.first, piece.count);
    else if (stored > 0)
        YK_TRY(yk_weights_read(tensor->files, tensor->stored, piece.first, stored, values));
    if (g->sums)
        extend(g, values, piece.first, piece.count);
    return YOKE_OK;
}

static uint64_t key_of(const yoke_model *model, const yk_hub_tensor *tensor, uint64_t seed)
{
    return yk_random_fold(yk_random_fold(seed, YK_RANDOM_WEIGHTS),
                          (uint64_t)(tensor - model->catalog.tensors.items));
}

int yk_ask_caller(const yoke_model_source *given, const yk_hub_tensor *tensor, const float **values)
{
    size_t count = (size_t)yk_tensor_info_count(&tensor->info);
    *values = NULL;
    if (tensor->prequantized == YK_PREQUANTIZED_BY_CALLER)
        return YOKE_OK;
    int status = given->supply ? given->supply(tensor->info.name, count, values, given->user) : 0;
    return YK_MIN(status, YOKE_OK);
}

/* Each process of a script may have drawn a new head of its own, so all take rank 0's values. */
static int agree_on_values(yk_rank *rank, const float **values, int64_t count, float *buffer)
{
    const size_t size = (size_t)count * sizeof *buffer;
    yk_digest own = yk_digest_of(*values, size), first = own;
    YK_TRY(yk_broadcast(rank, yk_everyone(rank), TOPIC, 0, first.text, sizeof first.text));
    bool differs = strcmp(own.text, first.text) != 0;
    YK_TRY(yk_any_rank(rank, TOPIC, &differs));
    if (!differs)
        return YOKE_OK;
    *values = memcpy(buffer, *values, size);
    return yk_broadcast(rank, yk_everyone(rank), TOPIC, 0, buffer, size);
}

/* The values of a matrix that does not grow, on their way to being quantized. */
typedef struct {
    const yk_hub_tensor *tensor;
    uint64_t key;
    const float *whole; /* as [outputs, inputs]; or NULL, to read or draw each piece */
    yk_rank *agreeing;  /* if the ranks must take rank 0's values */
} matrix_source;

static int give_elements(void *user, int64_t first, int64_t count, float *buffer,
                         const float **values)
{
    const matrix_source *s = user;
    if (s->whole) {
        *values = s->whole + first;
        return s->agreeing ? agree_on_values(s->agreeing, values, count, buffer) : YOKE_OK;
    }
    *values = buffer;
    const growth none = {.stored_count = yk_tensor_info_count(&s->tensor->info)};
    return make_piece(s->tensor, s->key, &none, (yk_range){.first = first, .count = count}, buffer);
}

/* Makes a Conv1D's values `whole`. `memory` has room for twice as many. */
static int transpose(matrix_source *s, float *memory)
{
    const int64_t inputs = s->tensor->info.shape[0], outputs = s->tensor->info.shape[1];
    const float *values = s->whole;
    if (!values)
        YK_TRY(give_elements(s, 0, inputs * outputs, memory + inputs * outputs, &values));
    for (int64_t output = 0; output < outputs; output++)
        for (int64_t input = 0; input < inputs; input++)
            memory[output * inputs + input] = values[input * outputs + output];
    s->whole = memory;
    return YOKE_OK;
}

static bool has_other_processes(const yk_rank *rank)
{
    return rank->count > rank->threads;
}

/* Fills `out`, which is on the host. `supplied` is what yk_ask_caller() gave. If the model has a
 * device and that is not NULL, every rank calls it. */
static int make_quantized(const yoke_model *model, const yk_hub_tensor *tensor,
                          const yoke_model_source *given, const float *supplied, uint64_t seed,
                          const yk_quantized_tensor *out)
{
    if (tensor->prequantized && !supplied)
        return yk_bnb_read(model, given, tensor, out);
    const bool agrees = supplied && model->device && has_other_processes(model->rank);
    matrix_source source = {.tensor = tensor,
                            .key = key_of(model, tensor, seed),
                            .whole = supplied,
                            .agreeing = agrees ? model->rank : NULL};
    YK_AUTO_FREE float *transposed = NULL;
    if (yk_is_conv1d(tensor)) {
        transposed = yk_alloc(2 * (size_t)yk_tensor_info_count(&tensor->info), sizeof *transposed);
        YK_TRY(transposed ? transpose(&source, transposed) : YOKE_ENOMEM);
    }
    return yk_quantize(out, tensor->is_fp4, tensor->info.name, give_elements, &source);
}

static int dequantized_values(const yoke_model *model, const yk_hub_tensor *tensor,
                              const yoke_model_source *given, const float *supplied, uint64_t seed,
                              float *out)
{
    const yk_quantized_shape shape = yk_quantized_shape_of(tensor);
    YK_AUTO_FREE void *memory = yk_alloc(yk_quantized_size(shape), 1);
    if (!memory)
        return YOKE_ENOMEM;
    const yk_quantized_tensor quantized = yk_quantized_view(shape, memory);
    YK_TRY(make_quantized(model, tensor, given, supplied, seed, &quantized));
    yk_dequantize_all(&quantized, yk_is_conv1d(tensor), out);
    return YOKE_OK;
}

/* A trained tensor goes through its quantization only if there is no other way to read it. */
static bool passes_through_quantization(const yk_hub_tensor *tensor, const float *supplied)
{
    return tensor->quantization != YK_UNQUANTIZED && (tensor->param->frozen || !supplied);
}

/* Overwrites the values that the family gave it, with the caller's or with as many as the files
 * have. */
static int read_fixed(const yk_hub_tensor *tensor, const yoke_model_source *given, float *out)
{
    const float *values;
    YK_TRY(yk_ask_caller(given, tensor, &values));
    if (values)
        memcpy(out, values, (size_t)yk_tensor_info_count(&tensor->info) * sizeof *out);
    else if (tensor->files)
        YK_TRY(yk_weights_read(tensor->files, tensor->stored, 0, stored_count(tensor), out));
    return YOKE_OK;
}

int yk_initial_values(const yoke_model *model, const yk_hub_tensor *tensor,
                      const yoke_model_source *given, uint64_t seed, float *out)
{
    int64_t count = yk_tensor_info_count(&tensor->info);
    growth g = {.stored_count = stored_count(tensor), .width = count / tensor->info.shape[0]};
    if (yk_is_fixed(tensor)) {
        memcpy(out, tensor->param->values, (size_t)count * sizeof *out);
        return read_fixed(tensor, given, out);
    }
    const float *values;
    YK_TRY(yk_ask_caller(given, tensor, &values));
    if (passes_through_quantization(tensor, values))
        return dequantized_values(model, tensor, given, values, seed, out);
    if (values) {
        memcpy(out, values, (size_t)count * sizeof *out);
        return YOKE_OK;
    }
    YK_AUTO_FREE double *sums = count > g.stored_count ? yk_alloc(g.width, sizeof *sums) : NULL;
    if (count > g.stored_count && !sums)
        return YOKE_ENOMEM;
    g.sums = sums;
    return make_piece(tensor, key_of(model, tensor, seed), &g, (yk_range){.count = count}, out);
}

/* `staging` has room for two pieces. */
static int fill_tensor(yoke_model *model, const yk_hub_tensor *tensor, uint64_t key, float *staging)
{
    const yk_shard resident = yk_resident_weights(model, tensor);
    int64_t count = yk_tensor_info_count(&tensor->info);
    growth g = {.stored_count = stored_count(tensor), .width = count / tensor->info.shape[0]};
    bool grows = resident.count && resident.first + resident.count > g.stored_count;
    YK_AUTO_FREE double *sums = grows ? yk_alloc(g.width, sizeof *sums) : NULL;
    if (grows && !sums)
        return YOKE_ENOMEM;
    g.sums = sums;
    for (int64_t first = 0; first < count; first += PIECE) {
        int64_t length = YK_MIN(PIECE, count - first);
        const yk_shard to = yk_shard_within(resident, first, length);
        if (!to.count && !grows)
            continue;
        bool is_direct = model->device->is_host && to.dtype == YK_F32 && to.count == length;
        float *values = is_direct ? to.data : staging;
        YK_TRY(make_piece(tensor, key, &g, (yk_range){.first = first, .count = length}, values));
        if (!is_direct && to.count)
            store(model->device, to, values + (to.first - first), staging + PIECE);
    }
    return YOKE_OK;
}

static int take_tensor(yoke_model *model, const yk_hub_tensor *tensor, const float *given,
                       float *staging)
{
    int64_t count = yk_tensor_info_count(&tensor->info);
    for (int64_t first = 0; first < count; first += PIECE) {
        int64_t length = YK_MIN(PIECE, count - first);
        const yk_shard to = yk_shard_within(yk_resident_weights(model, tensor), first, length);
        const float *values = given + first;
        if (has_other_processes(model->rank))
            YK_TRY(agree_on_values(model->rank, &values, length, staging));
        if (to.count)
            store(model->device, to, values + (to.first - first), staging + PIECE);
    }
    return YOKE_OK;
}

/* Blocks and nested scales span the whole tensor, so a rank with any of it makes all of it. */
static int fill_part(yoke_model *model, const yk_hub_tensor *tensor, const yoke_model_source *given,
                     const float *supplied, uint64_t seed)
{
    const yk_shard to = yk_resident_weights(model, tensor);
    const size_t size = yk_quantized_size(yk_part_shape(tensor));
    const size_t resident_size = (size_t)to.count * sizeof(float);
    if (!to.count && !(supplied && has_other_processes(model->rank)))
        return YOKE_OK;
    const bool is_direct = model->device->is_host && resident_size == size;
    YK_AUTO_FREE float *words = is_direct ? NULL : yk_alloc(size, 1);
    if (!is_direct && !words)
        return YOKE_ENOMEM;
    const yk_quantized_tensor part =
        yk_quantized_view(yk_part_shape(tensor), is_direct ? to.data : words);
    YK_TRY(make_quantized(model, tensor, given, supplied, seed, &part));
    if (!is_direct && to.count)
        model->device->backend->upload(model->device, to.data, words + to.first, resident_size);
    return YOKE_OK;
}

static int fill_any_tensor(yoke_model *model, const yk_hub_tensor *tensor,
                           const yoke_model_source *given, uint64_t seed, float *staging)
{
    if (yk_is_fixed(tensor))
        return read_fixed(tensor, given, tensor->param->values);
    const float *values;
    YK_TRY(yk_ask_caller(given, tensor, &values));
    if (tensor->param->part_count)
        return fill_part(model, tensor, given, values, seed);
    if (!passes_through_quantization(tensor, values))
        return values ? take_tensor(model, tensor, values, staging)
                      : fill_tensor(model, tensor, key_of(model, tensor, seed), staging);
    YK_AUTO_FREE float *whole =
        yk_alloc((size_t)yk_tensor_info_count(&tensor->info), sizeof *whole);
    if (!whole)
        return YOKE_ENOMEM;
    YK_TRY(dequantized_values(model, tensor, given, values, seed, whole));
    return take_tensor(model, tensor, whole, staging);
}

/* A constant is a vector, so a stage has all of it or none. */
static void upload_constants(const yoke_model *model)
{
    const yk_params *params = &model->params;
    for (size_t i = 0; i < params->list.count; i++) {
        const yk_param *param = params->list.items[i];
        if (param->values && yk_bucket_of(&model->parallel->layout, param)->is_held)
            model->device->backend->upload(model->device, params->memory + param->master_at,
                                           param->values,
                                           (size_t)(param->rows * param->cols) * sizeof(float));
    }
}

int yk_model_fill_weights(yoke_model *model, const yoke_model_source *given, uint64_t seed)
{
    YK_AUTO_FREE float *staging = yk_alloc((size_t)2 * PIECE, sizeof *staging);
    if (!staging)
        return YOKE_ENOMEM;
    for (size_t i = 0; i < model->catalog.tensors.count; i++)
        YK_TRY(fill_any_tensor(model, &model->catalog.tensors.items[i], given, seed, staging));
    upload_constants(model);
    return yk_refresh_weights(model->parallel);
}

int yk_model_note_origin(yoke_model *model)
{
    json_auto_t *settings = yk_json_copy(model->config->json);
    if (!settings)
        return yk_fail(YOKE_ENOMEM, "out of memory");
    json_object_del(settings, YK_INPUTS_KEY); /* it describes the data, which has its own digest */
    yk_hash origin;
    yk_hash_start(&origin);
    yk_hash_add_json(&origin, settings);
    for (size_t i = 0; i < model->catalog.tensors.count; i++) {
        const yk_hub_tensor *tensor = &model->catalog.tensors.items[i];
        float sample[SAMPLE];
        int64_t count =
            YK_MIN(YK_MIN(stored_count(tensor), yk_tensor_info_count(&tensor->info)), SAMPLE);
        if (!tensor->files)
            continue;
        int64_t size = count * (int64_t)sizeof *sample;
        if (tensor->prequantized) {
            size = YK_MIN(size, yk_weights_size(tensor->files, tensor->stored));
            YK_TRY(yk_weights_read_bytes(tensor->files, tensor->stored, size, sample));
        } else {
            YK_TRY(yk_weights_read(tensor->files, tensor->stored, 0, count, sample));
        }
        yk_hash_add(&origin, sample, (size_t)size);
    }
    model->origin = yk_hash_finish(&origin);
    return YOKE_OK;
}

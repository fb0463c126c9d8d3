#include "weights/packed.h"

#include <omp.h>

#include "base/system.h"

/* Only matmuls may read it, and a rank that has any of it must have all. */
static bool can_pack(const yoke_model *model, const yk_hub_tensor *tensor, int64_t band_rows)
{
    const yk_param *param = tensor->param;
    return param->frozen && !tensor->is_lora && !yk_is_vector(param) && !yk_is_compressed(param) &&
           param->read_as_working && !param->read_as_master &&
           param->padded_rows / yk_stacked_count(tensor) % band_rows == 0 &&
           yk_bucket_of_tensor(model, tensor)->zero_stage < 3;
}

static int pack(const yoke_model *model, const yk_param *param, int64_t band_rows)
{
    const int64_t size = band_rows * param->cols;
    const int threads = yk_thread_count();
    float *matrix = (float *)(model->params.memory + param->working_at);
    YK_AUTO_FREE float *copies = yk_alloc((size_t)(threads * size), sizeof *copies);
    if (!copies)
        return YOKE_ENOMEM;
#pragma omp parallel for num_threads(param->size < 1 << 16 ? 1 : threads)
    for (int64_t band = 0; band < param->padded_rows / band_rows; band++) {
        float *to = matrix + band * size;
        const float *from = memcpy(copies + omp_get_thread_num() * size, to, size * sizeof *to);
        for (int64_t col = 0; col < param->cols; col++)
            for (int64_t row = 0; row < band_rows; row++)
                to[col * band_rows + row] = from[row * param->cols + col];
    }
    return YOKE_OK;
}

int yk_pack_frozen_weights(yoke_model *model)
{
    /* One rank may read a tensor from the others, so all must pack alike. */
    const int64_t band_rows = model->device->band_rows;
    double extremes[2] = {(double)band_rows, (double)-band_rows};
    YK_TRY(yk_max_over_ranks(model->rank, "packing weights", extremes, 2));
    if (!band_rows || extremes[0] != -extremes[1] || model->params.dtype != YK_F32)
        return YOKE_OK;
    for (size_t i = 0; i < model->catalog.tensors.count; i++) {
        const yk_hub_tensor *tensor = &model->catalog.tensors.items[i];
        if (tensor->param->is_packed || !can_pack(model, tensor, band_rows))
            continue;
        tensor->param->is_packed = true;
        if (yk_bucket_of_tensor(model, tensor)->is_held && !model->device->is_dry_run)
            YK_TRY(pack(model, tensor->param, band_rows));
    }
    return YOKE_OK;
}

int yk_fetch_unpacked(const yoke_model *model, yk_weights_fetcher fetch, const yk_param *param,
                      yk_range range, float *out)
{
    if (!param->is_packed)
        return fetch(model->parallel, param, range.first, range.count, out);
    const int64_t band_rows = model->device->band_rows, size = band_rows * param->cols;
    const int64_t end = range.first + range.count;
    YK_AUTO_FREE float *band = yk_alloc((size_t)size, sizeof *band);
    if (!band)
        return YOKE_ENOMEM;
    for (int64_t start = range.first / size * size; start < end; start += size) {
        YK_TRY(fetch(model->parallel, param, start, size, out ? band : NULL));
        for (int64_t row = 0; out && row < band_rows; row++) {
            const int64_t first = start + row * param->cols;
            for (int64_t at = YK_MAX(first, range.first); at < YK_MIN(first + param->cols, end);
                 at++)
                out[at - range.first] = band[(at - first) * band_rows + row];
        }
    }
    return YOKE_OK;
}

float yk_packed_element(const yoke_model *model, const yk_param *param, int64_t index)
{
    const int64_t band_rows = model->device->band_rows, row = index / param->cols;
    const float *matrix = (const float *)(model->params.memory + param->working_at);
    return matrix[(row / band_rows * param->cols + index % param->cols) * band_rows +
                  row % band_rows];
}

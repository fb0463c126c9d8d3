#include "weights/storage.h"

#include "weights/fill.h"

static bool is_exact_in(yk_dtype dtype, const float *values, int64_t count)
{
    enum { RUN = 1024 };
    for (int64_t first = 0; first < count; first += RUN) {
        const size_t length = (size_t)YK_MIN(RUN, count - first);
        uint16_t halves[RUN];
        float restored[RUN];
        yk_convert(halves, dtype, values + first, YK_F32, length);
        yk_convert(restored, YK_F32, halves, dtype, length);
        for (size_t i = 0; i < length; i++)
            if (restored[i] != values[first + (int64_t)i])
                return false;
    }
    return true;
}

/* The narrowest dtype that holds an unquantized tensor's first values. */
static int source_dtype(const yoke_model *model, const yoke_model_source *given,
                        const yk_hub_tensor *tensor, yk_dtype *dtype)
{
    const int64_t count = yk_tensor_info_count(&tensor->info);
    const float *values;
    YK_TRY(yk_ask_caller(given, tensor, &values));
    *dtype = YK_F32;
    if (values)
        *dtype = is_exact_in(YK_BF16, values, count)  ? YK_BF16
                 : is_exact_in(YK_F16, values, count) ? YK_F16
                                                      : YK_F32;
    else if (!tensor->files)
        *dtype = yk_config_dtype(model->config);
    else if (yk_tensor_info_count(yk_weights_at(tensor->files, tensor->stored)) == count)
        yk_weights_dtype(tensor->files, tensor->stored, dtype);
    return YOKE_OK;
}

/* `first` is the parameter's first tensor. Its others follow, with their biases between them. */
static int choose_for_param(yoke_model *model, const yoke_model_source *given, yk_hub_tensor *first)
{
    yk_param *param = first->param;
    const yk_hub_tensor *end = model->catalog.tensors.items + model->catalog.tensors.count;
    yk_quantized_shape parts[YK_MAX_PACKED] = {0};
    int count = 0;
    bool needs_parts = false;
    for (yk_hub_tensor *tensor = first; tensor < end && count < YK_MAX_PACKED; tensor++) {
        if (tensor->param != param)
            continue;
        yk_quantized_shape *part = &parts[count];
        *part = yk_quantized_shape_of(tensor);
        tensor->part = count++;
        part->dtype = model->params.dtype;
        if (part->quantization == YK_UNQUANTIZED && part->dtype == YK_F32)
            YK_TRY(source_dtype(model, given, tensor, &part->dtype));
        needs_parts |= part->quantization != YK_UNQUANTIZED || part->dtype != parts[0].dtype;
    }
    const bool is_narrow = parts[0].dtype != model->params.dtype;
    if (!needs_parts) {
        if (is_narrow)
            yk_param_narrow(param, parts[0].dtype);
        return YOKE_OK;
    }
    if (param->padded_rows > param->rows) { /* zeroed memory is zeros in any quantization */
        parts[count] = parts[0];
        parts[count++].rows = param->padded_rows - param->rows;
    }
    yk_param_quantize(param, parts, count);
    return YOKE_OK;
}

int yk_choose_storage(yoke_model *model, const yoke_model_source *given)
{
    for (size_t i = 0; i < model->catalog.tensors.count && yk_is_quantized(model); i++) {
        yk_hub_tensor *tensor = &model->catalog.tensors.items[i];
        if (tensor->param->frozen && !yk_is_vector(tensor->param) && !tensor->is_lora &&
            tensor->offset == 0)
            YK_TRY(choose_for_param(model, given, tensor));
    }
    return YOKE_OK;
}

#include "load/device.h"

#include "backend/self_test/guard.h"
#include "base/log.h"
#include "base/system.h"
#include "parallel/strategy.h"

enum { MOST_LISTED = 16 };

static int choose_dtype(const yk_device *device, const yoke_options *options, yk_dtype *dtype)
{
    *dtype = options->bf16   ? YK_BF16
             : options->fp16 ? YK_F16
             : options->fp32 ? YK_F32
                             : device->best_dtype;
    /* "--fp16 false" asks for full precision on a GPU whose default is fp16. */
    if ((*dtype == YK_BF16 && !options->bf16 && YK_GIVEN(options, bf16)) ||
        (*dtype == YK_F16 && !options->fp16 && YK_GIVEN(options, fp16)))
        *dtype = YK_F32;
    if (!device->can_store[*dtype])
        return yk_fail(YOKE_EUNSUPPORTED, "--%s: %s does not have that type; use --%s",
                       yk_dtype_name(*dtype), device->name, yk_dtype_name(device->best_dtype));
    return YOKE_OK;
}

static int list_devices(const yoke_model *model)
{
    yk_rank *rank = model->rank;
    const yk_device_label own = yk_device_describe(model->device);
    if (rank->count == 1) {
        yk_log_info("device     %s", own.text);
        return YOKE_OK;
    }
    YK_AUTO_FREE yk_device_label *all = yk_alloc((size_t)rank->count, sizeof *all);
    if (!all)
        return YOKE_ENOMEM;
    YK_TRY(yk_share(rank, yk_everyone(rank), "naming devices", &own, sizeof own, all));
    yk_log_info("ranks      %d, %s%s", rank->count, rank->launcher ? "from " : "with no launcher",
                rank->launcher ? rank->launcher : "");
    bool is_one_host = yk_is_on_one_host(rank, yk_everyone(rank));
    for (int i = 0; i < YK_MIN(rank->count, MOST_LISTED); i++)
        yk_log_info("device     %s for rank %d%s%s", all[i].text, i, is_one_host ? "" : " on ",
                    is_one_host ? "" : rank->placements[i].host_name);
    if (rank->count > MOST_LISTED)
        yk_log_info("           and %d more", rank->count - MOST_LISTED);
    return YOKE_OK;
}

/* Processes that each load a model of their own should not all take the first GPU. */
static int choose_gpu(const yk_rank *rank, const yoke_options *options)
{
    if (options->use_cpu)
        return YK_THE_CPU;
    bool has_own = !rank->is_launched && options->local_rank > 0;
    return has_own && options->local_rank < yk_count_gpus() ? (int)options->local_rank : rank->gpu;
}

/* Only rank 0's messages are shown, but each rank has a GPU of its own to warn about. */
static void warn_from_muted_rank(const char *text)
{
    yk_log_mute(false);
    yk_log_warning("rank %d: %s", yk_this_rank()->index, text);
    yk_log_mute(true);
}

static int start_self_test(const yoke_model *model)
{
    const char *setting = yk_getenv("YOKE_SELF_TEST");
    if (model->device->is_host)
        return YOKE_OK;
    if (model->rank->index > 0)
        model->device->warn = warn_from_muted_rank;
    if (!setting || strcmp(setting, "0") != 0)
        return yk_guard_device(model->device);
    yk_log_info("self-test  skipped, since YOKE_SELF_TEST is 0");
    return YOKE_OK;
}

int yk_model_open_device(yoke_model *model, const yoke_options *options)
{
    yk_rank *rank = model->rank;
    yk_dtype *dtype = &model->params.dtype;
    if (options->fp32 + options->bf16 + options->fp16 > 1)
        return yk_fail(YOKE_EINVALID, "give only one of --fp32, --bf16 and --fp16");
    YK_TRY(yk_strategy_check(rank, options));
    YK_TRY(yk_device_open(&model->device, choose_gpu(rank, options)));
    model->params.device = model->device;
    yk_device_share(model->device, rank->local_count, rank->threads);
    model->device->cap = (size_t)options->max_memory;
    YK_TRY(choose_dtype(model->device, options, dtype));
    YK_TRY(yk_check_devices(rank, model->device));
    YK_TRY(yk_agree(rank, "comparing precisions",
                    json_pack("{ss}", "the precision, which --fp32, --bf16 or --fp16 can set",
                              yk_dtype_name(*dtype))));
    YK_TRY(list_devices(model));
    yk_log_info("precision  %s%s%s", yk_dtype_name(*dtype),
                *dtype == YK_F32 ? "" : ", with fp32 master weights",
                model->device->can_multiply[*dtype]
                    ? ""
                    : "; this device multiplies in fp32, so it saves no time");
    return start_self_test(model);
}

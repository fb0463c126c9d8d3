/* How large a runner's passes are. */
#include "base/meter.h"
#include "base/system.h"
#include "models/runner.h"

/* Products run near full speed at these sizes, so larger passes would only cost memory. */
enum { CPU_TOKENS = 1024, TOKENS_PER_THREAD = 256, GPU_TOKENS = 32768 };

/* Some memory goes by the row, so a pass of very short rows ends before it is full. */
enum { FEW_ROWS = 256, SHORT_ROW = 16 };

int64_t yk_wanted_pass_tokens(const yoke_model *model, const yoke_options *options)
{
    if (options->micro_batch_tokens)
        return options->micro_batch_tokens;
    if (!model->device->is_host)
        return GPU_TOKENS;
    int64_t for_threads = (int64_t)TOKENS_PER_THREAD * yk_thread_count();
    return YK_MIN(YK_MAX(CPU_TOKENS, for_threads), GPU_TOKENS);
}

size_t yk_comfortable_memory(yk_device *device)
{
    size_t available = device->backend->free_memory(device);
    /* The rest of the machine lives in the CPU's memory too. */
    return device->is_host ? available / 2 : available - available / 16;
}

static yk_load limits_for(const yoke_config *config, yk_load work, int64_t tokens,
                          int64_t most_targets)
{
    yk_load limits = {.longest = YK_MAX(work.longest, 1)};
    limits.tokens = YK_MAX(YK_MIN(work.tokens, tokens), limits.longest);
    limits.rows = YK_MIN(limits.tokens, YK_MAX(FEW_ROWS, limits.tokens / SHORT_ROW));
    if (config->shape.encoder_blocks) {
        double share = (double)limits.tokens / (double)YK_MAX(work.tokens, limits.tokens);
        limits.decoder_longest = YK_MAX(work.decoder_longest, 1);
        limits.decoder_tokens = YK_MAX(
            YK_MIN((int64_t)(share * (double)work.decoder_tokens), tokens), limits.decoder_longest);
    }
    limits.targets = config->head == YK_ROW_LABELS ? limits.rows
                     : limits.decoder_tokens       ? limits.decoder_tokens
                                                   : limits.tokens;
    limits.targets = YK_MIN(limits.targets, most_targets);
    return limits;
}

int yk_runner_open_for(yk_runner *runner, const yoke_model *model, yk_purpose purpose, yk_load work,
                       int64_t wanted_tokens, int64_t most_targets)
{
    yk_device *device = model->device;
    size_t available = device->backend->free_memory(device), size;
    yk_load limits;
    for (int64_t tokens = YK_MIN(YK_MAX(work.tokens, work.decoder_tokens), wanted_tokens);;
         tokens = yk_ceil_div(tokens, 2)) {
        limits = limits_for(model->config, work, tokens, most_targets);
        YK_TRY(yk_runner_measure(model, purpose, limits, &size));
        if (size <= yk_comfortable_memory(device) ||
            (limits.tokens == limits.longest && limits.decoder_tokens == limits.decoder_longest))
            break;
    }
    if (size > available)
        return yk_fail(
            YOKE_ENOMEM,
            "not enough memory on %s for one row of %lld tokens: %s is needed and %s is free; "
            "lower %s",
            device->name, (long long)work.longest + (model->config->head == YK_NEXT_TOKENS),
            yk_show_bytes((double)size).text, yk_show_bytes((double)available).text,
            model->config->head == YK_NEXT_TOKENS     ? "--block_size"
            : model->config->head == YK_TARGET_TOKENS ? "--max_source_length or --max_target_length"
                                                      : "--max_seq_length");
    YK_TRY(yk_runner_open(runner, model, purpose, limits));
    runner->pass_tokens = YK_MIN(limits.tokens + limits.decoder_tokens, wanted_tokens);
    return YOKE_OK;
}

bool yk_runner_admits(const yk_runner *runner, yk_load *packed, yk_load row, int64_t most_rows)
{
    yk_load sum = *packed;
    yk_load_add(&sum, row);
    if (packed->rows && row.rows &&
        (!yk_load_fits(sum, runner->packer.limits) || packed->rows == most_rows ||
         sum.tokens + sum.decoder_tokens > runner->pass_tokens))
        return false;
    *packed = sum;
    return true;
}

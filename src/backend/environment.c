#include "backend/environment.h"

#include "backend/device.h"
#include "backend/presence.h"
#include "backend/self_test/survey.h"

static void report_device(FILE *report, yk_device *device, int *mismatches)
{
    fprintf(report, "%s\n  matmuls in", yk_device_describe(device).text);
    for (yk_dtype dtype = YK_F32; dtype <= YK_F16; dtype++)
        if (device->can_multiply[dtype])
            fprintf(report, "%s %s%s", dtype == YK_F32 ? "" : ",", yk_dtype_name(dtype),
                    dtype == device->best_dtype ? " (the default)" : "");
    fprintf(report, "\n");
    if (mismatches && !yk_survey_device(device, report))
        ++*mismatches;
    yk_device_close(device);
}

static void report_gpus(FILE *report, int *mismatches)
{
    static const char *const findings[] = {
        [YK_GPU_ABSENT] = "no NVIDIA GPU was found in this machine",
        [YK_GPU_WITHHELD] = "this container or job was given none of its host's NVIDIA GPUs",
        [YK_GPU_PRESENT] = "an NVIDIA GPU was found in this machine",
    };
    char why[YK_REASON_SIZE];
    int count = yk_count_gpus_or_explain(why);
    if (count == 0) {
        fprintf(report, "cuda is unavailable: %s\n  %s\n", why, findings[yk_find_gpu_presence("")]);
        return;
    }
    const yk_backend *cuda = yk_cuda_backend(why);
    for (int index = 0; index < count; index++) {
        yk_device *device = cuda->open(index, why);
        if (device)
            report_device(report, device, mismatches);
        else
            fprintf(report, "cuda:%d is unavailable: %s\n", index, why);
    }
    fprintf(report, "%s %s\n",
            cuda->links->load(why) ? "GPUs exchange data by" : "NCCL is unavailable:", why);
}

int yk_report_devices(FILE *report, int *mismatches)
{
    yk_device *cpu;
    YK_TRY(yk_device_open(&cpu, YK_THE_CPU));
    report_device(report, cpu, mismatches);
    report_gpus(report, mismatches);
    return YOKE_OK;
}

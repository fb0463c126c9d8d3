/* How busy a GPU is, and how fast it could be. */
#include <dlfcn.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "backend/cuda/nvml.h"
#include "backend/cuda/state.h"

struct yk_cuda_monitor {
/* NOLINTNEXTLINE(bugprone-macro-parentheses): the arguments are parts of a declaration */
#define DECLARE(name, parameters) int(*name) parameters;
    YK_NVML_FUNCTIONS(DECLARE)
#undef DECLARE
    bool is_started;
    yk_nvml_gpu *gpu; /* NULL if NVML cannot tell */
};

/* NVML numbers GPUs in its own way, whatever CUDA_VISIBLE_DEVICES says, so it gets the bus id. */
static void start_monitor(yk_cuda_monitor *monitor, const char *bus_id)
{
    void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return;
#define FIND(name, parameters)                                               \
    monitor->name = (__typeof__(monitor->name))dlsym(library, "nvml" #name); \
    if (!monitor->name)                                                      \
        return;
    YK_NVML_FUNCTIONS(FIND)
#undef FIND
    monitor->is_started = monitor->Init_v2() == YK_NVML_SUCCESS;
    if (monitor->is_started &&
        monitor->DeviceGetHandleByPciBusId_v2(bus_id, &monitor->gpu) != YK_NVML_SUCCESS)
        monitor->gpu = NULL;
}

void yk_cuda_close_monitor(yk_device *device)
{
    yk_cuda_monitor *monitor = yk_cuda(device)->monitor;
    if (monitor && monitor->is_started)
        monitor->Shutdown();
    free(monitor);
}

yk_usage yk_cuda_usage(yk_device *device)
{
    yk_cuda_device *gpu = yk_cuda(device);
    yk_usage usage = {NAN, 0};
    yk_nvml_utilization rates;
    size_t available = 0, total = 0;
    if (!gpu->monitor) {
        gpu->monitor = calloc(1, sizeof *gpu->monitor);
        if (gpu->monitor)
            start_monitor(gpu->monitor, device->bus_id);
    }
    if (gpu->monitor && gpu->monitor->gpu &&
        gpu->monitor->DeviceGetUtilizationRates(gpu->monitor->gpu, &rates) == YK_NVML_SUCCESS)
        usage.busy = rates.gpu / 100.0;
    if (yk_cuda_enter(device) && cudaMemGetInfo(&available, &total) == cudaSuccess)
        usage.memory = total - available;
    return usage;
}

double yk_cuda_peak_flops(yk_device *device, yk_dtype dtype)
{
    /* Dense operations of one multiprocessor in a cycle. Hopper's tensor cores are rated at a lower
     * clock than the rest. */
    static const struct {
        int architecture;
        double fp32, tensor, most_tensor_hertz;
    } chips[] = {{75, 128, 1024, INFINITY}, {80, 128, 2048, INFINITY}, {86, 256, 1024, INFINITY},
                 {89, 256, 1024, INFINITY}, {90, 256, 4096, 1.83e9},   {100, 256, 8192, INFINITY},
                 {120, 256, 1024, INFINITY}};
    const yk_cuda_device *gpu = yk_cuda(device);
    int kilohertz = 0;
    if (cudaDeviceGetAttribute(&kilohertz, cudaDevAttrClockRate, device->index) != cudaSuccess)
        return NAN;
    /* GeForce cards add in fp32 at half the rate. */
    double hertz = 1e3 * kilohertz, share = strstr(device->name, "GeForce") ? 0.5 : 1;
    for (size_t i = 0; i < sizeof chips / sizeof *chips; i++) {
        double tensor_hertz =
            hertz < chips[i].most_tensor_hertz ? hertz : chips[i].most_tensor_hertz;
        if (chips[i].architecture == gpu->architecture)
            return gpu->multiprocessors * (dtype == YK_F32
                                               ? chips[i].fp32 * hertz
                                               : chips[i].tensor * share * tensor_hertz);
    }
    return NAN;
}

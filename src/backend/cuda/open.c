/* Finds and opens GPUs, and says what is wrong with those that cannot be used. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backend/cuda/blas.h"
#include "backend/cuda/state.h"

enum { TURING = 75, AMPERE = 80, TOOLKIT_MAJOR = CUDART_VERSION / 1000 };

/* As in 12040 for CUDA 12.4, or 0 without a driver. */
static int driver_version(void)
{
    int version = 0;
    return cudaDriverGetVersion(&version) == cudaSuccess ? version : 0;
}

static void explain_no_devices(cudaError_t status, char why[YK_REASON_SIZE])
{
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    int driver = driver_version();
    if (status == cudaErrorStubLibrary)
        snprintf(why, YK_REASON_SIZE,
                 "libcuda.so.1 is the toolkit's stub, not the NVIDIA driver; take the stubs folder "
                 "out of LD_LIBRARY_PATH");
    else if (status == cudaErrorInsufficientDriver && driver == 0)
        snprintf(why, YK_REASON_SIZE,
                 "no NVIDIA driver was found (libcuda.so.1); install it, or start the container "
                 "with --gpus all");
    else if (status == cudaErrorInsufficientDriver)
        snprintf(why, YK_REASON_SIZE,
                 "the NVIDIA driver is too old: it supports CUDA %d.%d and this build needs %d; "
                 "update the driver, or build yoke with a CUDA toolkit that it supports",
                 driver / 1000, driver % 1000 / 10, TOOLKIT_MAJOR);
    else if (status == cudaErrorSystemDriverMismatch)
        snprintf(why, YK_REASON_SIZE,
                 "the NVIDIA driver's library and kernel module differ in version; reboot, or "
                 "install the driver again");
    else if (status == cudaErrorNoDevice && visible)
        snprintf(why, YK_REASON_SIZE,
                 "CUDA_VISIBLE_DEVICES=\"%.100s\" leaves no GPU visible; unset it, or name a GPU "
                 "that nvidia-smi -L lists",
                 visible);
    else if (status == cudaErrorNoDevice)
        snprintf(why, YK_REASON_SIZE, "the NVIDIA driver finds no GPU; check with nvidia-smi");
    else
        snprintf(why, YK_REASON_SIZE,
                 "CUDA did not start: %s (CUDA error %d); check the driver with nvidia-smi",
                 cudaGetErrorString(status), (int)status);
}

int yk_cuda_count_devices(char why[YK_REASON_SIZE])
{
    int count = 0;
    cudaError_t status = cudaGetDeviceCount(&count);
    if (status == cudaSuccess && count > 0)
        return count;
    explain_no_devices(status == cudaSuccess ? cudaErrorNoDevice : status, why);
    return 0;
}

void yk_cuda_find_bus_id(int index, char *id, int size)
{
    if (cudaDeviceGetPCIBusId(id, size, index) != cudaSuccess)
        *id = '\0';
}

static bool is_t4_forced(void)
{
    const char *value = getenv("YOKE_CUDA_FORCE_T4");
    return value && value[0] && strcmp(value, "0") != 0;
}

/* The first call on a device creates its context, which is where a busy or full GPU shows. */
static bool claim(yk_device *device)
{
    cudaError_t status = cudaSetDevice(device->index);
    if (status == cudaErrorDevicesUnavailable || status == cudaErrorMemoryAllocation)
        return yk_cuda_fail(device,
                            "GPU %d (%s) is busy or full; see what uses it with nvidia-smi, or "
                            "choose another with CUDA_VISIBLE_DEVICES",
                            device->index, device->name);
    return yk_cuda_check(device, status, "starting CUDA");
}

static bool load_kernels(yk_device *device, int architecture, int *code_architecture)
{
    cudaError_t status = yk_cuda_probe_kernels(code_architecture);
    if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorInvalidDeviceFunction ||
        status == cudaErrorUnsupportedPtxVersion)
        return yk_cuda_fail(device,
                            "this build has no code that the driver can run on GPU %d (%s); build "
                            "yoke with -DYOKE_CUDA_ARCHITECTURES=%d",
                            device->index, device->name, architecture);
    return yk_cuda_check(device, status, "loading the kernels");
}

static void set_capabilities(yk_cuda_device *gpu, const struct cudaDeviceProp *properties)
{
    yk_device *device = &gpu->base;
    gpu->multiprocessors = properties->multiProcessorCount;
    gpu->shared_memory_limit =
        gpu->turing ? YK_CUDA_TURING_SHARED_MEMORY : properties->sharedMemPerBlockOptin;
    device->memory = properties->totalGlobalMem;
    device->best_dtype = gpu->turing ? YK_F16 : YK_BF16;
    for (yk_dtype dtype = YK_F32; dtype <= YK_F16; dtype++) {
        device->can_store[dtype] = dtype != YK_BF16 || !gpu->turing;
        device->can_multiply[dtype] = device->can_store[dtype];
    }
}

static bool start(yk_cuda_device *gpu)
{
    yk_device *device = &gpu->base;
    struct cudaDeviceProp properties;
    if (!yk_cuda_check(device, cudaGetDeviceProperties(&properties, device->index),
                       "reading the properties") ||
        !yk_cuda_check(device,
                       cudaDeviceGetPCIBusId(device->bus_id, sizeof device->bus_id, device->index),
                       "reading the bus id"))
        return false;
    snprintf(device->name, sizeof device->name, "%.127s", properties.name);

    int architecture = properties.major * 10 + properties.minor, code_architecture = 0;
    if (architecture < TURING)
        return yk_cuda_fail(device,
                            "GPU %d (%s, sm_%d) is too old: yoke needs sm_75 (a T4) or later; "
                            "choose another with CUDA_VISIBLE_DEVICES",
                            device->index, device->name, architecture);
    if (!claim(device) || !load_kernels(device, architecture, &code_architecture))
        return false;
    /* A newer GPU may be running code that was built for Turing alone. */
    gpu->turing = code_architecture < AMPERE || is_t4_forced();
    gpu->architecture = architecture;
    set_capabilities(gpu, &properties);

    if (!yk_cuda_check(device, cudaStreamCreateWithFlags(&gpu->stream, cudaStreamNonBlocking),
                       "creating a stream") ||
        !yk_cuda_open_memory(device) || !yk_cuda_open_blas(device))
        return false;
    int driver = driver_version();
    size_t blas = gpu->blas->GetVersion();
    snprintf(device->details, sizeof device->details, "sm_%d%s, driver %d.%d, cuBLASLt %zu.%zu",
             architecture, gpu->turing && architecture >= AMPERE ? " run as a T4" : "",
             driver / 1000, driver % 1000 / 10, blas / 10000, blas / 100 % 100);
    return true;
}

yk_device *yk_cuda_open(int index, char why[YK_REASON_SIZE])
{
    int count = yk_cuda_count_devices(why);
    if (count == 0)
        return NULL;
    if (index < 0 || index >= count) {
        snprintf(why, YK_REASON_SIZE,
                 "there is no GPU %d: %d visible, numbered from 0; check CUDA_VISIBLE_DEVICES",
                 index, count);
        return NULL;
    }
    yk_cuda_device *gpu = calloc(1, sizeof *gpu);
    if (!gpu) {
        snprintf(why, YK_REASON_SIZE, "out of host memory");
        return NULL;
    }
    gpu->base.backend = yoke_backend_module();
    gpu->base.index = index;
    if (start(gpu))
        return &gpu->base;
    memcpy(why, gpu->base.failure, YK_REASON_SIZE);
    yk_cuda_close(&gpu->base);
    return NULL;
}

void yk_cuda_close(yk_device *device)
{
    yk_cuda_device *gpu = yk_cuda(device);
    if (gpu && gpu->stream) {
        cudaSetDevice(device->index);
        cudaStreamSynchronize(gpu->stream);
        yk_cuda_close_monitor(device);
        yk_cuda_close_blas(device);
        yk_cuda_close_memory(device);
        cudaStreamDestroy(gpu->stream);
    }
    free(gpu);
}

/* The emulated GPUs' identities. */
#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "emulation.h"

static _Thread_local int current_device;

void emu_fault(const char *what)
{
    fprintf(stderr, "emulated GPU, block %u thread %u: %s\n", emu_block.x, emu_thread.x, what);
    abort();
}

static bool is_chosen(const char *name)
{
    const char *chosen = getenv("YOKE_EMULATED_GPU");
    return chosen && !strcmp(chosen, name);
}

int emu_architecture(void)
{
    static _Thread_local int architecture;
    if (!architecture)
        architecture = is_chosen("too-old") ? 61 : is_chosen("t4") ? 75 : 90;
    return architecture;
}

static int device_count(void)
{
    const char *count = getenv("YOKE_EMULATED_GPU_COUNT");
    return count ? (int)strtol(count, NULL, 10) : 1;
}

static cudaError_t check_device(int device)
{
    return device >= 0 && device < device_count() ? cudaSuccess : cudaErrorInvalidValue;
}

int emu_current_device(void)
{
    return current_device;
}

/* The variable lists a size for each, and its last holds for the rest. */
size_t emu_total_memory(int device)
{
    const char *mebibytes = getenv("YOKE_EMULATED_MEBIBYTES");
    while (mebibytes && device-- > 0 && strchr(mebibytes, ','))
        mebibytes = strchr(mebibytes, ',') + 1;
    return (mebibytes ? strtoull(mebibytes, NULL, 10) : 1024) << 20;
}

const char *cudaGetErrorString(cudaError_t status)
{
    return status == cudaErrorInvalidValue ? "an argument is wrong" : "an emulated failure";
}

cudaError_t cudaDriverGetVersion(int *version)
{
    *version = is_chosen("old-driver") ? 11040 : CUDART_VERSION;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count)
{
    *count = device_count();
    if (is_chosen("old-driver"))
        return cudaErrorInsufficientDriver;
    return is_chosen("none") ? cudaErrorNoDevice : cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device)
{
    int architecture = emu_architecture();
    *properties = (struct cudaDeviceProp){
        .name = "Emulated GPU",
        .totalGlobalMem = emu_total_memory(device),
        .sharedMemPerBlockOptin = (architecture >= 80 ? 227 : 64) << 10,
        .major = architecture / 10,
        .minor = architecture % 10,
        .multiProcessorCount = 3, /* so that small inputs already make blocks loop */
    };
    return check_device(device);
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device)
{
    *value = 1; /* kHz, which is about its speed */
    return attribute == cudaDevAttrClockRate ? check_device(device) : cudaErrorInvalidValue;
}

cudaError_t cudaDeviceGetPCIBusId(char *id, int size, int device)
{
    const char *first = getenv("YOKE_EMULATED_FIRST_GPU");
    snprintf(id, (size_t)size, "0000:1%ld:00.0", device + (first ? strtol(first, NULL, 10) : 0));
    return cudaSuccess;
}

cudaError_t cudaDeviceGetByPCIBusId(int *device, const char *id)
{
    char candidate[32];
    for (*device = 0; *device < device_count(); ++*device) {
        cudaDeviceGetPCIBusId(candidate, sizeof candidate, *device);
        if (!strcmp(candidate, id))
            return cudaSuccess;
    }
    return cudaErrorInvalidValue;
}

/* The H100s have NVLink, and the T4s have only PCIe. */
cudaError_t cudaDeviceGetP2PAttribute(int *value, enum cudaDeviceP2PAttr attribute, int from,
                                      int to)
{
    *value = emu_architecture() >= 80;
    if (attribute != cudaDevP2PAttrNativeAtomicSupported || from == to || check_device(from))
        return cudaErrorInvalidValue;
    return check_device(to);
}

cudaError_t cudaSetDevice(int device)
{
    if (is_chosen("busy") || (is_chosen("first-busy") && device == 0))
        return cudaErrorDevicesUnavailable;
    current_device = device;
    return check_device(device);
}

/* The emulated GPU's identity, memory and stream. One host thread at a time may use it. */
#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "emulation.h"

/* No host address has this bit, so the host crashes if it follows a device pointer. */
#define DEVICE_BIT ((uintptr_t)1 << 54)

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
    static int architecture;
    if (!architecture)
        architecture = is_chosen("too-old") ? 61 : is_chosen("t4") ? 75 : 90;
    return architecture;
}

static size_t total_memory(void)
{
    const char *mebibytes = getenv("YOKE_EMULATED_MEBIBYTES");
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
    *count = 1;
    if (is_chosen("old-driver"))
        return cudaErrorInsufficientDriver;
    return is_chosen("none") ? cudaErrorNoDevice : cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device)
{
    int architecture = emu_architecture();
    *properties = (struct cudaDeviceProp){
        .name = "Emulated GPU",
        .totalGlobalMem = total_memory(),
        .sharedMemPerBlockOptin = (architecture >= 80 ? 227 : 64) << 10,
        .major = architecture / 10,
        .minor = architecture % 10,
        .multiProcessorCount = 3, /* so that small inputs already make blocks loop */
    };
    return device == 0 ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device)
{
    *value = 1; /* kHz, which is about its speed */
    return attribute == cudaDevAttrClockRate && device == 0 ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaDeviceGetPCIBusId(char *id, int size, int device)
{
    snprintf(id, (size_t)size, "0000:1%d:00.0", device);
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int device)
{
    if (is_chosen("busy"))
        return cudaErrorDevicesUnavailable;
    return device == 0 ? cudaSuccess : cudaErrorInvalidValue;
}

/* All streams share one queue, which runs as late as CUDA's rules allow. */
typedef struct work {
    struct work *next;
    void (*run)(const void *data);
    _Alignas(16) char data[];
} work;

struct emu_stream {
    char unused;
};

struct emu_event {
    uint64_t position;
};

static work *first_work, **last_link = &first_work;
static uint64_t enqueued, finished;

void emu_enqueue(void (*run)(const void *data), const void *data, size_t size)
{
    work *item = malloc(sizeof *item + size);
    item->next = NULL;
    item->run = run;
    memcpy(item->data, data, size);
    *last_link = item;
    last_link = &item->next;
    enqueued++;
}

static cudaError_t run_until(uint64_t position)
{
    for (; finished < position && first_work; finished++) {
        work *item = first_work;
        item->run(item->data);
        if (!(first_work = item->next))
            last_link = &first_work;
        free(item);
    }
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags)
{
    (void)flags;
    *stream = malloc(sizeof **stream);
    return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    return stream ? run_until(enqueued) : cudaErrorInvalidValue;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    free(stream);
    return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags)
{
    (void)flags;
    *event = calloc(1, sizeof **event);
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    event->position = enqueued;
    return stream ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event)
{
    return run_until(event->position);
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    free(event);
    return cudaSuccess;
}

/* Each allocation is the sanitizer's own, with the bookkeeping kept apart from it. */
typedef struct allocation {
    struct allocation *next;
    void *memory;
    size_t size;
} allocation;

static allocation *allocations;
static size_t allocated;

static void *with_bit_flipped(const void *pointer)
{
    return (void *)((uintptr_t)pointer ^ DEVICE_BIT); /* NOLINT(performance-no-int-to-ptr) */
}

void *emu_reach(const void *device_pointer, size_t alignment)
{
    if (!((uintptr_t)device_pointer & DEVICE_BIT))
        emu_fault("a host pointer was used as device memory");
    if ((uintptr_t)device_pointer % alignment != 0)
        emu_fault("a misaligned address");
    return with_bit_flipped(device_pointer);
}

cudaError_t cudaMemGetInfo(size_t *available, size_t *total)
{
    *total = total_memory();
    *available = *total - allocated;
    return cudaSuccess;
}

cudaError_t cudaMalloc(void **memory, size_t size)
{
    void *block;
    if (size > total_memory() - allocated || posix_memalign(&block, 256, size) != 0)
        return cudaErrorMemoryAllocation;
    memset(block, 0xFF, size);
    allocation *entry = malloc(sizeof *entry);
    *entry = (allocation){allocations, block, size};
    allocations = entry;
    allocated += size;
    *memory = with_bit_flipped(block);
    return cudaSuccess;
}

cudaError_t cudaFree(void *memory)
{
    run_until(enqueued);
    allocation **link = &allocations;
    while (*link && (*link)->memory != with_bit_flipped(memory))
        link = &(*link)->next;
    allocation *entry = *link;
    if (!entry)
        return memory ? cudaErrorInvalidValue : cudaSuccess;
    *link = entry->next;
    allocated -= entry->size;
    free(entry->memory);
    free(entry);
    return cudaSuccess;
}

/* Leaks of device memory are as real as the host's, and the list above would hide them. */
__attribute__((destructor)) static void check_for_leaks(void)
{
    if (allocations)
        emu_fault("device memory was never freed");
}

cudaError_t cudaMallocHost(void **memory, size_t size)
{
    return (*memory = malloc(size)) ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t cudaFreeHost(void *memory)
{
    free(memory);
    return cudaSuccess;
}

typedef struct {
    void *to;
    const void *from; /* or NULL to fill with `value` */
    size_t size;
    int value;
} transfer;

static void run_transfer(const void *data)
{
    const transfer *t = data;
    if (t->from)
        memcpy(t->to, t->from, t->size);
    else
        memset(t->to, t->value, t->size);
}

static cudaError_t start_transfer(transfer t, cudaStream_t stream)
{
    emu_enqueue(run_transfer, &t, sizeof t);
    return stream ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaMemsetAsync(void *memory, int value, size_t size, cudaStream_t stream)
{
    return start_transfer((transfer){emu_reach(memory, 1), NULL, size, value}, stream);
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, enum cudaMemcpyKind kind,
                            cudaStream_t stream)
{
    if (kind == cudaMemcpyHostToDevice)
        return start_transfer((transfer){emu_reach(to, 1), from, size, 0}, stream);
    return start_transfer((transfer){to, emu_reach(from, 1), size, 0}, stream);
}

/* The emulated GPUs' memory, and transfers. */
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "emulation.h"

/* No host address has this bit, so the host crashes if it follows a device pointer. */
#define DEVICE_BIT ((uintptr_t)1 << 54)

/* Each allocation is the sanitizer's own, with the bookkeeping kept apart from it. */
typedef struct allocation {
    struct allocation *next;
    void *memory;
    size_t size;
    int device;
} allocation;

static allocation *allocations;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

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

bool emu_find_allocation(uint64_t address, emu_allocation *found)
{
    pthread_mutex_lock(&lock);
    const allocation *entry = allocations;
    while (entry && (address ^ DEVICE_BIT) - (uintptr_t)entry->memory >= entry->size)
        entry = entry->next;
    if (entry)
        *found =
            (emu_allocation){(uintptr_t)entry->memory ^ DEVICE_BIT, entry->size, entry->memory};
    pthread_mutex_unlock(&lock);
    return entry != NULL;
}

cudaError_t cudaMemGetInfo(size_t *available, size_t *total)
{
    *available = *total = emu_total_memory(emu_current_device());
    pthread_mutex_lock(&lock);
    for (const allocation *entry = allocations; entry; entry = entry->next)
        *available -= entry->device == emu_current_device() ? entry->size : 0;
    pthread_mutex_unlock(&lock);
    return cudaSuccess;
}

/* Filling a large workspace would otherwise spend most of a short run in page faults. */
static void prefer_huge_pages(char *block, size_t size)
{
    const size_t huge_page = 2 << 20, lead = -(uintptr_t)block % huge_page;
    if (size >= lead + huge_page)
        madvise(block + lead, (size - lead) / huge_page * huge_page, MADV_HUGEPAGE);
}

cudaError_t cudaMalloc(void **memory, size_t size)
{
    void *block;
    size_t available, total;
    emu_map_memory();
    cudaMemGetInfo(&available, &total);
    if (size > available || posix_memalign(&block, 256, size) != 0)
        return cudaErrorMemoryAllocation;
    prefer_huge_pages(block, size);
    memset(block, 0xFF, size);
    allocation *entry = malloc(sizeof *entry);
    pthread_mutex_lock(&lock);
    *entry = (allocation){allocations, block, size, emu_current_device()};
    allocations = entry;
    pthread_mutex_unlock(&lock);
    *memory = with_bit_flipped(block);
    return cudaSuccess;
}

cudaError_t cudaFree(void *memory)
{
    emu_finish_device();
    pthread_mutex_lock(&lock);
    allocation **link = &allocations;
    while (*link && (*link)->memory != with_bit_flipped(memory))
        link = &(*link)->next;
    allocation *entry = *link;
    if (entry)
        *link = entry->next;
    pthread_mutex_unlock(&lock);
    if (!entry)
        return memory ? cudaErrorInvalidValue : cudaSuccess;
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
    emu_map_memory();
    return (*memory = malloc(size)) ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t cudaFreeHost(void *memory)
{
    emu_finish_device();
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
    emu_enqueue(stream, run_transfer, &t, sizeof t);
    return cudaSuccess;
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

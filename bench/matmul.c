/* Times GPT-2's matmuls on the CPU, with oneDNN and with yoke's own kernel. They take turns with a
 * loop of nothing but multiply-adds, since a shared machine's limit changes by the second. */
#include <stdio.h>

#include "backend/cpu/cpu.h"
#include "backend/device.h"
#include "base/memory.h"
#include "base/system.h"

enum { TOKENS = 1020, WIDTH = 768, INNER = 3072, VOCABULARY = 50304, ROUNDS = 7 };

static const struct {
    const char *name;
    int64_t m, n, k;
    bool a_transposed, b_transposed;
} shapes[] = {
    {"MLP up, forward", TOKENS, INNER, WIDTH, false, false},
    {"MLP up, input gradient", TOKENS, WIDTH, INNER, false, true},
    {"MLP up, weight gradient", WIDTH, INNER, TOKENS, true, false},
    {"MLP down, forward", TOKENS, WIDTH, INNER, false, false},
    {"MLP down, input gradient", TOKENS, INNER, WIDTH, false, true},
    {"MLP down, weight gradient", INNER, WIDTH, TOKENS, true, false},
    {"128 tokens, forward", 128, INNER, WIDTH, false, true},
    {"128 tokens, input gradient", 128, WIDTH, INNER, false, false},
    {"128 tokens, weight gradient", INNER, WIDTH, 128, true, false},
    {"head, forward", TOKENS, VOCABULARY, WIDTH, false, true},
    {"head, input gradient", TOKENS, WIDTH, VOCABULARY, false, false},
    {"head, weight gradient", VOCABULARY, WIDTH, TOKENS, true, false},
};

static double gigaflops(yk_device *device, const yk_matmul_args *args)
{
    double started = yk_seconds();
    device->backend->matmul(device, args);
    return 2e-9 * (double)(args->m * args->n * args->k) / (yk_seconds() - started);
}

static yk_matrix matrix_in(float *memory, int64_t rows, int64_t cols, bool transposed)
{
    return (yk_matrix){.data = memory, .dtype = YK_F32, .stride = transposed ? rows : cols};
}

static void compare(yk_device *devices[2], float *memory, size_t part)
{
    const yk_cpu *cpu = (yk_cpu *)devices[0];
    printf("%-28s %8s %8s %8s  (GFLOP/s, mean of %d)\n", "", "limit", "oneDNN", "yoke", ROUNDS);
    for (size_t i = 0; i < YK_COUNT(shapes); i++) {
        int64_t m = shapes[i].m, n = shapes[i].n, k = shapes[i].k;
        yk_matmul_args args = {.out = matrix_in(memory, m, n, false),
                               .a = matrix_in(memory + part, m, k, shapes[i].a_transposed),
                               .b = matrix_in(memory + 2 * part, k, n, shapes[i].b_transposed),
                               .m = m,
                               .n = n,
                               .k = k,
                               .a_transposed = shapes[i].a_transposed,
                               .b_transposed = shapes[i].b_transposed,
                               .accumulate = shapes[i].a_transposed};
        double mean[2] = {0}, limit = 0;
        for (int turn = 0; turn < 2 * ROUNDS; turn++) {
            mean[turn % 2] += gigaflops(devices[turn % 2], &args) / ROUNDS;
            limit += cpu->simd->measure_flops(cpu->threads) / 2e9 / ROUNDS;
        }
        printf("%-28s %8.0f %8.0f %8.0f  %.2fx, %.0f%% of the limit\n", shapes[i].name, limit,
               mean[0], mean[1], mean[1] / mean[0], 100 * mean[1] / limit);
    }
}

int main(void)
{
    char why[YK_REASON_SIZE];
    yk_device *devices[2] = {yk_cpu_open(yk_cpu_simd_at(0), YK_MATMUL_ONEDNN, why),
                             yk_cpu_open(yk_cpu_simd_at(0), YK_MATMUL_PACKED, why)};
    const size_t part = (size_t)TOKENS * VOCABULARY, size = 3 * part * sizeof(float);
    float *memory = devices[0] && devices[1] ? devices[0]->backend->alloc(devices[0], size) : NULL;
    if (!memory) {
        fprintf(stderr, "error: %s\n", why);
        return 1;
    }
    for (size_t i = 0; i < 3 * part; i++)
        memory[i] = (float)(i % 1021) / 1021 - 0.5f;
    printf("%s\n", yk_device_describe(devices[0]).text);
    compare(devices, memory, part);
    devices[0]->backend->release(devices[0], memory, size);
    yk_device_close(devices[0]);
    yk_device_close(devices[1]);
    return 0;
}

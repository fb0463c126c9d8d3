/* Stands in for the driver's NVML: one GPU, always 87% busy. */
#include <stdbool.h>
#include <string.h>

int nvmlInit_v2(void);
int nvmlShutdown(void);
int nvmlDeviceGetHandleByPciBusId_v2(const char *id, void **gpu);
int nvmlDeviceGetUtilizationRates(void *gpu, unsigned rates[2]);

static bool started;

int nvmlInit_v2(void)
{
    started = true;
    return 0;
}

int nvmlShutdown(void)
{
    started = false;
    return 0;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char *id, void **gpu)
{
    *gpu = &started;
    return !started || strcmp(id, "0000:10:00.0") != 0;
}

int nvmlDeviceGetUtilizationRates(void *gpu, unsigned rates[2])
{
    rates[0] = 87;
    rates[1] = 12;
    return !started || gpu != &started;
}

/* Stands in for the driver's NVML: every GPU is always 87% busy. */
#include <string.h>

int nvmlInit_v2(void);
int nvmlShutdown(void);
int nvmlDeviceGetHandleByPciBusId_v2(const char *id, void **gpu);
int nvmlDeviceGetUtilizationRates(void *gpu, unsigned rates[2]);

static _Atomic int started;

int nvmlInit_v2(void)
{
    started++;
    return 0;
}

int nvmlShutdown(void)
{
    started--;
    return 0;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char *id, void **gpu)
{
    *gpu = (void *)&started;
    return !started || strncmp(id, "0000:1", 6) != 0;
}

int nvmlDeviceGetUtilizationRates(void *gpu, unsigned rates[2])
{
    rates[0] = 87;
    rates[1] = 12;
    return !started || gpu != (void *)&started;
}

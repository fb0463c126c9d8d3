/* The clock, and the cores and memory that this process may use. */
#ifndef YK_BASE_SYSTEM_H
#define YK_BASE_SYSTEM_H

#include <stddef.h>

/* Monotonic, from an arbitrary start. */
double yk_seconds(void);

/* The processor time of all this process's threads. */
double yk_cpu_seconds(void);

/* Since 1970. */
double yk_calendar_seconds(void);

/* OMP_NUM_THREADS if set; else the cores in the affinity mask, capped by the cgroup's quota. */
int yk_thread_count(void);

/* From now on, the calling thread gets one of so many equal shares of those cores. */
void yk_share_cores(int sharers);

/* Physical memory, capped by the cgroup's limit. */
size_t yk_memory_limit(void);

/* What this process holds that no file backs. */
size_t yk_private_memory(void);

/* What it could still take now, beside all other processes, without swapping or being killed. */
size_t yk_spare_memory(void);

/* Gives the whole pages of a range back to the system. Its contents are then unspecified. */
void yk_discard_pages(void *memory, size_t size);

/* An environment variable, or NULL if it is unset or empty. */
const char *yk_getenv(const char *name);

#endif

/* How many ranks a process runs, and which cores and GPU each one gets. */
#ifndef YK_COMM_PLACEMENT_H
#define YK_COMM_PLACEMENT_H

#include "comm/launcher.h"
#include "comm/rank.h"
#include "options/options.h"

enum { YK_MOST_GPUS = 64 };

typedef struct {
    int threads;
    int visible;                            /* GPUs, or 0 if the ranks are on the CPU */
    int usable[YK_MOST_GPUS], usable_count; /* listed only if every GPU is to be used */
    bool uses_cpu;                          /* as asked for, and not for want of a GPU */
    bool awaits_share; /* `threads` is 1 until the processes have met and divided the GPUs */
} yk_local_devices;

int yk_find_local_devices(yk_local_devices *devices, const yk_launcher *launcher,
                          const yoke_options *options);

yk_placement yk_own_placement(const yk_local_devices *devices, const yk_launcher *launcher,
                              const yoke_options *options);

/* The rest need `rank->placements`. */

/* With one rank in each process, finds how many each can run. Processes that see the same GPUs
 * take equal shares of them, and all of the job's run as many ranks. */
int yk_divide_gpus(yk_rank *rank, const yk_local_devices *devices, int *threads);

int yk_take_placement(yk_rank *rank, const yk_local_devices *devices);

#endif

/* Stops OpenMP's threads from spinning while other processes want their cores.
 *
 * Between kernels libgomp's threads spin for milliseconds. That is fastest on an idle machine, but
 * on a busy one they spend their time slices waiting for a thread that has no core. libgomp reads
 * OMP_WAIT_POLICY only as it loads, which is too early for a library to set it. Running fewer
 * threads would change how oneDNN rounds, so a run would not repeat exactly.
 *
 * But libgomp spins only 100 times while it has more threads than there are CPUs, as its manual
 * says under GOMP_SPINCOUNT. So when the kernels' threads have had to wait for cores, a spare team
 * of sleeping threads is kept for a while. After that they spin again, and are watched again. */
#ifndef YK_BACKEND_CPU_CONTENTION_H
#define YK_BACKEND_CPU_CONTENTION_H

#include <stdbool.h>

typedef struct yk_contention yk_contention;

/* For a team of that many threads; NULL if memory runs out. It does nothing for one thread, or if
 * the user has chosen how threads wait. */
yk_contention *yk_contention_new(int threads);
void yk_contention_free(yk_contention *contention);

/* Call it before a parallel kernel, on the thread that runs it. Most calls only read the clock. */
void yk_contention_watch(yk_contention *contention);

/* For how many seconds to stop spinning, if a thread has waited for a core during this share of the
 * time. `last` is the previous answer. */
double yk_contention_pause(double waiting_share, double last);

#endif

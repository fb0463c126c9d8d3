/* What torchrun, mpirun, mpiexec, srun or a person has said in the environment about this process.
 */
#ifndef YK_COMM_LAUNCHER_H
#define YK_COMM_LAUNCHER_H

#include "base/hash.h"

enum { YK_MOST_RANKS = 1 << 14 };

typedef struct {
    const char *name; /* NULL if there is no launcher */
    int process, processes;
    int local_process;   /* or -1 */
    int local_processes; /* or 0 */
    bool is_open_mpi;
    bool is_one_host, has_other_hosts; /* neither, if the launcher does not say */
    char hosts[512]; /* where to find process 0: names or addresses between commas; or "" */
    int port;
    yk_digest job; /* the same in all processes of a job, and in no other's */
} yk_launcher;

int yk_launcher_read(yk_launcher *launcher);

#endif

/* Old spellings, until their last callers have moved. */
typedef struct {
    int zero, replica, replicas, stage, stages, starts[65];
} yk_parallelism;
#define YK_OLD_PARAMS_FIELDS      \
    struct yk_parallel *parallel; \
    yk_parallelism parallelism;

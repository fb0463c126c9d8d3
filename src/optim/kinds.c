/* The table of optimizers. */
#include "optim/kind.h"
#include "options/value.h"

#define KINDS(X)              \
    X(yk_adamw)               \
    X(yk_adamw_8bit)          \
    X(yk_adamw_hf)            \
    X(yk_schedule_free_adamw) \
    X(yk_sgd)                 \
    X(yk_adafactor)

#define DECLARE(kind) extern const yk_optimizer_kind kind;
#define ADDRESS(kind) &(kind),
KINDS(DECLARE)
static const yk_optimizer_kind *const kinds[] = {KINDS(ADDRESS)};

/* The option table admits no value that is not some kind's. */
const yk_optimizer_kind *yk_optimizer_kind_of(const yoke_options *options)
{
    size_t i = 0;
    while (i + 1 < YK_COUNT(kinds) && !yk_value_is_among(options->optim, kinds[i]->values))
        i++;
    return kinds[i];
}

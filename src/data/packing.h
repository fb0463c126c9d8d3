#ifndef YK_DATA_PACKING_H
#define YK_DATA_PACKING_H

#include "data/dataset.h"
#include "runtime/packer.h"

#define yk_check_row(row, config, head) yk_check_row_for(config, row)

#endif

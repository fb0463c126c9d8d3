/* Matmuls through oneDNN, version 2.6 or 3. */
#ifndef YK_BACKEND_CPU_ONEDNN_H
#define YK_BACKEND_CPU_ONEDNN_H

#include "backend/cpu/cpu.h"

yk_onednn *yk_onednn_new(void);
void yk_onednn_free(yk_onednn *onednn);
const char *yk_onednn_version(const yk_onednn *onednn);

/* Whether the CPU has bf16 matmuls, in AVX-512 or AMX. */
bool yk_onednn_has_bf16(void);

/* Returns false, having written nothing, if oneDNN has no fast code for this matmul. */
bool yk_onednn_matmul(yk_onednn *onednn, const yk_matmul_args *args, int threads,
                      char failure[YK_REASON_SIZE]);

#endif

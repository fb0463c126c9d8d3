/* Marks a function of a header that both the host and CUDA kernels call. */
#ifndef YK_BASE_ANYWHERE_H
#define YK_BASE_ANYWHERE_H

#ifdef __CUDACC__
#define YK_ANYWHERE static inline __host__ __device__
#else
#define YK_ANYWHERE static inline
#endif

#endif

/* The state of a weight that gets no gradient decays into denormal numbers, which are slow. */
#ifndef YK_SIMD_DENORMALS_H
#define YK_SIMD_DENORMALS_H

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

/* Turns such results into zeros, and returns the thread's mode for restore_denormals(). */
static inline unsigned flush_denormals(void)
{
#ifdef __x86_64__
    const unsigned usual_mode = _mm_getcsr();
    _mm_setcsr(usual_mode | _MM_FLUSH_ZERO_ON);
    return usual_mode;
#else
    return 0;
#endif
}

static inline void restore_denormals(unsigned usual_mode)
{
#ifdef __x86_64__
    _mm_setcsr(usual_mode);
#else
    (void)usual_mode;
#endif
}

#endif

yoke_layer(backend yk_base ${DNNL_LIBRARY} ${CMAKE_DL_LIBS})
file(GLOB self_test CONFIGURE_DEPENDS self_test/*.c)
target_sources(yk_backend PRIVATE cpu/contention.c cpu/device.c cpu/onednn.c ${self_test})
target_include_directories(yk_backend SYSTEM PRIVATE ${DNNL_INCLUDE_DIR})

# Compiles cpu/simd once more, as the library yk_simd_ISA, for vectors of `lanes` floats.
function(yoke_simd_kernels isa lanes)
  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/backend/cpu/simd/*.c)
  add_library(yk_simd_${isa} OBJECT ${sources})
  target_link_libraries(yk_simd_${isa} PRIVATE yk_base)
  target_compile_definitions(yk_simd_${isa} PRIVATE ISA=${isa} LANES=${lanes})
  target_compile_options(yk_simd_${isa} PRIVATE -ffp-contract=fast -fno-math-errno ${ARGN})
endfunction()

yoke_simd_kernels(portable 4)
target_sources(yk_backend PRIVATE $<TARGET_OBJECTS:yk_simd_portable>)
if(YOKE_SANITIZE_THREADS) # races are the same at every vector width
  target_compile_options(yk_simd_portable PRIVATE -O1)
  target_compile_definitions(yk_backend PRIVATE
    yk_avx2_simd=yk_portable_simd yk_avx512_simd=yk_portable_simd)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  yoke_simd_kernels(avx2 8 -mavx2 -mfma -mf16c)
  yoke_simd_kernels(avx512 16 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mf16c)
  target_sources(yk_backend PRIVATE $<TARGET_OBJECTS:yk_simd_avx2> $<TARGET_OBJECTS:yk_simd_avx512>)
endif()

if(YOKE_CUDA)
  add_subdirectory(cuda)
endif()

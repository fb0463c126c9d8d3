# The CUDA module's own source, compiled for the host against the stand-ins in include/.

# One library plays the driver, the runtime and cuBLASLt, and the module is told to ask for it.
add_library(emulated_gpu SHARED device.c driver.c memory.c streams.c threads.c cublaslt.c
            ${PROJECT_SOURCE_DIR}/src/base/dtype.c)
target_compile_options(emulated_gpu PRIVATE -O2)
# It only switches between a block's threads. The kernels that they run are sanitized.
set_source_files_properties(threads.c PROPERTIES COMPILE_OPTIONS -fno-sanitize=all)
target_include_directories(emulated_gpu PUBLIC include ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(emulated_gpu PUBLIC YK_CUDA_BLAS_LIBRARY="libemulated_gpu.so")
# Its symbols get a version, or the real runtime that PyTorch loads would take their place.
target_link_options(emulated_gpu PRIVATE LINKER:--default-symver)
set_target_properties(emulated_gpu PROPERTIES
  SOVERSION 12
  C_VISIBILITY_PRESET default
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/lib)

# Tests put this folder on the loader's path when they want NVML to be there.
add_library(emulated_nvml SHARED nvml.c)
set_target_properties(emulated_nvml PROPERTIES
  OUTPUT_NAME nvidia-ml
  SOVERSION 1
  C_VISIBILITY_PRESET default
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/nvml)

# Tests name it in YOKE_NCCL_LIBRARY.
add_library(emulated_nccl MODULE nccl.c)
target_link_libraries(emulated_nccl PRIVATE emulated_gpu)
set_target_properties(emulated_nccl PROPERTIES C_VISIBILITY_PRESET default)

file(GLOB_RECURSE host_code CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/backend/cuda/*.c)
add_library(emulated_host_code OBJECT ${host_code})
target_link_libraries(emulated_host_code PUBLIC emulated_gpu ${CMAKE_DL_LIBS})
target_compile_definitions(emulated_host_code PRIVATE
  YK_CUDA_BUILD_TOOLKIT="${CMAKE_CURRENT_BINARY_DIR}")

file(GLOB_RECURSE kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/backend/cuda/*.cu)
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX)
add_library(yoke_cuda_emulated MODULE ${kernels})
if(NOT YOKE_HOST_EMULATION)
  set_target_properties(yoke_cuda_emulated PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
target_link_libraries(yoke_cuda_emulated PRIVATE emulated_host_code)
target_compile_options(yoke_cuda_emulated PRIVATE
  "$<$<COMPILE_LANGUAGE:CXX>:-O1;-g1;-fno-strict-aliasing;-fno-exceptions;-Wno-unknown-pragmas>")

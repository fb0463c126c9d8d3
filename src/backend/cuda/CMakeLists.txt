find_program(YOKE_NVCC NAMES ${CMAKE_CUDA_COMPILER} $ENV{CUDACXX} nvcc
             HINTS ENV CUDA_HOME PATHS /usr/local/cuda PATH_SUFFIXES bin)
if(NOT YOKE_NVCC)
  message(STATUS "No nvcc was found, so this build has no CUDA module; set CUDA_HOME to get one")
  return()
endif()
execute_process(COMMAND ${YOKE_NVCC} --version OUTPUT_VARIABLE nvcc_banner)
string(REGEX MATCH "release ([0-9.]+)" _ "${nvcc_banner}")
if(NOT CMAKE_MATCH_1 VERSION_GREATER_EQUAL 12)
  message(STATUS "${YOKE_NVCC} is older than CUDA 12, so this build has no CUDA module")
  return()
endif()

# Code for sm_80 serves all of 8.x, and so on. The PTX for sm_90 serves every later chip, and the
# tests interpret it and that for sm_75.
set(architectures 75 80-real 90)
if(CMAKE_MATCH_1 VERSION_GREATER_EQUAL 12.8)
  list(APPEND architectures 100-real 120-real)
endif()
set(YOKE_CUDA_ARCHITECTURES "${architectures}" CACHE STRING
    "GPUs to build for, as in CMAKE_CUDA_ARCHITECTURES; one without -real also gets PTX")

set(CMAKE_CUDA_COMPILER ${YOKE_NVCC})
set(CMAKE_CUDA_ARCHITECTURES ${YOKE_CUDA_ARCHITECTURES})
enable_language(CUDA)
get_filename_component(toolkit ${YOKE_NVCC} REALPATH)
get_filename_component(toolkit ${toolkit}/../.. ABSOLUTE)

# nvcc takes seconds to start on each file, so this folder's small ones are compiled as one.
file(GLOB includes CONFIGURE_DEPENDS *.cu)
list(TRANSFORM includes REPLACE "(.+)" "#include \"\\1\"\n")
list(JOIN includes "" includes)
file(CONFIGURE OUTPUT kernels.cu CONTENT "${includes}")

# The tests link these objects a second time, and read their PTX, so it is not compressed.
file(GLOB large CONFIGURE_DEPENDS */*.cu)
add_library(yoke_cuda_kernels OBJECT ${large} ${CMAKE_CURRENT_BINARY_DIR}/kernels.cu)
set_target_properties(yoke_cuda_kernels PROPERTIES
  CUDA_STANDARD 17
  CUDA_VISIBILITY_PRESET hidden
  YOKE_TOOLKIT_HEADERS "${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES}")
target_include_directories(yoke_cuda_kernels PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_compile_options(yoke_cuda_kernels PRIVATE -Xcompiler=-Wall,-Wextra -Xfatbin=-compress=false
  $<$<BOOL:${YOKE_WERROR}>:-Werror=all-warnings>)

file(GLOB_RECURSE host_code CONFIGURE_DEPENDS *.c)
add_library(yoke_cuda MODULE ${host_code})
set_target_properties(yoke_cuda PROPERTIES
  CUDA_RUNTIME_LIBRARY Static
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_include_directories(yoke_cuda SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
target_compile_definitions(yoke_cuda PRIVATE YK_CUDA_BUILD_TOOLKIT="${toolkit}")
target_link_libraries(yoke_cuda PRIVATE yoke_cuda_kernels ${CMAKE_DL_LIBS})
# The CUDA runtime inside has exit handlers and per-thread state, so the module is never unloaded.
target_link_options(yoke_cuda PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:-z,nodelete)

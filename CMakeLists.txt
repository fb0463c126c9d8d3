cmake_minimum_required(VERSION 3.22)
project(yoke VERSION 0.1.0 LANGUAGES C)

option(YOKE_TESTS "Build the C tests" OFF)
option(YOKE_HOST_EMULATION "With the tests, compile the CUDA kernels for the host too" ON)
option(YOKE_SANITIZE "Build with AddressSanitizer and UBSan" OFF)
option(YOKE_SANITIZE_THREADS "Build with ThreadSanitizer" OFF)
option(YOKE_FUZZ "Build for libFuzzer, which needs Clang" OFF)
option(YOKE_WERROR "Treat warnings as errors" OFF)
option(YOKE_CUDA "Build the CUDA module if nvcc is found" ON)
option(YOKE_MPI "Build the MPI module if Open MPI is found" ON)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

include(cmake/Compiler.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Layers.cmake)

# A layer may use only those above it.
foreach(layer base options backend comm hub jinja tokenizer autograd models checkpoint data generate
              predict metrics train report)
  add_subdirectory(src/${layer})
endforeach()
yoke_link_layers()
add_subdirectory(src/cli)
if(NOT SKBUILD)
  add_subdirectory(bench)
  add_subdirectory(tools)
endif()

if(YOKE_TESTS)
  enable_testing()
  file(WRITE ${PROJECT_BINARY_DIR}/DartConfiguration.tcl "TimeOut: 600\n") # seconds, for each test
  add_subdirectory(tests)
endif()
if(YOKE_TESTS OR YOKE_FUZZ)
  add_subdirectory(tests/fuzz)
endif()

# What the Python package carries.
if(SKBUILD)
  foreach(target yoke yoke_command yoke_cuda yoke_mpi)
    if(TARGET ${target})
      set_target_properties(${target} PROPERTIES INSTALL_RPATH $ORIGIN)
      install(TARGETS ${target} DESTINATION yoke/lib COMPONENT wheel)
    endif()
  endforeach()
else()
  include(cmake/Install.cmake)
endif()

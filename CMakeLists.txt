cmake_minimum_required(VERSION 3.24)
project(fairmargin VERSION 0.1.0 LANGUAGES CXX)

# scikit-build-core sets SKBUILD to 2, which option() would take for OFF.
if(SKBUILD)
  set(python_default ON)
endif()
option(FAIRMARGIN_PYTHON "Build the Python extension module" ${python_default})
option(FAIRMARGIN_CUDA "Build the experimental CUDA module (needs nvcc)" OFF)
option(FAIRMARGIN_TESTS "Build the C++ tests (needs GoogleTest)" OFF)
option(FAIRMARGIN_BENCHMARKS "Build the C++ benchmarks (needs Google Benchmark)" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

# Most of what a file costs to compile is Eigen's or pybind11's templates, so each target is compiled
# as one file. Set CMAKE_UNITY_BUILD to OFF to compile file by file.
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
  if(NOT DEFINED CMAKE_UNITY_BUILD_BATCH_SIZE)
    set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
  endif()
endif()

include(cmake/Headers.cmake)
include(cmake/Eigen.cmake)
include(cmake/InstructionSets.cmake)

if(FAIRMARGIN_CUDA)
  # Earlier versions do not know nvcc's flag for C++20.
  if(CMAKE_VERSION VERSION_LESS 3.25.2)
    message(FATAL_ERROR "FAIRMARGIN_CUDA needs CMake 3.25.2 or later, and this is ${CMAKE_VERSION}. "
                        "`pip install --upgrade cmake` gives a newer one. For pip's own build, add "
                        "-C cmake.version='>=3.25.2'.")
  endif()
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    # Machine code for both, and PTX from which a driver compiles for later GPUs.
    set(CMAKE_CUDA_ARCHITECTURES 80-real 90)
  endif()
  enable_language(CUDA)
endif()

add_subdirectory(cpp)
add_subdirectory(cpp/cuda)
if(FAIRMARGIN_BENCHMARKS)
  add_subdirectory(bench/cpp)
endif()

# The CUDA back end. It links nothing of the core: see cpp/src/api/accelerator.hpp.
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

add_library(fairmargin_cuda_headers INTERFACE)
target_include_directories(fairmargin_cuda_headers INTERFACE . ../include ../src)
target_compile_features(fairmargin_cuda_headers INTERFACE cxx_std_20)

if(FAIRMARGIN_PYTHON)
  find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
endif()

if(FAIRMARGIN_CUDA)
  if(NOT FAIRMARGIN_PYTHON)
    message(FATAL_ERROR "FAIRMARGIN_CUDA builds a Python module, so it needs FAIRMARGIN_PYTHON.")
  endif()
  Python_add_library(_cuda MODULE WITH_SOABI accelerator.cu module.cpp)
  target_link_libraries(_cuda PRIVATE fairmargin_cuda_headers)
  # With the runtime linked in, the module loads where there is no CUDA, and can say so.
  set_target_properties(_cuda PROPERTIES CUDA_STANDARD 20 CUDA_RUNTIME_LIBRARY Static UNITY_BUILD OFF)
  target_compile_options(_cuda PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr>)
  install(TARGETS _cuda DESTINATION fairmargin COMPONENT python)
endif()

# The same source on the CPU, for tests. It is built only where a target asks for it.
if(CMAKE_SYSTEM_NAME STREQUAL "Linux" AND (FAIRMARGIN_TESTS OR FAIRMARGIN_CUDA))
  add_library(fairmargin_emulator STATIC EXCLUDE_FROM_ALL
              emulator/kernels.cpp emulator/launcher.cpp emulator/memory.cpp)
  target_include_directories(fairmargin_emulator BEFORE PUBLIC emulator)
  target_link_libraries(fairmargin_emulator PUBLIC fairmargin_cuda_headers)
  target_compile_options(fairmargin_emulator PRIVATE
                         -Wall -Wextra -Wshadow -Wno-unknown-pragmas -fno-strict-aliasing)

  if(FAIRMARGIN_PYTHON)
    Python_add_library(emulated_cuda MODULE module.cpp)
    set_target_properties(emulated_cuda PROPERTIES EXCLUDE_FROM_ALL ON)
    target_link_libraries(emulated_cuda PRIVATE fairmargin_emulator)
  endif()

  # ThreadSanitizer cannot follow the emulator's fibres.
  if(FAIRMARGIN_TESTS AND NOT CMAKE_CXX_FLAGS MATCHES "sanitize=thread")
    target_sources(fairmargin_tests PRIVATE
                   tests/loss_test.cpp tests/runtime_test.cpp tests/svm_test.cpp)
    target_include_directories(fairmargin_tests PRIVATE ../tests)
    target_link_libraries(fairmargin_tests PRIVATE fairmargin_emulator)
  endif()
endif()

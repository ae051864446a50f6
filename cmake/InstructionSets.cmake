# Compiles the hot loops (*.simd.cpp) once for each instruction set and adds them to `target`.
# See cpp/src/base/simd/dispatch.hpp for the rules that those files obey.
function(fairmargin_add_simd_sources target)
  set(sets Baseline)
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$" AND NOT CMAKE_OSX_ARCHITECTURES MATCHES "arm64")
    list(APPEND sets Avx2 Avx512)
    target_compile_definitions(fairmargin_internal INTERFACE FAIRMARGIN_X86)
    fairmargin_link_cpu_probes(${target})
  endif()
  set(flags_Avx2 -mavx2 -mfma)
  set(flags_Avx512 -mavx512f -mavx512dq -mavx512vl -mfma)
  if(MINGW AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    # On Windows, GCC spills wide vectors with aligned moves to a stack that it has not aligned.
    list(APPEND flags_Avx2 -Wa,-muse-unaligned-vector-move)
    list(APPEND flags_Avx512 -Wa,-muse-unaligned-vector-move)
  endif()

  foreach(set IN LISTS sets)
    set(objects fairmargin_simd_${set})
    add_library(${objects} OBJECT ${ARGN})
    set_target_properties(${objects} PROPERTIES UNITY_BUILD OFF)
    target_link_libraries(${objects} PRIVATE fairmargin_internal)
    target_compile_definitions(${objects} PRIVATE FAIRMARGIN_SIMD_SET=k${set})
    # -O3 in every build type: an inline function left out of line could be shared between sets.
    fairmargin_compile_options(${objects} PRIVATE -O3 -ffp-contract=fast -fno-math-errno ${flags_${set}})
    # Otherwise a loop's speed changes with the size of whatever the linker puts before it.
    fairmargin_compile_options(${objects} PRIVATE -falign-functions=64 -falign-loops=32)
    target_sources(${target} PRIVATE $<TARGET_OBJECTS:${objects}>)
  endforeach()
endfunction()

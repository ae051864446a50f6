include(${PROJECT_SOURCE_DIR}/cmake/Compiler.cmake)

set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
find_package(Threads REQUIRED)

# What the core's own sources, tests and benchmarks compile with. Users need none of it.
add_library(fairmargin_internal INTERFACE)
target_include_directories(fairmargin_internal INTERFACE include src)
target_compile_features(fairmargin_internal INTERFACE cxx_std_20)
fairmargin_compile_options(fairmargin_internal INTERFACE -Wall -Wextra -Wshadow)
target_link_libraries(fairmargin_internal INTERFACE fairmargin_eigen)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
file(GLOB_RECURSE simd_sources CONFIGURE_DEPENDS src/*.simd.cpp)
list(REMOVE_ITEM sources ${simd_sources})

add_library(fairmargin_core STATIC ${sources})
add_library(fairmargin::core ALIAS fairmargin_core)
fairmargin_add_simd_sources(fairmargin_core ${simd_sources})
target_include_directories(fairmargin_core PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_compile_features(fairmargin_core PUBLIC cxx_std_20)
target_link_libraries(fairmargin_core PUBLIC Threads::Threads PRIVATE $<BUILD_INTERFACE:fairmargin_internal>)

if(PROJECT_IS_TOP_LEVEL)
  include(${PROJECT_SOURCE_DIR}/cmake/Install.cmake)
endif()

if(FAIRMARGIN_PYTHON)
  if(SKBUILD AND NOT SKBUILD_PROJECT_VERSION VERSION_EQUAL PROJECT_VERSION)
    message(FATAL_ERROR "pyproject.toml and CMakeLists.txt give different versions.")
  endif()
  find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
  find_package(pybind11 CONFIG REQUIRED)
  fairmargin_stable_headers(pybind11_headers "${pybind11_INCLUDE_DIR}" pybind11)
  set_target_properties(pybind11::pybind11_headers PROPERTIES
                        INTERFACE_INCLUDE_DIRECTORIES "${pybind11_headers}")
  file(GLOB binding_sources CONFIGURE_DEPENDS bindings/*.cpp)
  pybind11_add_module(_core NO_EXTRAS ${binding_sources})
  target_link_libraries(_core PRIVATE fairmargin::core)
  target_include_directories(_core PRIVATE src)  # for the blocked fit, which is not public
  target_compile_definitions(_core PRIVATE FAIRMARGIN_VERSION="${PROJECT_VERSION}")
  install(TARGETS _core DESTINATION fairmargin COMPONENT python)
endif()

if(FAIRMARGIN_TESTS)
  find_package(GTest REQUIRED)
  file(GLOB test_sources CONFIGURE_DEPENDS tests/*.cpp)
  add_executable(fairmargin_tests ${test_sources})
  target_link_libraries(fairmargin_tests PRIVATE fairmargin::core fairmargin_internal GTest::gtest_main)
endif()

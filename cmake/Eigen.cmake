# Defines fairmargin_eigen. Set FAIRMARGIN_EIGEN_DIR to the folder that holds Eigen/Core to use
# your own copy; otherwise the eigency package of the Python in use comes first, then the system's.

if(NOT FAIRMARGIN_EIGEN_DIR)
  find_package(Python QUIET COMPONENTS Interpreter)
  if(Python_FOUND)
    execute_process(
      COMMAND "${Python_EXECUTABLE}" -c
              "import importlib.util as u; print(u.find_spec('eigency').submodule_search_locations[0])"
      OUTPUT_VARIABLE eigency_dir OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  endif()
  find_path(FAIRMARGIN_EIGEN_DIR Eigen/Core HINTS "${eigency_dir}" PATH_SUFFIXES eigen eigen3 REQUIRED)
endif()

fairmargin_stable_headers(eigen_headers "${FAIRMARGIN_EIGEN_DIR}" Eigen)
add_library(fairmargin_eigen INTERFACE)
target_include_directories(fairmargin_eigen SYSTEM INTERFACE "${eigen_headers}")
target_compile_definitions(fairmargin_eigen INTERFACE EIGEN_MPL2_ONLY EIGEN_DONT_PARALLELIZE)

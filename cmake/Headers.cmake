# pip unpacks the build's requirements into a new folder each time. A kept build would take their
# headers for new ones and compile everything again, so under pip it uses copies of its own, whose
# dates change only with their contents.
#
# Sets `result` to the folder to include in place of `root`. Only `root`/`subfolder` is copied.
function(fairmargin_stable_headers result root subfolder)
  if(NOT SKBUILD)
    set(${result} "${root}" PARENT_SCOPE)
    return()
  endif()
  set(copy "${PROJECT_BINARY_DIR}/headers/${subfolder}")
  file(GLOB_RECURSE headers RELATIVE "${root}" "${root}/${subfolder}/*")
  foreach(header IN LISTS headers)
    cmake_path(GET header PARENT_PATH folder)
    file(MAKE_DIRECTORY "${copy}/${folder}")
    file(COPY_FILE "${root}/${header}" "${copy}/${header}" ONLY_IF_DIFFERENT)
  endforeach()
  set(${result} "${copy}" PARENT_SCOPE)
endfunction()

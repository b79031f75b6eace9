# Defines the target opencl_headers and the rule for RECURD_OPENCL_SOURCE, if OpenCL's headers are
# found. No OpenCL library is linked: the back end loads one at run time.

if(NOT RECURD_OPENCL)
  return()
endif()

find_path(OPENCL_INCLUDE_DIR CL/cl.h)
if(NOT OPENCL_INCLUDE_DIR AND RECURD_OPENCL STREQUAL "AUTO")
  message(STATUS "Building without the OpenCL back end: CL/cl.h was not found")
  return()
elseif(NOT OPENCL_INCLUDE_DIR)
  message(FATAL_ERROR "RECURD_OPENCL is on, but CL/cl.h was not found; set -DOPENCL_INCLUDE_DIR=")
endif()

add_library(opencl_headers INTERFACE)
target_include_directories(opencl_headers SYSTEM INTERFACE ${OPENCL_INCLUDE_DIR})

# A driver's compiler sees none of our files, so it is given one text with nothing to include.
set(backend ${PROJECT_SOURCE_DIR}/src/engine/backend)
set(RECURD_OPENCL_SOURCE ${PROJECT_BINARY_DIR}/kernels.cl)
file(GLOB_RECURSE opencl_sources CONFIGURE_DEPENDS
  ${backend}/kernels/* ${backend}/opencl/*.cl ${backend}/opencl/*_abi.h)
add_custom_command(OUTPUT ${RECURD_OPENCL_SOURCE}
  COMMAND ${CMAKE_C_COMPILER} -E -P -undef -nostdinc -x c -D__OPENCL_VERSION__=120
          -I ${PROJECT_SOURCE_DIR}/src -o ${RECURD_OPENCL_SOURCE} ${backend}/opencl/program.cl
  DEPENDS ${opencl_sources} VERBATIM)
add_custom_target(opencl_source DEPENDS ${RECURD_OPENCL_SOURCE})

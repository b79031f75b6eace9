function(engine_test name)
  add_executable(${name} ${name}.c ${ARGN})
  target_link_libraries(${name} PRIVATE recurd_warnings recurd_engine PkgConfig::CMOCKA)
endfunction()

set(on_standin "LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/standin" "RECURD_CUDA_PATH="
               "CUDA_VISIBLE_DEVICES=0")
if(STANDIN_REAL_CUDNN)
  list(APPEND on_standin "RECURD_STANDIN_REAL_CUDNN=${STANDIN_REAL_CUDNN}")
endif()

set(reference reference.c reference_axes.c reference_elementwise.c reference_movement.c)
include(recurrent.cmake)

engine_test(test_base)
engine_test(test_memory)
engine_test(test_threads)
engine_test(test_graph)
engine_test(test_workspace)
engine_test(test_snapshot)
engine_test(test_backends cases.c compositions.c corners.c updates.c ${reference} ${recurrent_cases})
engine_test(one_step)
foreach(name base memory threads graph workspace snapshot)
  add_test(NAME ${name} COMMAND test_${name})
endforeach()
add_test(NAME backends_cpu COMMAND test_backends cpu)
target_link_options(test_workspace PRIVATE
  LINKER:--wrap=malloc,--wrap=calloc,--wrap=aligned_alloc,--wrap=mmap)
target_link_options(test_snapshot PRIVATE LINKER:--wrap=write,--wrap=fdatasync)

if(TARGET opencl_headers)
  include(opencl.cmake)
endif()

if(NOT TARGET standin)
  return()
endif()

add_dependencies(test_backends standin)
add_test(NAME backends_cuda_standin COMMAND test_backends cuda)
set_tests_properties(backends_cuda_standin PROPERTIES
  ENVIRONMENT "${on_standin}" FAIL_REGULAR_EXPRESSION "stand-in: ")

engine_test(test_cuda)
engine_test(test_cuda_paths ${recurrent_forms})
foreach(name cuda cuda_paths)
  target_link_libraries(test_${name} PRIVATE cuda_headers standin_cuda)
  add_dependencies(test_${name} standin)
  add_test(NAME ${name}_standin COMMAND test_${name})
  set_tests_properties(${name}_standin PROPERTIES ENVIRONMENT "${on_standin}")
endforeach()

# The CUDA back end on the stand-in.
set(on_standin "LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/standin" "RECURD_CUDA_PATH="
               "CUDA_VISIBLE_DEVICES=0")
if(STANDIN_REAL_CUDNN)
  list(APPEND on_standin "RECURD_STANDIN_REAL_CUDNN=${STANDIN_REAL_CUDNN}")
endif()

foreach(name backends recurrent)
  add_dependencies(test_${name} standin)
  add_test(NAME ${name}_cuda_standin COMMAND test_${name} cuda)
  set_tests_properties(${name}_cuda_standin PROPERTIES
    ENVIRONMENT "${on_standin}" FAIL_REGULAR_EXPRESSION "stand-in: ")
endforeach()

test_program(unit/cuda/test_cuda.c)
test_program(unit/cuda/test_cuda_paths.c ${recurrent_forms})
foreach(name cuda cuda_paths)
  target_link_libraries(test_${name} PRIVATE cuda_headers standin_cuda)
  add_dependencies(test_${name} standin)
  add_test(NAME ${name}_standin COMMAND test_${name})
  set_tests_properties(${name}_standin PROPERTIES ENVIRONMENT "${on_standin}")
endforeach()

# The CUDA back end on the fake CUDA.
set(on_fake_cuda "LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/fake-cuda" "RECURD_CUDA_PATH="
               "CUDA_VISIBLE_DEVICES=0")
if(FAKE_CUDA_REAL_CUDNN)
  list(APPEND on_fake_cuda "RECURD_FAKE_CUDA_REAL_CUDNN=${FAKE_CUDA_REAL_CUDNN}")
endif()

foreach(name backends recurrent loops)
  add_dependencies(test_${name} fake_cuda)
  add_test(NAME ${name}_fake_cuda COMMAND test_${name} cuda)
  set_tests_properties(${name}_fake_cuda PROPERTIES
    ENVIRONMENT "${on_fake_cuda}" FAIL_REGULAR_EXPRESSION "fake CUDA: ")
endforeach()

test_program(unit/cuda/test_cuda.c)
test_program(unit/cuda/test_cuda_features.c ${recurrent_forms})
test_program(unit/cuda/test_cuda_convolution.c)
test_program(unit/cuda/test_cuda_streams.c)
test_program(unit/cuda/test_cuda_batches.c)
test_program(unit/cuda/test_cuda_layers.c ${recurrent_forms})
foreach(name cuda cuda_convolution cuda_features cuda_streams cuda_batches cuda_layers)
  target_link_libraries(test_${name} PRIVATE cuda_headers fake_cuda_driver)
  add_dependencies(test_${name} fake_cuda)
  add_test(NAME ${name}_fake COMMAND test_${name})
  set_tests_properties(${name}_fake PROPERTIES ENVIRONMENT "${on_fake_cuda}")
endforeach()

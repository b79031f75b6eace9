# The OpenCL back end on PoCL, and its kernels under Oclgrind at sizes that take seconds.
# ./dev opencl runs more of them.
test_program(unit/opencl/test_opencl.c)
test_program(unit/opencl/test_products.c)
foreach(name opencl products backends recurrent loops)
  target_link_libraries(test_${name} PRIVATE opencl_headers)
endforeach()
foreach(name products backends recurrent loops)
  target_sources(test_${name} PRIVATE support/c/isolation.c)
  target_compile_definitions(test_${name} PRIVATE HAS_OPENCL)
endforeach()

add_executable(bench_products ${PROJECT_SOURCE_DIR}/bench/products.c)
target_link_libraries(bench_products PRIVATE recurd_warnings recurd_engine opencl_headers)

add_library(fake_opencl_devices MODULE support/c/fake_opencl_devices.c)
target_link_libraries(fake_opencl_devices PRIVATE recurd_warnings opencl_headers)
set_target_properties(fake_opencl_devices PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/fake-cuda)

# opencl_test(NAME DEVICE TARGET ARGUMENT...)
function(opencl_test name device target)
  add_test(NAME ${name}_${device}
           COMMAND ${PROJECT_SOURCE_DIR}/tools/opencl-device ${device} $<TARGET_FILE:${target}> ${ARGN})
endfunction()

# The first to run compiles the kernels for the rest.
opencl_test(opencl pocl test_opencl)
set_tests_properties(opencl_pocl PROPERTIES FIXTURES_SETUP kernels)
if(RECURD_SANITIZE)
  # PoCL and its compiler keep memory until the process ends; the test counts our own objects.
  set_tests_properties(opencl_pocl PROPERTIES ENVIRONMENT ASAN_OPTIONS=detect_leaks=0)
  return()
endif()
opencl_test(products pocl test_products)
opencl_test(backends pocl test_backends opencl)
opencl_test(recurrent pocl test_recurrent opencl)
opencl_test(loops pocl test_loops opencl)
set_tests_properties(products_pocl backends_pocl recurrent_pocl loops_pocl
                     PROPERTIES FIXTURES_REQUIRED kernels)

opencl_test(products oclgrind test_products small)
opencl_test(backends oclgrind test_backends opencl 600 3)
opencl_test(recurrent oclgrind test_recurrent opencl 2000 8)
opencl_test(planted_race oclgrind test_products plant race)
opencl_test(planted_overrun oclgrind test_products plant overrun)
set_tests_properties(planted_race_oclgrind PROPERTIES
  PASS_REGULAR_EXPRESSION "data race.*Oclgrind has found a fault")
set_tests_properties(planted_overrun_oclgrind PROPERTIES
  PASS_REGULAR_EXPRESSION "Invalid write.*Oclgrind has found a fault")

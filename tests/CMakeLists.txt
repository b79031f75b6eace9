# The tests that are written in C, and the libraries that the Python tests load into a daemon.

if(TARGET cuda_headers)
  add_subdirectory(support/fake_cuda)
endif()
if(RECURD_SANITIZE)
  add_subdirectory(system/fuzz)
endif()
add_subdirectory(system/fuzz/engine)

# test_program(SOURCE...): a program that is named after its first source.
function(test_program source)
  cmake_path(GET source STEM name)
  add_executable(${name} ${source} ${ARGN})
  target_include_directories(${name} PRIVATE support/c conformance/backends conformance/reference)
  target_link_libraries(${name} PRIVATE recurd_warnings recurd_engine PkgConfig::CMOCKA)
endfunction()

# cpu_test(NAME COMMAND...): one that needs no other device.
function(cpu_test name)
  add_test(NAME ${name} COMMAND ${ARGN})
  set_tests_properties(${name} PROPERTIES LABELS cpu)
endfunction()

foreach(name allocation_counter disk_faults fake_system)
  add_library(${name} MODULE support/c/${name}.c)
  target_link_libraries(${name} PRIVATE recurd_warnings)
  set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endforeach()
test_program(support/c/one_step.c)

# Each file in these folders is a test program of its own.
file(GLOB unit_tests CONFIGURE_DEPENDS
  unit/base/test_*.c unit/memory/test_*.c unit/engine/test_*.c)
foreach(source ${unit_tests})
  string(REGEX REPLACE ".*/test_(.*)\\.c" "\\1" name ${source})
  test_program(${source})
  cpu_test(${name} test_${name})
endforeach()
target_link_options(test_workspace PRIVATE
  LINKER:--wrap=malloc,--wrap=calloc,--wrap=aligned_alloc,--wrap=mmap,--wrap=pthread_create)
target_link_options(test_snapshot PRIVATE LINKER:--wrap=write,--wrap=fdatasync)
target_sources(test_loop_failures PRIVATE conformance/backends/random_graphs.c)
target_link_options(test_loop_failures PRIVATE LINKER:--wrap=pool_array)
target_link_options(test_convolution_loops PRIVATE LINKER:--wrap=hoist)
# What threads share is compiled again with ThreadSanitizer. ./dev test threads checks all the rest.
if(NOT RECURD_SANITIZE AND NOT RECURD_SANITIZE_THREADS AND NOT CMAKE_CROSSCOMPILING)
  file(GLOB threaded CONFIGURE_DEPENDS ../src/engine/backend/executor/*.c)
  foreach(name backend/cpu/backend backend/cpu/threads runtime/device_stream runtime/execution
          runtime/plans runtime/step_buffers runtime/step_cost)
    list(APPEND threaded ../src/engine/${name}.c)
  endforeach()
  add_executable(test_races unit/engine/test_executor.c ${threaded})
  target_include_directories(test_races PRIVATE support/c)
  target_compile_options(test_races PRIVATE -fsanitize=thread -O1)
  target_link_options(test_races PRIVATE -fsanitize=thread)
  target_link_libraries(test_races PRIVATE recurd_warnings recurd_engine PkgConfig::CMOCKA)
  cpu_test(races test_races)
endif()
test_program(unit/worker/test_scheduler.c ../src/worker/scheduling/scheduler.c
             ../src/worker/scheduling/overlap.c ../src/wire/names.c)
target_link_libraries(test_scheduler PRIVATE recurd_client)
target_link_options(test_scheduler PRIVATE LINKER:--wrap=clock_gettime,--wrap=ppoll)
cpu_test(scheduler test_scheduler)
add_subdirectory(unit/grpc)

file(GLOB reference CONFIGURE_DEPENDS conformance/reference/*.c)
file(GLOB cases CONFIGURE_DEPENDS conformance/backends/*cases.c)
foreach(name compositions corners updates)
  list(APPEND cases conformance/backends/${name}.c)
endforeach()
set(recurrent_forms conformance/backends/recurrent_experiment.c
    conformance/backends/recurrent_forms.c conformance/reference/recurrent_reference.c)
test_program(conformance/backends/test_backends.c ${cases} ${reference})
test_program(conformance/backends/test_recurrent.c ${recurrent_forms})
test_program(conformance/backends/test_loops.c conformance/backends/random_graphs.c)
test_program(conformance/backends/test_cpu_bfloat16.c ${recurrent_forms})
cpu_test(cpu_bfloat16 test_cpu_bfloat16)
cpu_test(loops_cpu test_loops cpu)
cpu_test(backends_cpu test_backends cpu)
cpu_test(recurrent_cpu test_recurrent cpu)

if(TARGET opencl_headers)
  include(opencl.cmake)
endif()
if(TARGET fake_cuda)
  include(cuda.cmake)
endif()

# The first program has the plain library. The second has the workarounds too.
add_executable(test_grpc_faults test_faults.c support.c)
add_executable(test_grpc_workarounds test_workarounds.c support.c
               ${PROJECT_SOURCE_DIR}/src/server/transport/grpc_workarounds.c)
foreach(name grpc_faults grpc_workarounds)
  target_link_libraries(test_${name} PRIVATE
    recurd_warnings recurd_base grpc_core Threads::Threads PkgConfig::CMOCKA)
  cpu_test(${name} test_${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 120 ENVIRONMENT GRPC_VERBOSITY=ERROR)
endforeach()
target_link_libraries(test_grpc_faults PRIVATE PkgConfig::SSL PkgConfig::CRYPTO)

# If the older header declares the insecure credentials again, one include serves every release.
cpu_test(grpc_credentials_have_moved
  ${CMAKE_C_COMPILER} -E -I${GRPC_INCLUDE_DIR} ${GRPC_INCLUDE_DIR}/grpc/grpc_security.h)
set_tests_properties(grpc_credentials_have_moved PROPERTIES
  FAIL_REGULAR_EXPRESSION "grpc_insecure_(server_)?credentials_create")

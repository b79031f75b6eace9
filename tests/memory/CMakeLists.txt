add_executable(test_limits test_limits.c)
target_link_libraries(test_limits PRIVATE recurd_warnings recurd_memory PkgConfig::CMOCKA)
add_test(NAME limits COMMAND test_limits)

add_library(disk_faults MODULE faults.c)
target_link_libraries(disk_faults PRIVATE recurd_warnings)
set_target_properties(disk_faults PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_library(fake_system MODULE fake_system.c)
target_link_libraries(fake_system PRIVATE recurd_warnings)
set_target_properties(fake_system PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_library(disk_faults MODULE faults.c)
target_link_libraries(disk_faults PRIVATE recurd_warnings)
set_target_properties(disk_faults PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

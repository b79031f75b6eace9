# Makes the sanitized daemon one that the fuzzer can watch and disturb.
add_library(fuzz_probe STATIC probe.c)
target_link_libraries(fuzz_probe PRIVATE recurd_warnings)
set_target_properties(fuzz_probe PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_link_libraries(recurd_base PUBLIC fuzz_probe)
foreach(target recurd recurd_engine recurd_memory recurd_base)
  target_compile_options(${target} PRIVATE -fsanitize-coverage=trace-pc)
endforeach()
# Attributes arrive as doubles, and many become integers.
target_compile_options(recurd_engine PRIVATE -fsanitize=float-cast-overflow)

target_sources(recurd PRIVATE disturbances.c)
foreach(function malloc calloc realloc aligned_alloc mmap write_all)
  target_link_options(recurd PRIVATE LINKER:--wrap=${function})
endforeach()

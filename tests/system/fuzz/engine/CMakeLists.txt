# The targets for libFuzzer. Every build compiles their sources, and RECURD_FUZZ links them.

set(src ${PROJECT_SOURCE_DIR}/src)
set(backends ${PROJECT_SOURCE_DIR}/tests/conformance/backends)
add_library(fuzz_settings INTERFACE)
target_include_directories(fuzz_settings INTERFACE ${src} ${backends})
target_compile_definitions(fuzz_settings INTERFACE RECURD_VERSION="${PROJECT_VERSION}")
target_link_libraries(fuzz_settings INTERFACE recurd_proto PkgConfig::JANSSON PkgConfig::ZLIB m)

add_library(fuzz_graphs_objects OBJECT fuzz_graphs.c graph_edits.c guards.c results.c)
add_library(fuzz_snapshots_objects OBJECT fuzz_snapshots.c)
foreach(name graphs snapshots)
  target_link_libraries(fuzz_${name}_objects PUBLIC fuzz_settings PRIVATE recurd_warnings)
endforeach()
if(NOT RECURD_FUZZ)
  return()
endif()

# So that the build is short, they have only what they call, and one instruction set.
file(GLOB_RECURSE guiding CONFIGURE_DEPENDS ${src}/engine/ir/*.c ${src}/engine/graph/*.c
     ${src}/engine/compiler/*.c ${src}/engine/runtime/snapshots/*.c ${src}/worker/decode.c)
file(GLOB_RECURSE others CONFIGURE_DEPENDS ${src}/base/*.c ${src}/memory/*.c
     ${src}/engine/runtime/*.c ${src}/engine/backend/cpu/*.c ${src}/engine/backend/executor/*.c
     ${src}/engine/backend/selftest/test_graph.c ${src}/wire/messages.c ${backends}/*cases.c
     ${backends}/../reference/*.c)
list(REMOVE_ITEM others ${guiding} ${backends}/second_order_cases.c)
add_library(fuzz_engine STATIC ${guiding} ${others})
target_link_libraries(fuzz_engine PUBLIC fuzz_settings)
target_include_directories(fuzz_engine PRIVATE ${backends}/../reference)
target_compile_definitions(fuzz_engine PRIVATE CPU_ISA=baseline)
# What depends on time or on addresses does not guide the search, so that a seed repeats a run.
set_source_files_properties(${guiding} PROPERTIES COMPILE_OPTIONS
  "-fsanitize-coverage=inline-8bit-counters,pc-table;-fprofile-instr-generate;-fcoverage-mapping")

foreach(name graphs snapshots)
  add_executable(fuzz_${name})
  target_link_libraries(fuzz_${name} PRIVATE fuzz_${name}_objects fuzz_engine)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer -fprofile-instr-generate
    LINKER:--undefined=isa_baseline,--defsym=isa_avx2=isa_baseline,--defsym=isa_avx512=isa_baseline)
  set_target_properties(fuzz_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endforeach()
target_link_options(fuzz_graphs PRIVATE LINKER:--wrap=pool_take,--wrap=pool_array)

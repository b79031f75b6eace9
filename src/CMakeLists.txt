# Includes point one way: server and worker -> wire -> engine -> memory -> base.

function(recurd_library name)
  add_library(${name} STATIC ${ARGN})
  target_include_directories(${name} PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(${name} PRIVATE recurd_warnings)
endfunction()

recurd_library(recurd_base base/diagnosis.c base/error.c base/io.c base/log.c base/text.c)

recurd_library(recurd_memory
  memory/arena.c memory/growth.c memory/ledger.c memory/pool.c memory/slots.c)
target_link_libraries(recurd_memory PUBLIC recurd_base)

recurd_library(recurd_engine
  engine/builder.c engine/choice.c engine/frame.c engine/gradient.c engine/graph.c
  engine/program.c engine/schedule.c engine/self_check.c engine/shape.c engine/snapshot_read.c
  engine/snapshot_write.c engine/trial.c engine/variables.c engine/workspace.c
  engine/ops/binary.c engine/ops/loss.c engine/ops/matmul.c engine/ops/movement.c
  engine/ops/operation.c engine/ops/recurrent.c engine/ops/reduce.c engine/ops/unary.c
  engine/ops/update.c
  engine/cpu/backend.c engine/cpu/threads.c)
target_link_libraries(recurd_engine
  PUBLIC recurd_memory m
  PRIVATE PkgConfig::JANSSON PkgConfig::ZLIB Threads::Threads)
set_source_files_properties(engine/frame.c PROPERTIES COMPILE_OPTIONS -O3)

# The CPU's arithmetic, once for each instruction set; the back end chooses at run time.
function(recurd_cpu_arithmetic isa)
  add_library(recurd_cpu_${isa} OBJECT
    engine/cpu/execute.c engine/cpu/matmul.c engine/cpu/recurrent.c)
  target_include_directories(recurd_cpu_${isa} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(recurd_cpu_${isa} PRIVATE recurd_warnings)
  target_compile_definitions(recurd_cpu_${isa} PRIVATE CPU_ISA=${isa})
  target_compile_options(recurd_cpu_${isa} PRIVATE
    -O3 -ffp-contract=fast -fno-math-errno -fno-trapping-math ${ARGN})
  target_sources(recurd_engine PRIVATE $<TARGET_OBJECTS:recurd_cpu_${isa}>)
endfunction()
recurd_cpu_arithmetic(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  recurd_cpu_arithmetic(avx2 -mavx2 -mfma)
endif()

if(TARGET cuda_headers)
  target_sources(recurd_engine PRIVATE
    engine/cuda/backend.c engine/cuda/execute.c engine/cuda/fatbin.c engine/cuda/holders.c
    engine/cuda/libraries.c engine/cuda/memory.c engine/cuda/recording.c engine/cuda/recurrent.c engine/cuda/status.c)
  set_source_files_properties(engine/cuda/fatbin.c PROPERTIES
    COMPILE_DEFINITIONS RECURD_FATBIN="${RECURD_FATBIN}" OBJECT_DEPENDS ${RECURD_FATBIN})
  add_dependencies(recurd_engine fatbin)
  target_link_libraries(recurd_engine PRIVATE cuda_headers ${CMAKE_DL_LIBS})
else()
  target_sources(recurd_engine PRIVATE engine/cuda/absent.c)
endif()

add_executable(recurd main.c wire/messages.c ${PROJECT_SOURCE_DIR}/clients/cli/doctor.c
  server/call.c server/devices.c server/events.c server/health.c server/host_limit.c
  server/leases.c server/listener.c server/process.c server/server.c server/service.c
  server/settings.c server/store.c server/supervisor.c server/train.c
  worker/admission.c worker/calls.c worker/commands.c worker/decode.c worker/device.c
  worker/link.c worker/main.c worker/replies.c worker/residents.c worker/stream.c)
target_compile_definitions(recurd PRIVATE RECURD_VERSION="${PROJECT_VERSION}")
target_link_libraries(recurd PRIVATE
  recurd_warnings recurd_engine recurd_proto grpc_core PkgConfig::JANSSON PkgConfig::UV)
target_include_directories(recurd PRIVATE ${PROJECT_SOURCE_DIR}/clients)
set_target_properties(recurd PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

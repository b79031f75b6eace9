# Targets: grpc_core (gRPC's C interface) and recurd_proto (the generated messages).

find_path(GRPC_INCLUDE_DIR grpc/grpc.h REQUIRED)
find_library(GRPC_LIBRARY grpc REQUIRED)
find_library(GPR_LIBRARY gpr REQUIRED)
add_library(grpc_core INTERFACE)
target_include_directories(grpc_core SYSTEM INTERFACE ${GRPC_INCLUDE_DIR})
target_link_libraries(grpc_core INTERFACE ${GRPC_LIBRARY} ${GPR_LIBRARY})

# grpc.pc carries the C core's own number, which is 56 in gRPC 1.83.
pkg_get_variable(grpc_pc_directory grpc pcfiledir)
if(grpc_pc_directory)
  file(STRINGS ${grpc_pc_directory}/grpc.pc grpc_version REGEX "^Version:")
  string(REGEX MATCH "[0-9]+" grpc_core_version "${grpc_version}")
endif()
if(NOT grpc_core_version GREATER_EQUAL 56)
  message(WARNING "This gRPC is older than 1.83, or of unknown age. Old releases buffer an "
                  "oversized message before refusing it, which weakens the bound on host memory. "
                  "./dev builds against 1.83.")
endif()

find_program(PROTOC_GEN_C protoc-gen-c REQUIRED)
cmake_path(GET PROTOC_GEN_C PARENT_PATH protoc_directory)
find_program(PROTOC protoc HINTS ${protoc_directory} NO_CMAKE_PATH REQUIRED)
find_path(PROTOBUF_C_INCLUDE_DIR protobuf-c/protobuf-c.h REQUIRED)
find_library(PROTOBUF_C_LIBRARY protobuf-c REQUIRED)

set(generated ${PROJECT_BINARY_DIR}/generated)
set(protos recurd/v1/admin recurd/v1/dataset recurd/v1/graph recurd/v1/job recurd/v1/metrics
           recurd/v1/model
           recurd/v1/service recurd/v1/status recurd/v1/stream recurd/store/v1/checkpoint
           recurd/store/v1/outline grpc/health/v1/health grpc/reflection/v1/reflection)
foreach(proto IN LISTS protos)
  list(APPEND proto_files ${PROJECT_SOURCE_DIR}/proto/${proto}.proto)
  list(APPEND proto_outputs ${generated}/${proto}.pb-c.c ${generated}/${proto}.pb-c.h)
endforeach()
file(MAKE_DIRECTORY ${generated})
add_custom_command(OUTPUT ${proto_outputs}
  COMMAND ${PROTOC} --plugin=protoc-gen-c=${PROTOC_GEN_C} --c_out=${generated}
          -I ${PROJECT_SOURCE_DIR}/proto ${proto_files}
  DEPENDS ${proto_files} VERBATIM)

# What reflection answers from: the services, and all that they import.
set(RECURD_DESCRIPTORS ${generated}/services.binpb)
add_custom_command(OUTPUT ${RECURD_DESCRIPTORS}
  COMMAND ${PROTOC} --descriptor_set_out=${RECURD_DESCRIPTORS} --include_imports
          --include_source_info -I ${PROJECT_SOURCE_DIR}/proto
          recurd/v1/service.proto grpc/health/v1/health.proto grpc/reflection/v1/reflection.proto
  DEPENDS ${proto_files} VERBATIM)

add_library(recurd_proto STATIC ${proto_outputs} ${RECURD_DESCRIPTORS})
target_include_directories(recurd_proto SYSTEM PUBLIC ${generated} ${PROTOBUF_C_INCLUDE_DIR})
target_link_libraries(recurd_proto PUBLIC ${PROTOBUF_C_LIBRARY})

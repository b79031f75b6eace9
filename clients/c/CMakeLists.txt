# Targets: recurd_client, which the program links, and recurd_shared, which is librecurd.so.

set(soversion 1)

file(GLOB files CONFIGURE_DEPENDS *.c)
add_library(recurd_client OBJECT ${files})
target_include_directories(recurd_client PUBLIC include PRIVATE ..)
target_compile_definitions(recurd_client PRIVATE RECURD_VERSION="${PROJECT_VERSION}")
target_link_libraries(recurd_client
  PUBLIC recurd_proto PRIVATE recurd_warnings recurd_base grpc_core PkgConfig::CRYPTO Threads::Threads)
set_target_properties(recurd_client recurd_base recurd_proto PROPERTIES
  POSITION_INDEPENDENT_CODE ON)
set_target_properties(recurd_proto PROPERTIES OUTPUT_NAME recurd-messages)

set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
add_library(recurd_shared SHARED)
target_link_libraries(recurd_shared PRIVATE recurd_client)
target_include_directories(recurd_shared INTERFACE include)
target_link_options(recurd_shared PRIVATE LINKER:--version-script=${exports})
set_target_properties(recurd_shared PROPERTIES
  OUTPUT_NAME recurd SOVERSION ${soversion} VERSION ${soversion}.${PROJECT_VERSION}
  LINK_DEPENDS ${exports})

add_executable(recurd_example example/train.c)
target_link_libraries(recurd_example PRIVATE recurd_warnings recurd_shared recurd_proto m)
# A linker with a sysroot does not follow librecurd's RPATH.
cmake_path(GET GRPC_LIBRARY PARENT_PATH grpc_directory)
target_link_options(recurd_example PRIVATE LINKER:-rpath-link,${grpc_directory})

add_executable(bench_predict ${PROJECT_SOURCE_DIR}/bench/predict.c)
target_link_libraries(bench_predict PRIVATE recurd_warnings recurd_shared recurd_proto)
target_link_options(bench_predict PRIVATE LINKER:-rpath-link,${grpc_directory})

# The tests build this against an installed library. Here it only tells clang-tidy how.
add_library(recurd_cases OBJECT EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/tests/system/c_client/cases.c)
target_link_libraries(recurd_cases PRIVATE recurd_warnings recurd_shared recurd_proto)

# What is installed finds its parts by relative paths, so the prefix can be moved.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
file(RELATIVE_PATH include_from_lib ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(recurd.pc.in recurd.pc @ONLY)
configure_file(recurd-config.cmake.in recurd-config.cmake @ONLY)
write_basic_package_version_file(recurd-config-version.cmake COMPATIBILITY AnyNewerVersion)

# Libraries that were found outside the system's directories are still needed once installed.
set_property(TARGET recurd recurd_shared APPEND PROPERTY INSTALL_RPATH ${CMAKE_BUILD_RPATH})
set_target_properties(recurd recurd_shared PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS recurd recurd_shared recurd_proto)
install(DIRECTORY include/recurd ${generated}/recurd TYPE INCLUDE FILES_MATCHING PATTERN *.h)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/recurd.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/recurd-config.cmake
              ${CMAKE_CURRENT_BINARY_DIR}/recurd-config-version.cmake
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/recurd)
install(FILES ${PROJECT_SOURCE_DIR}/docs/recurd.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)

cmake_minimum_required(VERSION 3.22)

file(STRINGS clients/python/recurd/_version.py version_line REGEX "^__version__")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_line}")
project(recurd VERSION ${version} LANGUAGES C)

option(RECURD_TESTS "Build the C tests and the fake CUDA (needs cmocka)" OFF)
option(RECURD_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(RECURD_SANITIZE_THREADS "Build with ThreadSanitizer" OFF)
option(RECURD_FUZZ "Link the targets for libFuzzer (needs Clang and RECURD_TESTS)" OFF)
option(RECURD_WERROR "Treat warnings as errors" OFF)
set(RECURD_CUDA AUTO CACHE STRING "Build the CUDA back end: AUTO (if found), ON or OFF")
set(RECURD_OPENCL AUTO CACHE STRING "Build the OpenCL back end: AUTO (if found), ON or OFF")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "" FORCE)
endif()
# Assertions guard our own invariants, never a client's input, so they stay on.
set(CMAKE_C_FLAGS_RELWITHDEBINFO "-O2 -g")
set(CMAKE_C_FLAGS_RELEASE "-O2")
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_definitions(_GNU_SOURCE)

add_library(recurd_warnings INTERFACE)
target_compile_options(recurd_warnings INTERFACE
  -Wall -Wextra -Wshadow -Wconversion -Wno-sign-conversion -Wstrict-prototypes -Wvla
  $<$<BOOL:${RECURD_WERROR}>:-Werror>)
if(RECURD_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=address,undefined)
elseif(RECURD_SANITIZE_THREADS)
  # GCC warns of the fences that order a link's memory between two processes.
  add_compile_options(-fsanitize=thread $<$<C_COMPILER_ID:GNU>:-Wno-tsan>)
  add_link_options(-fsanitize=thread)
endif()

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(UV REQUIRED IMPORTED_TARGET libuv)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)
pkg_check_modules(ZLIB REQUIRED IMPORTED_TARGET zlib)
pkg_check_modules(CRYPTO REQUIRED IMPORTED_TARGET libcrypto)
pkg_check_modules(SSL REQUIRED IMPORTED_TARGET libssl)
pkg_check_modules(SQLITE REQUIRED IMPORTED_TARGET sqlite3)
include(cmake/Grpc.cmake)
include(cmake/Cuda.cmake)
include(cmake/OpenCL.cmake)

add_subdirectory(src)
add_subdirectory(clients/c)

if(RECURD_TESTS)
  enable_testing()
  pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)
  add_subdirectory(tests)
endif()

# Someone else's project. .ci/package copies it out of the checkout and builds it in each way.

cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)
if(WITH_CUDA)
  set(CMAKE_CUDA_STANDARD 17)  # which the target must raise
  enable_language(CUDA)
endif()

if(REPOSITORY)
  include(FetchContent)
  FetchContent_Declare(tensorkit GIT_REPOSITORY ${REPOSITORY} GIT_TAG ${COMMIT})
  FetchContent_MakeAvailable(tensorkit)
  get_directory_property(targets DIRECTORY ${tensorkit_SOURCE_DIR} BUILDSYSTEM_TARGETS)
  get_directory_property(folders DIRECTORY ${tensorkit_SOURCE_DIR} SUBDIRECTORIES)
  get_directory_property(tensorkit_VERSION DIRECTORY ${tensorkit_SOURCE_DIR} DEFINITION PROJECT_VERSION)
  if(NOT targets STREQUAL "tensorkit" OR folders OR CMAKE_BUILD_TYPE OR CMAKE_COMPILE_WARNING_AS_ERROR)
    message(FATAL_ERROR "tensorkit brought more than its one target: ${targets} ${folders}")
  endif()
else()
  find_package(tensorkit 0.1 REQUIRED)
endif()

add_executable(train train.cpp)
target_link_libraries(train PRIVATE tensorkit::tensorkit)
target_compile_options(train PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wpedantic;-Wconversion;-Wshadow;-Werror>")
string(REPLACE "." "," version ${tensorkit_VERSION})
target_compile_definitions(train PRIVATE $<$<COMPILE_LANGUAGE:CXX>:PACKAGE_VERSION=${version}>)

if(WITH_CUDA)
  target_sources(train PRIVATE device.cu)
endif()

tensorkit_find_blas()
if(NOT TARGET tensorkit::matmul)
  message(FATAL_ERROR "tensorkit_find_blas made no target")
endif()

# The installed package: headers and CMake files, the same on every machine.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)
set(package_dir ${CMAKE_INSTALL_DATADIR}/cmake/tensorkit)

install(DIRECTORY include/tensorkit DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS tensorkit EXPORT tensorkitTargets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT tensorkitTargets NAMESPACE tensorkit:: DESTINATION ${package_dir})
write_basic_package_version_file(${PROJECT_BINARY_DIR}/tensorkitConfigVersion.cmake
                                 COMPATIBILITY SameMajorVersion ARCH_INDEPENDENT)
install(FILES cmake/tensorkitConfig.cmake cmake/blas.cmake cmake/cudnn.cmake cmake/toolchain.cmake
              ${PROJECT_BINARY_DIR}/tensorkitConfigVersion.cmake
        DESTINATION ${package_dir})
install(FILES tools/gdb/tensorkit_printers.py DESTINATION ${CMAKE_INSTALL_DATADIR}/tensorkit)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/tensorkit)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_FILE_NAME tensorkit-${PROJECT_VERSION})
  set(CPACK_SOURCE_GENERATOR TGZ)
  set(CPACK_SOURCE_IGNORE_FILES "/\\\\.git/" "^${PROJECT_SOURCE_DIR}/build/")
  include(CPack)
endif()

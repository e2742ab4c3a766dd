# What `cmake --install` and `cpack` put in place. No file names its own folder, so all can be moved.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

install(TARGETS ${IG_LIBRARIES} EXPORT isograd INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES include/isograd.h TYPE INCLUDE)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/doc/isograd)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/isograd)
install(EXPORT isograd NAMESPACE isograd:: FILE isograd-targets.cmake DESTINATION ${package_folder})
write_basic_package_version_file(isograd-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/isograd-config.cmake ${PROJECT_BINARY_DIR}/isograd-config-version.cmake
        DESTINATION ${package_folder})

file(RELATIVE_PATH include_from_lib ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(JOIN IG_STATIC_DEPENDENCIES " " static_flags)
configure_file(cmake/isograd.pc.in isograd.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/isograd.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(PROJECT_IS_TOP_LEVEL)
  string(REPLACE none cpu flavour ${IG_DEVICE})
  string(TOLOWER ${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR}-${flavour} CPACK_SYSTEM_NAME)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_RESOURCE_FILE_LICENSE ${PROJECT_SOURCE_DIR}/LICENSE)
  set(CPACK_SOURCE_IGNORE_FILES /build/ /[.]git)
  include(CPack)
endif()

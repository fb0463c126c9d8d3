find_package(PkgConfig REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS C)
find_package(Threads REQUIRED)
pkg_check_modules(jansson REQUIRED IMPORTED_TARGET jansson)
pkg_check_modules(curl REQUIRED IMPORTED_TARGET libcurl>=7.84)
pkg_check_modules(crypto REQUIRED IMPORTED_TARGET libcrypto)
pkg_check_modules(zlib REQUIRED IMPORTED_TARGET zlib)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash>=0.8)
pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)

# Debian's dnnl-config.cmake demands OpenCL's headers, which the CPU engine does not need.
find_path(DNNL_INCLUDE_DIR oneapi/dnnl/dnnl.h REQUIRED)
find_library(DNNL_LIBRARY dnnl REQUIRED)

# libarchive is linked statically, which takes only the readers that yoke calls. The shared library
# would add 35 MB of libxml2 and ICU to the tarball and the wheel, and Debian 12's needs glibc 2.36.
pkg_check_modules(archive REQUIRED libarchive)
pkg_check_modules(archive_needs REQUIRED IMPORTED_TARGET libzstd liblzma nettle zlib)
find_package(BZip2 REQUIRED)
set(archive_names libarchive.a archive)
if(YOKE_SANITIZE) # tests/allocation would fail a static one's allocations too, and it checks few
  set(archive_names archive)
endif()
find_library(ARCHIVE_FILE NAMES ${archive_names} HINTS ${archive_LIBDIR} REQUIRED)
add_library(libarchive INTERFACE)
target_include_directories(libarchive SYSTEM INTERFACE ${archive_INCLUDE_DIRS})
target_link_libraries(libarchive INTERFACE ${ARCHIVE_FILE} PkgConfig::archive_needs BZip2::BZip2)
target_link_options(libarchive INTERFACE LINKER:--exclude-libs,libarchive.a)

# Cross-compiles for aarch64, and runs the tests under qemu.
# XRUN_TARGET_LIBRARIES is a folder into which the target's library packages are unpacked.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES XRUN_TARGET_LIBRARIES)

set(libraries ${XRUN_TARGET_LIBRARIES}/usr/lib/aarch64-linux-gnu:${XRUN_TARGET_LIBRARIES}/lib/aarch64-linux-gnu)
set(CMAKE_C_FLAGS_INIT "-isystem ${XRUN_TARGET_LIBRARIES}/usr/include/aarch64-linux-gnu")
set(CMAKE_EXE_LINKER_FLAGS_INIT -Wl,-rpath-link,${libraries})
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -L /usr/aarch64-linux-gnu -E LD_LIBRARY_PATH=${libraries})

set(CMAKE_FIND_ROOT_PATH ${XRUN_TARGET_LIBRARIES} /usr/aarch64-linux-gnu)
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(ENV{PKG_CONFIG_SYSROOT_DIR} ${XRUN_TARGET_LIBRARIES})
set(ENV{PKG_CONFIG_LIBDIR} ${XRUN_TARGET_LIBRARIES}/usr/lib/aarch64-linux-gnu/pkgconfig)

pkg_check_modules(EXPAT REQUIRED IMPORTED_TARGET GLOBAL expat)
pkg_check_modules(HWLOC REQUIRED IMPORTED_TARGET GLOBAL hwloc>=2.1)
pkg_check_modules(NUMA REQUIRED IMPORTED_TARGET GLOBAL numa)
target_link_libraries(xrun_objects PUBLIC PkgConfig::EXPAT PkgConfig::HWLOC PkgConfig::NUMA)

target_sources(xrun_objects PRIVATE bind.c cpus.c hwloc_live.c hwloc_xml.c load.c model.c nccl_xml.c nvml.c
                                    pinned.c plan.c query.c sysfs.c visible.c xml.c)

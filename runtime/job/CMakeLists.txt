pkg_check_modules(NETTLE REQUIRED IMPORTED_TARGET GLOBAL nettle)
target_link_libraries(xrun_objects PUBLIC PkgConfig::NETTLE)
target_sources(xrun_objects PRIVATE calls.c channel.c counter.c descriptor.c events.c exchange.c gate.c job.c
                                    launchers.c leave.c link.c mail.c pairs.c rank.c relay.c rendezvous.c replica.c
                                    sockets.c star.c uplink.c verdict.c wait.c)

pkg_check_modules(PMIX QUIET pmix) # its headers only: the library is loaded under a launcher that speaks it
if(PMIX_FOUND)
  target_sources(xrun_objects PRIVATE pmix_client.c)
  target_include_directories(xrun_objects SYSTEM PRIVATE ${PMIX_INCLUDE_DIRS})
else()
  message(STATUS "xrun: no PMIx headers, so mpirun cannot start this build")
  target_sources(xrun_objects PRIVATE pmix_absent.c)
endif()

target_sources(xrun_objects PRIVATE calls.c channel.c descriptor.c exchange.c job.c pairs.c rank.c rendezvous.c
                                    verdict.c wait.c)

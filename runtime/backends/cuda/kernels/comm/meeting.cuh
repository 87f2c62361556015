/*
 * A barrier between one block and the same block of every other rank.
 *
 * Ordering. The group passes a barrier, one thread for each rank does st.release.sys to that rank and polls
 * with ld.acquire.sys, and the group passes a barrier again. Barriers synchronise, and release and acquire
 * are cumulative, so causality order runs from every access before a meeting to every access after it, on
 * any rank. The order extends to the multicast alias wherever a proxy fence lies on the path between two
 * accesses. Every path runs through the signalling threads, so only they fence.
 *
 * The release is most of a meeting's time, and `meet_unfenced` leaves it out where the kernel has stored
 * nothing that a peer will touch. What earlier kernels stored is in its owner's L2 once they have ended, and
 * a load whose value has been used is over. NCCL's kernels on windows rest on the same two facts.
 *
 * Progress counts a block's meetings since the workspace was made. All ranks have the same history, so none
 * is ever more than one ahead and the count may wrap.
 */
#pragma once

#include "backends/cuda/kernels/comm/waiting.cuh"

namespace xr
{

XR_DEVICE xr_exchange_area &area_of(char *control)
{
    return control_of(control).exchange[blockIdx.x];
}

/* `Threads` threads, numbered by `thread`, take part. A grid has at most XR_EXCHANGE_BLOCKS blocks. */
template <int Threads> class Meeting
{
  public:
    XR_DEVICE Meeting(const xr_peers &link, uint32_t thread)
        : link_(link), thread_(thread), waiter_(link.signals),
          progress_(load_acquire(&area_of(link.local).progress[link.rank]))
    {
    }

    XR_DEVICE void meet()
    {
        meet_through([](uint32_t *address, uint32_t progress) { store_release(address, progress); });
    }

    XR_DEVICE void meet_unfenced()
    {
        meet_through([](uint32_t *address, uint32_t progress) { store_relaxed(address, progress); });
    }

  protected:
    const xr_peers &link_;
    uint32_t thread_;

  private:
    template <class Store> XR_DEVICE void meet_through(Store store)
    {
        progress_++;
        sync_group(Threads);
        if (thread_ < link_.size) {
            if (link_.multicast != nullptr)
                fence_aliases();
            store(&area_of(link_.peers[thread_]).progress[link_.rank], progress_);
            const uint32_t *theirs = &area_of(link_.local).progress[thread_];
            waiter_.until([&] { return static_cast<int32_t>(load_acquire(theirs) - progress_) >= 0; });
            if (link_.multicast != nullptr)
                fence_aliases();
        }
        sync_group(Threads);
    }

    Waiter waiter_;
    uint32_t progress_;
};

/*
 * A whole kernel on the peers' windows. The first meeting shows that every rank's earlier work has ended, and
 * the second that no peer still touches this rank's windows.
 */
template <bool StoresAtPeers, class Move> XR_DEVICE void between_meetings(const xr_peers &link, Move move)
{
    wait_for_previous_kernel();
    Meeting<XR_EXCHANGE_THREADS> meeting(link, threadIdx.x);
    meeting.meet_unfenced();
    move();
    if constexpr (StoresAtPeers)
        meeting.meet();
    else
        meeting.meet_unfenced();
}

} // namespace xr

// Experts in pinned host memory, with some of them on the device. The device keeps the directory
// by itself, so no call waits for it.
#pragma once

#include <functional>
#include <mutex>

#include "halmoe/packed_weights.h"
#include "layouts/directory.h"
#include "runtime/src/cuda/groups.h"

namespace halmoe::internal::cuda {

/// Equally spaced runs of words that a kernel can read.
struct Pages {
  std::byte* data = nullptr;
  int64_t count = 0;
  int64_t words = 0;
  int64_t stride = 0;

  [[nodiscard]] Pages part(Range of_page) const {
    return {data + 4 * of_page.begin, count, of_page.size(), stride};
  }
  [[nodiscard]] Pages page(int64_t number) const {
    return {data + 4 * number * stride, 1, words, stride};
  }
  [[nodiscard]] Buffer<2> buffer() const { return {data, DType::u32, {{words}, {count, stride}}}; }
};

/// A copy of all the pages, in the workspace.
Pages fetch_all(Queue& queue, const Pages& on_host);

class ExpertCache {
 public:
  ExpertCache(Queue& queue, int64_t experts, int64_t page_words, int64_t slots);

  [[nodiscard]] const Pages& host() const { return host_; }
  [[nodiscard]] const Pages& slots() const { return slots_; }
  [[nodiscard]] int64_t bytes() const { return memory_.bytes(); }

  /// Once the host has its pages: the cache starts with the first experts.
  void fill(Queue& queue);
  [[nodiscard]] CacheCounts counts(Queue& queue);

  /// A fetch for a call that is yet to come.
  struct Early {
    void* yields_to;  ///< Its copies wait for what this stream has queued.
  };

  /// One call's turn at the cache. It starts on the device once the turn before it has ended,
  /// whatever its stream.
  class Turn {
   public:
    Turn(Queue& queue, ExpertCache& cache);
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn();

    [[nodiscard]] bool can_fetch(int64_t rows) const;
    /// Brings the experts of these rows into the cache, and returns each row's slot.
    Indices fetch(Indices ids, const Early* early = nullptr);

    /// For a call with more rows, which leaves the cache as it is: gives each expert a place, in
    /// the workspace, and counts the hits and the misses. `ends` are those of the sorted rows.
    void place(const Matrix& ends);
    /// After `place`. The cache is the first band, and the misses are the others, each of which is
    /// copied while the one before it is used.
    void stream(int64_t rows, Range of_page,
                const std::function<void(const Band&, const Pages&)>& use);

   private:
    void order(void* event, void* earlier, void* later) const;

    Queue& queue_;
    ExpertCache& cache_;
    std::unique_lock<std::mutex> lock_;
    bool is_ordered_ = false;
    Indices places_, misses_;
  };

 private:
  /// Owns something of the driver's, and may be dropped on a thread that has no context.
  using Handle = std::shared_ptr<void>;
  static Handle own(Queue& queue, void* handle, int (*release)(void*));

  [[nodiscard]] Indices field(layouts::cuda::DirectoryField which) const;

  Handle pinned_;
  Memory memory_;  ///< The slots, and then the directory.
  Pages host_, slots_;
  Matrix directory_;
  std::mutex mutex_;
  Handle copy_stream_;
  Handle last_turn_, used_, copied_;  ///< Events.
};

}  // namespace halmoe::internal::cuda

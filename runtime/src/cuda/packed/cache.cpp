#include "runtime/src/cuda/packed/cache.h"

#include <numeric>

#include "kernels/cuda_copy_pages.h"
#include "kernels/cuda_place_misses.h"
#include "kernels/cuda_update_directory.h"

namespace halmoe::internal::cuda {
namespace {

using enum layouts::cuda::DirectoryField;

// Flags of the driver's.
constexpr unsigned kPortableAndMapped = 3;
constexpr unsigned kNonBlocking = 1;
constexpr unsigned kWithoutTiming = 2;

/// A prompt's workspace is two bands of this size, or of one expert.
constexpr int64_t kBandBytes = 64 << 20;

Pages scratch_pages(Queue& queue, int64_t count, int64_t words) {
  return {queue.scratch(saturating_product(count, 4 * words)).data(), count, words, words};
}

/// An absent list counts 0, 1 and so on.
void copy_pages(const Queue& queue, void* stream, const Pages& from, const Pages& to, int64_t count,
                Indices experts = {}, Indices slots = {}) {
  if (count == 0 || from.words == 0) return;
  const auto list = [&](Indices given) {
    return Buffer(given.empty() ? to.data : static_cast<const void*>(given.data()), DType::i32,
                  {{count, given.empty() ? 0 : 1}});
  };
  queue.launch_on(stream, kernels::cuda_copy_pages(), from.buffer(), list(experts), list(slots),
                  !experts.empty(), !slots.empty(), to.buffer());
}

}  // namespace

Pages fetch_all(Queue& queue, const Pages& on_host) {
  const Pages copy = scratch_pages(queue, on_host.count, on_host.words);
  copy_pages(queue, queue.stream(), on_host, copy, copy.count);
  return copy;
}

ExpertCache::Handle ExpertCache::own(Queue& queue, void* handle, int (*release)(void*)) {
  return {handle, [&api = queue.api(), context = queue.context(), release](void* owned) {
            if (api.push_context(context) != 0) return;
            release(owned);
            void* popped = nullptr;
            api.pop_context(&popped);
          }};
}

ExpertCache::ExpertCache(Queue& queue, int64_t experts, int64_t page_words, int64_t slots)
    : host_{nullptr, experts, page_words, page_words},
      slots_{nullptr, slots, page_words, page_words} {
  queue.check().require(experts <= layouts::cuda::kMostPagedExperts, "cache_slots is for at most ",
                        layouts::cuda::kMostPagedExperts, " experts, but there are ", experts);
  const int64_t width = round_up(std::max<int64_t>(experts, 1), layouts::cuda::kDirectoryBatch);
  memory_ = queue.allocate(4 * (slots * page_words + kDirectoryFields * width));
  slots_.data = memory_.data();
  directory_ = Matrix::dense(slots_.page(slots).data, DType::i32, kDirectoryFields, width);
  const Driver& api = queue.api();
  const auto create = [&](auto make, unsigned flags, int (*release)(void*)) {
    void* handle = nullptr;
    queue.expect(make(&handle, flags), "set up a cache");
    return own(queue, handle, release);
  };
  copy_stream_ = create(api.create_stream, kNonBlocking, api.destroy_stream);
  for (Handle* event : {&last_turn_, &used_, &copied_})
    *event = create(api.create_event, kWithoutTiming, api.destroy_event);
  void* pinned = nullptr;
  queue.expect(api.pin(&pinned, std::max<int64_t>(4 * experts * page_words, 1), kPortableAndMapped),
               "pin host memory");
  pinned_ = own(queue, pinned, api.unpin);
  host_.data = static_cast<std::byte*>(pinned);
}

Indices ExpertCache::field(layouts::cuda::DirectoryField which) const {
  return {reinterpret_cast<const int32_t*>(directory_.data) + which * directory_.columns,
          static_cast<std::size_t>(directory_.columns)};
}

void ExpertCache::fill(Queue& queue) {
  std::vector<int32_t> words(directory_.rows * directory_.columns);
  const auto slot_of = words.begin() + kExpertSlot * directory_.columns;
  std::fill_n(slot_of, directory_.columns, -1);
  std::iota(slot_of, slot_of + slots_.count, 0);
  queue.expect(queue.api().copy_to_device(slots_.page(slots_.count).data, words.data(),
                                          4 * words.size(), queue.stream()),
               "set up a cache");
  copy_pages(queue, queue.stream(), host_, slots_, slots_.count);
}

CacheCounts ExpertCache::counts(Queue& queue) {
  const Turn turn(queue, *this);
  const ConstTensor both = queue.read_back({field(kCacheCounts).data(), DType::i64, {2}});
  const auto* counts = static_cast<const int64_t*>(both.data());
  return {counts[0], counts[1]};
}

ExpertCache::Turn::Turn(Queue& queue, ExpertCache& cache)
    : queue_(queue), cache_(cache), lock_(cache.mutex_) {
  if (queue.is_rehearsing()) return;
  // A graph cannot wait for an event outside it.
  int is_captured = 0;
  queue.expect(queue.api().is_capturing(queue.stream(), &is_captured), "use a cache");
  is_ordered_ = is_captured == 0;
  if (is_ordered_)
    queue.expect(queue.api().await_event(queue.stream(), cache.last_turn_.get(), 0), "use a cache");
}

ExpertCache::Turn::~Turn() {
  if (is_ordered_) queue_.api().record_event(cache_.last_turn_.get(), queue_.stream());
}

void ExpertCache::Turn::order(void* event, void* earlier, void* later) const {
  if (queue_.is_rehearsing()) return;
  queue_.expect(queue_.api().record_event(event, earlier), "use a cache");
  queue_.expect(queue_.api().await_event(later, event, 0), "use a cache");
}

bool ExpertCache::Turn::can_fetch(int64_t rows) const {
  return rows <= std::min<int64_t>(cache_.slots_.count, layouts::cuda::kMostFetchedRows);
}

Indices ExpertCache::Turn::fetch(Indices ids, const Early* early) {
  queue_.launch(kernels::cuda_update_directory(), cache_.directory_.buffer(), buffer_of(ids),
                cache_.host_.count, early != nullptr, cache_.directory_.buffer());
  if (early != nullptr && early->yields_to != queue_.stream())
    order(cache_.used_.get(), early->yields_to, queue_.stream());
  const Indices slots = cache_.field(kRowSlot).first(ids.size());
  copy_pages(queue_, queue_.stream(), cache_.host_, cache_.slots_, std::ssize(ids),
             cache_.field(kRowFetch).first(ids.size()), slots);
  return slots;
}

void ExpertCache::Turn::place(const Matrix& ends) {
  const int64_t experts = cache_.host_.count;
  const Indices placed = queue_.scratch<int32_t>(2 * experts);
  const auto counts = [&] { return Buffer(cache_.field(kCacheCounts).data(), DType::i64, {{2}}); };
  queue_.launch(kernels::cuda_place_misses(), buffer_of(cache_.field(kExpertSlot)),
                ends.row_buffer(), cache_.slots_.count, counts(),
                Matrix::dense(placed.data(), DType::i32, 2, experts).buffer(), counts());
  places_ = placed.first(experts);
  misses_ = placed.last(experts);
}

void ExpertCache::Turn::stream(int64_t rows, Range of_page,
                               const std::function<void(const Band&, const Pages&)>& use) {
  const int64_t slots = cache_.slots_.count;
  const int64_t most_misses = std::min(rows, cache_.host_.count - slots);
  const int64_t size = std::clamp<int64_t>(kBandBytes / std::max<int64_t>(4 * of_page.size(), 1), 1,
                                           std::max<int64_t>(most_misses, 1));
  const Pages workspace = scratch_pages(queue_, std::min(2 * size, most_misses), of_page.size());
  void* copier = cache_.copy_stream_.get();
  // Kernels may read a first page even where there is none.
  Pages pages = (slots > 0 ? cache_.slots_ : cache_.host_).part(of_page);
  Band band{places_, 0, slots, true};
  for (int64_t first = 0; first < most_misses; first += size) {
    Pages next = workspace.page(first % (2 * size));
    next.count = std::min(size, most_misses - first);
    order(cache_.used_.get(), queue_.stream(), copier);
    copy_pages(queue_, copier, cache_.host_.part(of_page), next, next.count,
               misses_.subspan(first, next.count));
    use(band, pages);
    order(cache_.copied_.get(), copier, queue_.stream());
    pages = next;
    band = {places_, slots + first, next.count, false};
  }
  use(band, pages);
}

}  // namespace halmoe::internal::cuda

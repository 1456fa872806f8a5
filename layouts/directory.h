// The directory of a cache of experts: a table of 32-bit words on the device, with a row for each
// field. The cache is always full.
#pragma once

namespace halmoe::layouts::cuda {

/// One block updates the directory, and holds it in shared memory meanwhile.
inline constexpr int kMostPagedExperts = 4096;
inline constexpr int kDirectoryThreads = 256;
/// A row's number is a byte there. A call with more rows leaves the cache as it is.
inline constexpr int kMostFetchedRows = 255;

enum DirectoryField : int {  // NOLINT(performance-enum-size): an index in kernels.
  kCacheCounts,              ///< The hits and the misses so far, as two 64-bit integers.
  kExpertSlot,               ///< By expert, or -1 if it is not cached.
  kExpertScore,              ///< By expert: how often it has been picked of late.
  kExpertIsEarly,            ///< By expert: whether it was fetched for a call that is yet to come.
  kRowSlot,                  ///< By row of the last call: its expert's slot.
  kRowFetch,                 ///< By row of the last call: the expert to fetch into that, or -1.
  kDirectoryFields,
};

/// The words of a field are a multiple of this, and so have room for the counts.
inline constexpr int kDirectoryBatch = 8;

/// Each call takes 1 / kScoreCalls off every score, and adds kPickScore for its own experts. On
/// real routing, that misses up to a fifth less often than dropping the least recently used.
inline constexpr int kScoreCalls = 32;
inline constexpr int kPickScore = 1 << 10;

}  // namespace halmoe::layouts::cuda

#pragma once

#include <span>

#include "engine/reserved_array.h"
#include "program/step.h"

namespace reprise {

// The pages of attention state that no sequence holds. A page takes memory from its first use on, so used ones are
// handed out before fresh ones.
class PagePool {
 public:
  explicit PagePool(int pages) : pages_(pages), returned_(pages) {}
  PagePool(const PagePool&) = delete;
  PagePool& operator=(const PagePool&) = delete;

 private:
  friend class PageLease;
  PageId take();

  int pages_;
  int firstFresh_ = 0;
  ReservedArray<PageId> returned_;
};

// A sequence's page table. Its pages go back to the pool with it. An empty lease does not touch the pool, so any thread
// may make one.
class PageLease {
 public:
  PageLease(PagePool& pool, int maxPages) : pool_(pool), pages_(maxPages) {}
  ~PageLease() { release(); }
  PageLease(const PageLease&) = delete;
  PageLease& operator=(const PageLease&) = delete;

  // Throws if the pool runs out, which the scheduler is there to prevent.
  void growTo(int pages);
  void release() noexcept;

  std::span<const PageId> pages() const { return pages_.items(); }

 private:
  PagePool& pool_;
  ReservedArray<PageId> pages_;
};

}  // namespace reprise

#include "engine/page_pool.h"

#include "base/error.h"

namespace reprise {

PageId PagePool::take() {
  if (returned_.size() > 0) {
    const PageId page = returned_.items().back();
    returned_.truncate(returned_.size() - 1);
    return page;
  }
  if (firstFresh_ == pages_) fail(ErrorKind::kInternal, "all {} pages of the pool are taken.", pages_);
  return static_cast<PageId>(firstFresh_++);
}

void PageLease::growTo(int pages) {
  while (static_cast<int>(pages_.size()) < pages) pages_.push(pool_.take());
}

void PageLease::release() noexcept {
  // Last page first, so that the next sequence reads them in the order of their addresses.
  for (size_t i = pages_.size(); i > 0; --i) pool_.returned_.push(pages()[i - 1]);
  pages_.truncate(0);
}

}  // namespace reprise
